"""Questions put to the tool itself, through commands that change nothing."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from shadowplan.addresses.sources import BUILTIN
from shadowplan.errors import InputError
from shadowplan.providers.versions import satisfies
from shadowplan_workers.recorder.tool.command import Command
from shadowplan_workers.recorder.tool.installed import InstalledProvider, data_dir

DEFAULT_WORKSPACE = "default"

_PROVIDER = re.compile(r"provider\[([^]]+)\]")
_REQUIREMENT = re.compile(r"provider\[([^]]+)\] +(\S.*)")
_ENCRYPTED = re.compile(rb'"encrypted_data"\s*:\s*"[^"]*"\s*,\s*"encryption_version"')
_DOCUMENT = re.compile(rb"^\{(?:[^\n]*\}$|\n.*?^\})", re.MULTILINE | re.DOTALL)
_SECONDS = 600


class Tool:
    def __init__(self, command: Command) -> None:
        self.command = command
        self.name = Path(command.words[0]).name
        self.data_dir = data_dir(command.folder, os.environ)
        # Once this names the proxy, the tool no longer hashes the providers for each question.
        self.environment: Mapping[str, str] = os.environ

    @cached_property
    def workspace(self) -> str:
        with suppress(OSError):
            selected = os.environ.get("TF_WORKSPACE") or (self.data_dir / "environment").read_text()
            return selected.strip() or DEFAULT_WORKSPACE
        return DEFAULT_WORKSPACE

    @cached_property
    def backend(self) -> dict[str, Any]:
        with suppress(OSError, ValueError, KeyError):
            return dict(json.loads((self.data_dir / "terraform.tfstate").read_bytes())["backend"])
        return {"type": "local"}

    def version(self) -> str:
        """Return the tool's own version, or nothing if it does not say."""
        with suppress(OSError, subprocess.TimeoutExpired, ValueError, KeyError):
            printed = self._run([self.command.words[0], "version", "-json"]).stdout
            return str(json.loads(_document(printed))["terraform_version"])
        return ""

    def needs_providers(self) -> bool:
        """Tell whether the files or the state use any provider besides the built-in one."""
        return bool(set(_PROVIDER.findall(self._ask("providers").decode())) - {BUILTIN})

    def check_providers(self, providers: Mapping[str, InstalledProvider]) -> None:
        """Raise if the tool would refuse a provider, so that it runs without us and does refuse.

        It checks neither the checksum nor the version of a provider that it reattaches to.
        """
        for source, constraint in _REQUIREMENT.findall(self._ask("providers").decode()):
            version = providers[source].version if source in providers else ""
            if version and not satisfies(version, constraint.strip()):
                raise InputError(
                    f"Provider {source} {version} does not meet {constraint.strip()}. "
                    f"Run `{self.name} init -upgrade`."
                )

    def state(self, *, after: bool) -> bytes:
        """Return the tool's state, which is empty if there is none yet."""
        path = self._local_state(after=after)
        if path:
            content = path.read_bytes() if path.exists() else b""
            if not _ENCRYPTED.search(content):
                return content
        return _document(self._ask("state", "pull"))

    def plan(self, path: str) -> bytes:
        return _document(self._ask("show", "-json", operand=path))

    def can_enter(self, folder: str) -> bool:
        """Whether the tool can enter a folder, which a wrapper's container may not allow."""
        program = self.command.words[0]
        with open(shutil.which(program) or program, "rb") as file:
            is_script = file.read(2) == b"#!"
        return not is_script or not self._run([program, f"-chdir={folder}", "version"]).returncode

    def _local_state(self, *, after: bool) -> Path | None:
        if self.backend.get("type") != "local":
            return None
        settings, folder = self.backend.get("config") or {}, self.command.folder
        written = self.command.value("state-out")
        if after and written and (folder / written).exists():
            return folder / written
        if given := self.command.value("state"):
            return folder / given
        if self.workspace == DEFAULT_WORKSPACE:
            return folder / str(settings.get("path") or "terraform.tfstate")
        workspaces = str(settings.get("workspace_dir") or "terraform.tfstate.d")
        return folder / workspaces / self.workspace / "terraform.tfstate"

    def _ask(self, *words: str, operand: str = "") -> bytes:
        # Only OpenTofu takes variables here, and needs them for backends, modules and encryption.
        attempts: list[list[str]] = [[]]
        if variables := self._variables():
            attempts.append(variables)
        for extra in attempts:
            with suppress(subprocess.TimeoutExpired):
                done = self._run([*self.command.prefix, *words, *extra, *filter(None, [operand])])
                if not done.returncode:
                    return done.stdout
        asked = " ".join([self.name, *words])
        raise InputError(f"`{asked}` failed. Run it in {self.command.folder} to see why.")

    def _run(self, words: list[str]) -> subprocess.CompletedProcess[bytes]:
        kept = {
            name: value
            for name, value in self.environment.items()
            if not name.startswith(("TF_CLI_ARGS", "TF_LOG"))
        }
        return subprocess.run(
            words,
            env=kept | {"TF_INPUT": "0", "CHECKPOINT_DISABLE": "1"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            timeout=_SECONDS,
        )

    def _variables(self) -> list[str]:
        """Return the command's variable options, less any pipe, which can be read only once."""
        return [
            f"-{name}={value}"
            for name, value in self.command.options
            if name == "var" or (name == "var-file" and (self.command.folder / value).is_file())
        ]


def _document(output: bytes) -> bytes:
    """Find the JSON in what the tool printed, which may also hold warnings."""
    found = _DOCUMENT.search(output)
    return found[0] if found else b""
