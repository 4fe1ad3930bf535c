"""One series of steps, carried out by tofu and by us.

A step is a dict. All but `config` is optional, and it happens in this order:

    files      {path: text, or None to remove it}
    config     the stack; HERE in it, and in any path, stands for the series' own folder
    import     {address: id}
    taint, untaint, forget     an address
    plan       options: destroy, refresh, targets, replace. Its plan is then applied
    refresh    True, to refresh in place of planning

Each gives an outcome: `plan` (JSON), `errors` (by stage), `state`, and the lab's `operations`.
"""

import json
import os
from contextlib import ExitStack, chdir
from pathlib import Path

from shadowplan.errors import ShadowplanError
from shadowplan.providers.plugin.process import PluginProcess
from shadowplan.providers.plugin.surroundings import MAGIC_COOKIE, plugin_environment
from tests.oracle import lab
from tests.support import parts
from tests.support.project import Fleet
from tests.support.redis_server import RedisServer
from tests.support.tofu import Tofu

_EMPTY = {"resources": [], "outputs": {}}


class Refused(Exception):
    pass


class Side:
    """Providers run in `root`. Series may run at once, under different names."""

    def __init__(self, root):
        self.root = Path(root)
        self.root.mkdir(parents=True)
        self.lab = lab.install(self.root / "mirror")
        self._cleanup = ExitStack()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def run(self, name, steps):
        (self.root / name).mkdir()
        placed = json.loads(json.dumps(steps).replace("HERE", name))
        return [self._step(name, step) for step in placed]

    def _step(self, name, step):
        for path, text in step.get("files", {}).items():
            if text is None:
                (self.root / path).unlink(missing_ok=True)
            else:
                (self.root / path).write_text(text)
        outcome, config = {"plan": None, "errors": {}}, step["config"]

        def attempt(stage, action, *arguments):
            try:
                return action(name, config, *arguments)
            except (Refused, ShadowplanError) as error:
                outcome["errors"][stage] = str(error)

        for address, object_id in step.get("import", {}).items():
            attempt("import", self._import, address, object_id)
        for edit in ("taint", "untaint", "forget"):
            if edit in step:
                attempt(edit, self._edit, edit, step[edit])
        if step.get("refresh"):
            attempt("refresh", self._refresh)
        elif plan := attempt("plan", self._plan, step.get("plan", {})):
            outcome["plan"] = plan
            attempt("apply", self._apply, plan)
        log = self.root / name / "operations"
        outcome["operations"] = log.read_text().splitlines() if log.exists() else []
        log.unlink(missing_ok=True)
        return outcome | {"state": self._state(name)}


class TofuSide(Side):
    """tofu attaches to providers that stay up, which spares it `init` and most of its time."""

    def __init__(self, root):
        super().__init__(root)
        mirror = parts.plugin_dir(**parts.CURRENT) / "registry.opentofu.org"
        binaries = {"acme/lab": self.lab} | {
            f"hashicorp/{binary.parts[-4]}": binary for binary in mirror.glob("*/*/*/*/*")
        }
        attached = {
            f"registry.opentofu.org/{source}": self._start(source.partition("/")[2], binary)
            for source, binary in binaries.items()
        }
        self._attached = json.dumps(attached)
        self._folders = {}

    def _start(self, name, binary):
        handshake = {"TF_PLUGIN_MAGIC_COOKIE": MAGIC_COOKIE, "PLUGIN_PROTOCOL_VERSIONS": "5,6"}
        with chdir(self.root):
            process = PluginProcess(
                [binary], plugin_environment(os.environ, name) | handshake, name
            )
        self._cleanup.callback(process.stop)
        return {
            "Protocol": "grpc",
            "ProtocolVersion": process.protocol,
            "Pid": process.pid,
            "Test": True,
            "Addr": {"Network": "unix", "String": process.address.removeprefix("unix:")},
        }

    def _tofu(self, name, config, *arguments):
        if name not in self._folders:
            tofu = self._folders[name] = Tofu(self.root / name, self.root / "mirror")
            # One thread and no collector: about half the processor time of a short command.
            tofu.env |= {"TF_REATTACH_PROVIDERS": self._attached, "GOGC": "off", "GOMAXPROCS": "1"}
        done = self._folders[name].write(config).run(*arguments, check=False)
        if done.returncode:
            raise Refused(done.stderr)
        return done.stdout

    def _import(self, name, config, address, object_id):
        self._tofu(name, config, "import", address, object_id)

    def _edit(self, name, config, edit, address):
        self._tofu(name, config, *(("state", "rm") if edit == "forget" else (edit,)), address)

    def _refresh(self, name, config):
        self._tofu(name, config, "apply", "-refresh-only", "-auto-approve")

    def _plan(self, name, config, options):
        flags = [
            *(["-destroy"] if options.get("destroy") else []),
            *([] if options.get("refresh", True) else ["-refresh=false"]),
            *(f"-target={one}" for one in options.get("targets", ())),
            *(f"-replace={one}" for one in options.get("replace", ())),
        ]
        self._tofu(name, config, "plan", "-out=saved.tfplan", *flags)
        plan = json.loads(self._tofu(name, config, "show", "-json", "saved.tfplan"))
        return {key: plan[key] for key in plan.keys() - {"prior_state", "configuration"}}

    def _apply(self, name, config, _):
        self._tofu(name, config, "apply", "saved.tfplan")

    def _state(self, name):
        file = self.root / name / "terraform.tfstate"
        return json.loads(file.read_text() or "null") or _EMPTY if file.exists() else _EMPTY


class OurSide(Side):
    def __init__(self, root):
        super().__init__(root)
        server = self._cleanup.enter_context(RedisServer(self.root / "redis"))
        mirrors = f"{parts.plugin_dir(**parts.CURRENT)}{os.pathsep}{self.root / 'mirror'}"
        self.fleet = Fleet(self.root, server.url, mirrors)
        self._cleanup.callback(self.fleet.close)
        self.fleet.env["SHADOWPLAN_ALLOW_PROVISIONERS"] = "true"
        self.fleet.worker()
        self._client = self.fleet.client

    def _import(self, name, config, address, object_id):
        self._client.import_(address, object_id, config, stack=name).wait()

    def _edit(self, name, _, edit, address):
        getattr(self._client, edit)(address, stack=name).wait()

    def _refresh(self, name, config):
        self._client.refresh(config, stack=name).wait()

    def _plan(self, name, config, options):
        return self._client.plan(config, stack=name, **options).wait().plan.json()

    def _apply(self, _name, _config, plan):
        self._client.apply(plan_id=plan["plan_id"]).wait()

    def _state(self, name):
        return self._client.state(name)
