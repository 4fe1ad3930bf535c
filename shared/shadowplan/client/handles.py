"""What the client hands back: runs, plans and previews."""

import time
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

import msgspec

from shadowplan.client.session import Session
from shadowplan.client.waiting import Event, EventReader, failure_of
from shadowplan.errors import ShadowplanError
from shadowplan.service.plans import GetRunPlan, ShownPlan
from shadowplan.service.previews import PreviewReport
from shadowplan.service.runs import CancelRun, GetRun, Progress, Status, all_errors
from shadowplan.values import exact_json

_EVENT_TICK_SECONDS = 0.1


class Plan:
    """A saved plan, or the drift that a refresh found. `str(plan)` is the text of the CLI."""

    def __init__(self, shown: ShownPlan) -> None:
        self.id = shown.id
        self.has_changes = shown.has_changes
        self._shown = shown

    def json(self) -> dict[str, Any]:
        """Return OpenTofu's plan JSON, plus "plan_id". It holds sensitive values in clear."""
        return parse_document(self._shown.document)

    def __str__(self) -> str:
        return "\n".join(text for _, text in self._shown.lines)

    def __repr__(self) -> str:
        return f"<Plan {self.id}>"


class Preview:
    """What a preview found. `str(preview)` is the text of the CLI."""

    def __init__(self, report: PreviewReport) -> None:
        self._report = report

    @property
    def is_clear(self) -> bool:
        """Whether there is no finding, and everything was covered."""
        return self._report.is_clear

    @property
    def findings(self) -> list[dict[str, Any]]:
        """The findings, as the JSON has them."""
        return list(self.json()["findings"])

    def json(self) -> dict[str, Any]:
        """Return what `preview --json` prints."""
        return parse_document(self._report.document)

    def __str__(self) -> str:
        return "\n".join(text for _, text in self._report.lines)


class Run:
    """A handle on a run. Each property asks the service, so it is always current."""

    def __init__(self, session: Callable[[], Session], run_id: str, stack: str) -> None:
        self.id = run_id
        self.stack = stack
        self._session = session

    @property
    def status(self) -> Status:
        """The run's status: "queued", "running", "succeeded", "failed" or "cancelled"."""
        return self.progress.status

    @property
    def progress(self) -> Progress:
        """The run's progress, which has its `kind`, `status` and `phase`.

        Its `total`, `done` and `failed` count the jobs of that phase.
        """
        return self._session().call(GetRun(self.id))

    @property
    def plan(self) -> Plan | None:
        """The run's plan. It is None until planning has ended, and if planning failed."""
        shown = self._session().call(GetRunPlan(self.id))
        return None if shown is None else Plan(shown)

    @property
    def errors(self) -> dict[str, ShadowplanError]:
        """The errors by address. An error of the run as a whole is under ""."""
        failures = all_errors(self._session().service, self.id)
        return {address: failure.exception() for address, failure in failures.items()}

    def events(self) -> Iterator[Event]:
        """Yield each instance as it starts and ends, from the run's beginning to its end."""
        reader = EventReader(self.id)
        for run in self._session().follow(self.id, _EVENT_TICK_SECONDS):
            if reader.is_behind(run):
                yield from reader.read_new(self._session().service)

    def wait(self, timeout: float | None = None) -> "Run":
        """Block until the run ends, and raise RunFailedError unless it succeeded.

        TimeoutError, NoWorkerError and InfrastructureError end only the wait: the run goes on.
        """
        deadline = None if timeout is None else time.monotonic() + timeout
        tick = 1.0 if timeout is None else min(1.0, max(timeout, 0) / 10)
        for run in self._session().follow(self.id, tick):
            if run.is_open and deadline is not None and time.monotonic() >= deadline:
                raise TimeoutError(f"{self.id} is still {run.status} after {timeout} s.")
        if run.status != "succeeded":
            raise failure_of(run, self.errors)
        return self

    def cancel(self) -> None:
        """Have the run start nothing new. Calls in flight are awaited and saved."""
        self._session().call(CancelRun(self.id))

    def __repr__(self) -> str:
        return f"<Run {self.id} of {self.stack}>"


def parse_document(document: msgspec.Raw) -> dict[str, Any]:
    """Parse a JSON object. A fraction becomes a float, or a Decimal if a float would alter it."""
    parsed: dict[str, Any] = _with_floats(exact_json.loads(bytes(document)))
    return parsed


def _with_floats(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _with_floats(member) for key, member in tree.items()}
    if isinstance(tree, list):
        return [_with_floats(element) for element in tree]
    if isinstance(tree, Decimal) and Decimal(repr(float(tree))) == tree:
        return float(tree)
    return tree
