"""The demo's steps. Each is a real command, and the demo fails if one ends unexpectedly."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

from shadowplan.access import open_journal
from shadowplan.errors import InternalError
from shadowplan.providers.environment import child_environment
from shadowplan.providers.install.conda import install_provider
from shadowplan.settings import load_settings
from shadowplan.values import exact_json
from shadowplan_workers.demo.receiver import receiving
from shadowplan_workers.terminal import say

_REPOSITORY = Path(__file__).with_name("shop")
_SETTINGS = '[[remote_states]]\nstacks = "tenant-*"\nread = "network"\n'
_PROVIDERS = {"random": ("3.1.0", "3.4.1"), "local": ("2.9.0",)}
_TENANTS = {"acme": 3, "globex": 0, "initech": 2}
_UPGRADE = ("--candidate", "hashicorp/random@3.4.1")
_FIX = "  lifecycle { ignore_changes = [min_upper] }\n"
_SUBNET = 'triggers_replace = "10.0.0.0/24"'
_WIDER_SUBNET = 'triggers_replace = "10.0.0.0/22"'
_ALERT_FIELDS = ("level", "message", "environment", "release", "fingerprint", "extra")
_PLAN_DETAIL = re.compile(r"\s{4,}\S|\s*[-+~] resource |\s*$")
_PAUSE_SECONDS = 2.0


class Story:
    def __init__(self, *, pause: bool) -> None:
        self._pause = pause
        self._step = 0
        self._staging: dict[str, str] = {}

    def tell(self) -> None:
        alerts: list[Any] = []
        with receiving(alerts) as dsn, _own_folder(dsn):
            self._install()
            # Holding Redis open spares each command its start, and ends it however the demo ends.
            with open_journal(load_settings()) as access:
                self._apply()
                self._staging = {
                    "SHADOWPLAN_JOURNAL_URL": access.settings.journal_url,
                    "SHADOWPLAN_KEY": access.settings.key,
                }
                self._replay()
                self._upgrade(alerts)
                self._fix()
                self._widen_subnet()
        say()
        say("No preview applied anything, and the temporary folder is gone.", "good")
        say("To try an upgrade on Terraform code of your own, see `shadowplan record --help`.")

    def _install(self) -> None:
        self._heading("Install released Terraform providers from conda-forge. They are cached.")
        for name, versions in _PROVIDERS.items():
            for version in versions:
                install_provider(f"hashicorp/{name}", version, load_settings().install_dir)
            say(f"  hashicorp/{name} {', '.join(versions)}")

    def _apply(self) -> None:
        self._heading("Apply a network, and one template for three tenants who read its outputs.")
        for name in ("network/main.tf", "tenant/main.tf", "tenant/database/main.tf"):
            say(f"$ cat {name}", "read")
            say(Path(name).read_text())
        self._run("apply", "network", "--stack", "network", "--auto-approve", brief=True)
        for name, capitals in _TENANTS.items():
            stack = ("--stack", f"tenant-{name}")
            given = ("--var", f"name={name}", "--var", f"capitals={capitals}")
            self._run("apply", "tenant", *stack, *given, "--auto-approve", brief=True)

    def _replay(self) -> None:
        self._heading("Workers have journalled every provider call. A shadow replays them all.")
        self._run("replay")

    def _upgrade(self, alerts: list[Any]) -> None:
        self._heading("Is it safe to upgrade random from 3.1.0 to 3.4.1? Ask the shadow.")
        self._run("replay", *_UPGRADE, expected=2)
        self._heading("No: two tenants would lose their passwords. Sentry has been told.")
        found = [event for event in alerts if event.get("tags", {}).get("candidate")]
        if not found:
            raise InternalError("The demo's receiver got no alert. Check for a proxy on 127.0.0.1.")
        say("A receiver on 127.0.0.1 stood in for it, and got this. It holds no value.")
        for event in found:
            say(exact_json.dumps({name: event[name] for name in _ALERT_FIELDS}, indent=2).decode())

    def _fix(self) -> None:
        self._heading("Mend the module, and preview that on every tenant before merging it.")
        module, line = Path("tenant/database/main.tf"), "  min_upper = var.capitals\n"
        module.write_text(module.read_text().replace(line, line + _FIX))
        say(f"{module}:\n+{_FIX}")
        self._run("preview", "tenant", "--stack", "tenant-*", *_UPGRADE)

    def _widen_subnet(self) -> None:
        self._heading("Another pull request widens the subnet. What does that do to other stacks?")
        network = Path("network/main.tf")
        network.write_text(network.read_text().replace(_SUBNET, _WIDER_SUBNET))
        say(f"{network}:\n-  {_SUBNET}\n+  {_WIDER_SUBNET}\n")
        self._run("preview", "network", "--stack", "network", expected=2)

    def _heading(self, text: str) -> None:
        if self._pause and self._step:
            time.sleep(_PAUSE_SECONDS)
        self._step += 1
        say()
        say(f"== {self._step}. {text}", "heading")
        say()

    def _run(self, *arguments: str, expected: int = 0, brief: bool = False) -> None:
        """Show a command and run it. `brief` leaves a plan's attributes out of its output."""
        typed = shlex.join(["shadowplan", *arguments])
        say(f"$ {typed}", "read")
        command = [sys.executable, "-P", "-m", "shadowplan_workers", *arguments]
        output = subprocess.PIPE if brief else None
        environment = os.environ | self._staging
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, text=True, env=environment
        ) as child:
            for line in child.stdout or ():
                if not _PLAN_DETAIL.match(line):
                    say(line.rstrip())
        if child.returncode != expected:
            raise InternalError(f"`{typed}` exited with {child.returncode}, not {expected}.")
        if expected:
            say(f"(exit code {expected}, which stops a deploy)")


@contextmanager
def _own_folder(dsn: str) -> Iterator[None]:
    """Work in a temporary folder, with none of the user's settings, Redis or Sentry."""
    before = dict(os.environ)
    own = child_environment(before) | {"SENTRY_DSN": dsn, "SENTRY_ENVIRONMENT": "demo"}
    own["no_proxy"] = ",".join(
        filter(None, ("127.0.0.1", own.get("no_proxy") or own.get("NO_PROXY")))
    )
    with tempfile.TemporaryDirectory(prefix="shadowplan-demo-") as temporary:
        folder = Path(temporary, "shop")
        shutil.copytree(_REPOSITORY, folder)
        (folder / "shadowplan.toml").write_text(_SETTINGS)
        try:
            _set_environment(own)
            with chdir(folder):
                yield
        finally:
            _set_environment(before)


def _set_environment(environment: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(environment)
