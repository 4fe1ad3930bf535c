"""Fetching a module from a git repository."""

import os
import subprocess
from pathlib import Path
from urllib.parse import parse_qsl

from shadowplan.errors import InfrastructureError, InputError


def clone(address: str, target: Path) -> None:
    url, _, query = address.partition("?")
    options = dict(parse_qsl(query))
    ref, depth = options.get("ref", ""), options.get("depth", "")
    if (
        ref.startswith("-")
        or "::" in url
        or (depth and not depth.isdecimal())
        or "sshkey" in options
    ):
        raise InputError("A git source takes a URL, a ref and a depth. Give keys to ssh-agent.")
    shallow = []
    if depth:
        shallow += ["--depth", depth]
    if depth and ref:
        shallow += ["--branch", ref]
    _git("clone", *shallow, "--", url, str(target))
    if ref and not depth:
        _git("-C", str(target), "checkout", ref, "--")
    _git("-C", str(target), "submodule", "update", "--init", "--recursive")


def _git(*arguments: str) -> None:
    environment = {"GIT_TERMINAL_PROMPT": "0", **os.environ}
    try:
        done = subprocess.run(
            ["git", *arguments],
            capture_output=True,
            text=True,
            errors="replace",
            env=environment,
            stdin=subprocess.DEVNULL,
        )
    except OSError:
        raise InfrastructureError(
            "This module needs git, which is not on PATH. Install it."
        ) from None
    if done.returncode:
        errors = [line for line in done.stderr.splitlines() if line.startswith(("fatal", "error"))]
        reason = errors[0] if errors else f"status {done.returncode}"
        raise InputError(f"git cannot fetch this module ({reason}). Check its URL and its ref.")
