"""Verdicts, the findings behind them, and the causes that findings share.

A finding is for people who may see the stack: it holds values, with sensitive ones masked. A cause
may leave the system: it holds names, kinds and wildcard paths only. These structs are stored, so a
field may be added but never renamed or retyped.
"""

import hashlib
from typing import Literal

import msgspec

from shadowplan.addresses.sources import BUILTIN
from shadowplan.errors import raised_at
from shadowplan.journal.keys import instance_id, split_instance_id
from shadowplan.lifecycle.jobs import Stored

# "already" is an instance that is on the candidate. It is counted apart from the four OUTCOMES.
Outcome = Literal["matched", "mismatched", "ignored", "skipped", "already"]
Level = Literal["fatal", "error", "warning"]
OUTCOMES: tuple[Outcome, ...] = ("matched", "mismatched", "ignored", "skipped")

MAX_SIDES = 20  # Of one finding.

# Kind -> Sentry level, with what matters most first.
LEVELS: dict[str, Level] = {
    "replace": "fatal",
    "delete": "fatal",
    "forget": "error",
    "create": "error",
    "error": "error",
    "update": "warning",
    "import": "warning",
    "differs": "warning",
    "output": "warning",
    "crash": "fatal",
    "missing-job": "fatal",
    "extra-job": "fatal",
    "config": "error",
    "provider": "error",
    "missing-wait": "error",
    "extra-wait": "warning",
    "unexpected-call": "error",
    "unreplayed-call": "error",
    "arguments": "error",
    "result": "error",
}
# Completes "3 instances …" or "3 jobs …".
PHRASES = {
    "replace": "would be replaced",
    "delete": "would be destroyed",
    "forget": "would be forgotten",
    "create": "would be created",
    "output": "would change",
    "missing-job": "lacked a job that production had",
    "extra-job": "had a job that production did not",
    "config": "got a different config",
    "provider": "got a different provider configuration",
    "missing-wait": "did not wait where production did",
    "extra-wait": "waited where production did not",
    "error": "would fail",
    "update": "would be updated",
    "import": "would be imported",
    "differs": "would read differently",
    "crash": "crashed the engine",
    "unexpected-call": "made a call that production did not",
    "unreplayed-call": "left out a call that production made",
    "arguments": "sent different arguments",
    "result": "ended with a different result",
}


class Sides(Stored, frozen=True, kw_only=True):
    """Both values at one path, as text. With a candidate: as it is, and as it would be."""

    path: str
    real: str
    shadow: str


class Cause(Stored, frozen=True, kw_only=True):
    source: str
    version: str
    candidate: str = ""  # The version on trial. Empty for an engine replay.
    type: str
    kind: str
    method: str = ""  # The call, in an engine replay.
    paths: tuple[str, ...] = ()  # With map keys and indexes made wildcards.

    @property
    def id(self) -> str:
        return hashlib.sha256(msgspec.msgpack.encode(self)).hexdigest()[:16]

    @property
    def level(self) -> Level:
        return LEVELS.get(self.kind, "error")

    @property
    def rank(self) -> int:
        return list(LEVELS).index(self.kind) if self.kind in LEVELS else len(LEVELS)

    @property
    def title(self) -> str:
        method = f" ({self.method})" if self.method else ""
        paths = f": {', '.join(self.paths)}" if self.paths else ""
        return f"{self.type} {PHRASES.get(self.kind, self.kind)}{method}{paths}"

    @property
    def versions(self) -> str:
        if not self.source:
            return "the proposed files" if self.candidate else "the planner"
        if self.source == BUILTIN:
            return "the built-in provider"
        if not self.version:
            return f"{self.source} {self.candidate}"
        moves = self.candidate not in ("", self.version)
        return f"{self.source} {self.version}{f' -> {self.candidate}' if moves else ''}"


class Finding(Stored, frozen=True, kw_only=True):
    """One difference that a verdict reports.

    `paths` are attributes: exact ones in an engine replay, top-level ones from a candidate.
    """

    cause: Cause
    paths: tuple[str, ...] = ()
    input: str = ""  # The field of the request or result that differs.
    message: str = ""
    sides: tuple[Sides, ...] = ()
    unconfirmed: bool = False  # A refresh, which was not made, might clear it.
    dependents: tuple[str, ...] = ()  # Addresses that depend on an instance to be replaced.
    more_dependents: int = 0  # Beyond those named.
    address: str = ""  # In a run's verdict, what it is about.
    file: str = ""  # Relative to the root module.
    line: int = 0
    because: str = ""  # The instance whose change leads to this change, and whose cause it takes.
    action: str = ""  # Its own kind, if it has taken another's cause.
    because_stack: str = ""  # The stack of `because`, if that is another.
    readers: tuple[str, ...] = ()  # Of an output: the stacks that read it.

    @property
    def kind(self) -> str:
        return self.action or self.cause.kind


class Verdict(Stored, frozen=True, kw_only=True):
    """The outcome for one job or, with a candidate, for one instance, which has no `number`.

    `reason` is the rule that ignored it or why it was skipped, and holds no value, so that it can
    be counted and sent. `detail` may quote a provider.
    """

    outcome: Outcome
    stack: str
    address: str
    number: int = 0
    findings: tuple[Finding, ...] = ()
    reason: str = ""
    detail: str = ""
    warnings: tuple[str, ...] = ()
    set_aside: tuple[str, ...] = ()  # What a preview assumed, or did not hold the stack to.
    source: str = ""  # With a candidate, the provider on trial.
    counted: bool = True  # A run, an output or a block is no job and no instance.
    shown: tuple[str, ...] = ()  # In a preview: its whole change's kind, and then its attributes.

    @property
    def instance(self) -> str:
        return instance_id(self.stack, self.address)

    @property
    def id(self) -> str:
        """The name by which `replay --job` takes this job."""
        return f"{self.instance}@{self.number}" if self.number else self.instance

    @property
    def uncovered(self) -> bool:
        return self.outcome == "skipped" and self.reason != UNFINISHED

    @property
    def cause(self) -> Cause:
        """The cause of the first difference, from which the later ones usually follow."""
        return self.findings[0].cause


UNFINISHED = "it has no result in production"
UNREADABLE = "the record cannot be read"
CONTROL_FAILED = "the current version fails here too"
SHADOW_FAILED = "the shadow itself failed"


def skipped(instance: str, number: int, reason: str, detail: str = "") -> Verdict:
    stack, address = split_instance_id(instance)
    return Verdict(
        outcome="skipped", stack=stack, address=address, number=number, reason=reason, detail=detail
    )


def shadow_failed(instance: str, number: int, error: Exception) -> Verdict:
    return skipped(instance, number, SHADOW_FAILED, f"{raised_at(error)}. This is a bug.")
