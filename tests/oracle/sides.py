"""One series of steps, carried out by tofu and by us.

A step is a dict. All but `config` is optional, and it happens in this order:

    files      {path: text, or None to remove it}
    config     the stack, or {"hcl": {path: text}}; HERE, in any text, is the series' own folder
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
from shadowplan.providers.surroundings import MAGIC_COOKIE, plugin_environment
from tests.oracle import lab
from tests.support import parts
from tests.support.project import Fleet
from tests.support.redis_server import RedisServer
from tests.support.tofu import Tofu

_EMPTY = {"resources": [], "outputs": {}}


class Refused(Exception):
    pass


def attached(binaries, folder, cleanup):
    """The environment in which tofu attaches to these providers, which work in the folder."""
    handshake = {"TF_PLUGIN_MAGIC_COOKIE": MAGIC_COOKIE, "PLUGIN_PROTOCOL_VERSIONS": "5,6"}
    found = {}
    for source, binary in binaries.items():
        name = source.partition("/")[2]
        with chdir(folder):
            process = PluginProcess(
                [binary], plugin_environment(os.environ, name) | handshake, name
            )
        cleanup.callback(process.stop)
        found[f"registry.opentofu.org/{source}"] = {
            "Protocol": "grpc",
            "ProtocolVersion": process.protocol,
            "Pid": process.pid,
            "Test": True,
            "Addr": {"Network": "unix", "String": process.address.removeprefix("unix:")},
        }
    # One thread and no collector: about half the processor time of a short command.
    return {"TF_REATTACH_PROVIDERS": json.dumps(found), "GOGC": "off", "GOMAXPROCS": "1"}


def write_folder(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def _without(root, value):
    """Return the value with ON_DISK in place of one side's folder, so that two can be compared."""
    if isinstance(value, dict):
        return {key: _without(root, member) for key, member in value.items()}
    if isinstance(value, list):
        return [_without(root, member) for member in value]
    return value.replace(root, "ON_DISK") if isinstance(value, str) else value


class Side:
    """Series may run at once, under different names.

    A file that a step edits has a path that starts with ON_DISK, which stands for `root`.
    A relative one would lie in our worker's own copy of the stack's folder.
    """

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
        placed = json.dumps(steps).replace("HERE", name).replace("ON_DISK", str(self.root))
        outcomes = [self._step(name, step) for step in json.loads(placed)]
        return _without(str(self.root), outcomes)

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
        self._attached = attached(binaries, self.root, self._cleanup)
        self._folders = {}

    def _tofu(self, name, config, *arguments):
        if name not in self._folders:
            tofu = self._folders[name] = Tofu(self.root / name, self.root / "mirror")
            tofu.env |= self._attached
        tofu = self._folders[name]
        if "hcl" not in config:
            tofu.write(config)
        elif getattr(tofu, "files", None) != config["hcl"]:
            write_folder(tofu.folder, files := config["hcl"])
            tofu.files = files
            tofu.run("get", check=False)
        done = tofu.run(*arguments, check=False)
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
            *(f"-exclude={address}" for address in options.get("exclude", ())),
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
        self._client.import_(address, object_id, self._source(name, config), stack=name).wait()

    def _edit(self, name, _, edit, address):
        getattr(self._client, edit)(address, stack=name).wait()

    def _refresh(self, name, config):
        self._client.refresh(self._source(name, config), stack=name).wait()

    def _plan(self, name, config, options):
        return (
            self._client.plan(self._source(name, config), stack=name, **options).wait().plan.json()
        )

    def _apply(self, _name, _config, plan):
        self._client.apply(plan_id=plan["plan_id"]).wait()

    def _state(self, name):
        return self._client.state(name) if self._client.stacks(name) else _EMPTY

    def _source(self, name, config):
        if "hcl" not in config:
            return config
        write_folder(self.root / name / "files", config["hcl"])
        return self.root / name / "files"
