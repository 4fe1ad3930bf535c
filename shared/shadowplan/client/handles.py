"""What the client hands back: runs and plans."""

import time
from collections.abc import Iterator
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from shadowplan.client.waiting import Event, EventReader, errors_of, failure_of
from shadowplan.errors import ShadowplanError
from shadowplan.fleet.queue.model import Progress, Status
from shadowplan.fleet.steps.saved_plans import plan_view
from shadowplan.formats.plan_json import plan_json
from shadowplan.formats.plan_text import is_news, plan_lines
from shadowplan.formats.plan_view import PlanView

if TYPE_CHECKING:
    from collections.abc import Callable

    from shadowplan.client.session import Session

_EVENT_TICK_SECONDS = 0.1


class Plan:
    """A saved plan, or the drift that a refresh found. `str(plan)` is the text of the CLI."""

    def __init__(self, plan_id: str, view: PlanView) -> None:
        self.id = plan_id
        self._view = view

    @property
    def has_changes(self) -> bool:
        moves = (
            (is_news(one) and one.change.reason != "read_because_check_nested")
            or (one.address.mode == "data" and one.change.action == "delete")
            for one in self._view.changes
        )
        return any(moves) or any(one[1] != "no-op" for one in self._view.output_changes())

    def json(self) -> dict[str, Any]:
        """OpenTofu's plan JSON, plus "plan_id". It holds sensitive values in clear."""
        document: dict[str, Any] = with_floats(plan_json(self._view))
        if ages := self._view.trusted:
            document["trusted"] = {"instances": len(ages), "oldest_seconds": max(ages)}
        return document | {"plan_id": self.id} if self.id else document

    def __str__(self) -> str:
        return "\n".join(text for _, text in plan_lines(self._view))

    def __repr__(self) -> str:
        return f"<Plan {self.id}>"


class Run:
    """A handle on a run. Each property asks the journal, so it is always current."""

    def __init__(self, session: "Callable[[], Session]", run_id: str, stack: str) -> None:
        self.id = run_id
        self.stack = stack
        self._session = session

    @property
    def status(self) -> Status:
        """One of "queued", "running", "succeeded", "failed" and "cancelled"."""
        return self.progress.status

    @property
    def progress(self) -> Progress:
        """Its `kind`, `status` and `phase`, and that phase's `total`, `done` and `failed` jobs."""
        with self._session().reading() as runs:
            return runs.progress(self.id)

    @property
    def plan(self) -> Plan | None:
        """None until planning has ended, and if it failed."""
        with self._session().reading() as runs:
            progress = runs.progress(self.id)
            view = plan_view(runs, progress)
        return None if view is None else Plan(progress.plan_id, view)

    @property
    def errors(self) -> dict[str, ShadowplanError]:
        """By address. An error of the run as a whole is under ""."""
        with self._session().reading() as runs:
            return errors_of(runs, self.id)

    def events(self) -> Iterator[Event]:
        """Each instance as it starts and ends, from the run's beginning to its end."""
        reader = EventReader(self.id)
        for progress in self._session().follow(self.id, _EVENT_TICK_SECONDS):
            yield from self._new_events(reader) if reader.is_behind(progress) else ()

    def _new_events(self, reader: EventReader) -> list[Event]:
        with self._session().reading() as runs:
            return reader.take(runs)

    def wait(self, timeout: float | None = None) -> "Run":
        """Block until the run ends. Raises RunFailedError unless it succeeded.

        TimeoutError, NoWorkerError and InfrastructureError end only the wait: the run goes on.
        """
        deadline = None if timeout is None else time.monotonic() + timeout
        tick = 1.0 if timeout is None else min(1.0, timeout / 10)
        for progress in self._session().follow(self.id, tick):
            if progress.is_open and deadline is not None and time.monotonic() >= deadline:
                raise TimeoutError(f"{self.id} is still {progress.status} after {timeout} s.")
        if progress.status != "succeeded":
            raise failure_of(progress, self.errors)
        return self

    def cancel(self) -> None:
        """Start nothing new. Calls in flight are awaited and saved."""
        self._session().cancel(self.id)

    def __repr__(self) -> str:
        return f"<Run {self.id} of {self.stack}>"


def with_floats(tree: Any) -> Any:
    """Fractions as floats, as `json` gives them, except those that a float would alter."""
    if isinstance(tree, dict):
        return {key: with_floats(member) for key, member in tree.items()}
    if isinstance(tree, list):
        return [with_floats(element) for element in tree]
    if isinstance(tree, Decimal) and Decimal(repr(float(tree))) == tree:
        return float(tree)
    return tree
