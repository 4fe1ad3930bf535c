"""Following a run on the terminal: a progress bar there, and plain lines elsewhere."""

import sys
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from shadowplan.client.session import Session
from shadowplan.service.runs import CancelRun, GetRunLog, LogEntry, Progress, RunStatus, all_errors
from shadowplan_workers.terminal import say, say_lines

if TYPE_CHECKING:
    from rich.progress import Progress as Bar

_TICK_SECONDS = 0.2
_SHOWN_OF_A_KIND = 20
_DONE = {
    "create": ("create", "created"),
    "update": ("update", "updated"),
    "delete": ("delete", "destroyed"),
    "read": ("read", "read"),
    "forget": ("plain", "forgotten"),
    "provision": ("plain", "provisioned"),
    "import": ("create", "imported"),
}
_DOING = {"plan": "Planning", "apply": "Applying", "refresh": "Refreshing", "import": "Importing"}


class Follower:
    """Shows a run's log and progress until it ends.

    With `quiet`, it writes only to standard error. `on_plan` is called once there is a plan.
    """

    def __init__(
        self,
        session: Session,
        run: str,
        *,
        quiet: bool = False,
        cancels: bool = True,
        on_plan: Callable[[Progress], None] | None = None,
    ) -> None:
        self.done: Counter[str] = Counter()
        self._errors: dict[str, None] = {}
        self._session = session
        self._run = run
        self._quiet = quiet
        self._cancels = cancels
        self._on_plan = on_plan
        self._read = 0
        self._warnings: dict[str, None] = {}
        self._told_of_lock = False
        self._bar: Bar | None = None

    def until_end(self) -> Progress:
        """Follow the run to its end.

        If it `cancels`, the first Ctrl-C cancels the run and waits for it, and only the second
        stops waiting.
        """
        try:
            try:
                return self._follow()
            except KeyboardInterrupt:
                if not self._cancels:
                    raise
                self._session.call(CancelRun(self._run))
                self._hide_bar()
                say("\nCancelling: waiting for calls in flight, to save their answers.", err=True)
                return self._follow()
        except KeyboardInterrupt:
            self._session.service.close(wait=False)
            what = "saving them" if self._cancels else "with the run"
            say(
                f"\nThe worker goes on {what}. `shadowplan status` shows {self._run}.",
                err=True,
            )
            raise click.Abort from None
        finally:
            self._hide_bar()
            _list_some("Warning", "warning", list(self._warnings))
            _list_some("Error", "error", list(self._errors))

    def _follow(self) -> Progress:
        for progress in self._session.follow(self._run, _TICK_SECONDS):
            if progress.plan_id and self._on_plan:
                self._hide_bar()
                show, self._on_plan = self._on_plan, None
                show(progress)
            # A later report could speak of an apply whose plan has not been shown yet.
            if not self._on_plan or not progress.is_open:
                self._show_reports()
            if progress.waiting_for or (progress.awaits_source and progress.is_open):
                self._tell_of_lock(progress)
            elif progress.is_open and progress.phase and sys.stderr.isatty():
                self._show_bar(progress)
        if progress.dropped == "expired":  # Its log is gone, and its errors are kept.
            errors = all_errors(self._session.service, self._run)
            self._errors |= dict.fromkeys(error.message for error in errors.values())
        return progress

    def _show_reports(self) -> None:
        while True:
            page = self._session.call(GetRunLog(self._run, self._read))
            self._read += len(page.entries)
            lines = [line for entry in page.entries for line in self._take(entry)]
            if lines:
                self._hide_bar()
                say_lines(lines, err=self._quiet)
            if page.more_from is None:
                return

    def _take(self, entry: LogEntry) -> list[tuple[str, str]]:
        """Count an entry of the log, and return the lines to show for it now."""
        subject = f"{entry.address} (deposed {entry.deposed})" if entry.deposed else entry.address
        self._warnings |= dict.fromkeys(entry.warnings)
        lines = [("plain", f"{subject} | {line}") for line in entry.output.splitlines()]
        if entry.error:
            self._errors[entry.error.message] = None
        elif entry.operation in _DONE:
            self.done[entry.operation] += 1
            style, verb = _DONE[entry.operation]
            lines.append((style, f"{subject}: {verb} in {entry.seconds:.1f} s"))
        return lines

    def _tell_of_lock(self, run: RunStatus) -> None:
        if not self._told_of_lock:
            self._told_of_lock = True
            cause = f"{run.waiting_for}, which holds the lock of {run.stack}"
            if not run.waiting_for:
                cause = f"an apply in a stack that {run.stack} is linked to"
            say(f"Waiting for {cause}.", err=True)

    def _show_bar(self, progress: Progress) -> None:
        if self._bar is None:
            from rich import progress as bars
            from rich.console import Console

            columns = (
                bars.TextColumn("{task.description}"),
                bars.BarColumn(),
                bars.MofNCompleteColumn(),
            )
            self._bar = bars.Progress(
                *columns,
                console=Console(stderr=True),
                transient=True,
                auto_refresh=False,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._bar.add_task("")
            self._bar.start()
        self._bar.update(
            self._bar.task_ids[0],
            description=_DOING[progress.phase],
            total=progress.total,
            completed=progress.done + progress.failed,
            refresh=True,
        )

    def _hide_bar(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None


def exit_code(progress: Progress) -> int:
    """Return the exit code for a run that has ended, and say what a failure left undone."""
    if progress.status == "succeeded":
        return 0
    if progress.status == "cancelled":
        say(f"The {progress.kind} was cancelled. What had been done is saved.", "warning", err=True)
    elif progress.phase == "apply" and (held := progress.total - progress.done - progress.failed):
        jobs = "1 job was" if held == 1 else f"{held:,} jobs were"
        say(f"{jobs} held back. Mend the cause, and apply again.", err=True)
    return 1


def _list_some(label: str, style: str, messages: list[str]) -> None:
    for message in messages[:_SHOWN_OF_A_KIND]:
        say(f"{label}: {message}", style, err=True)
    if len(messages) > _SHOWN_OF_A_KIND:
        say(f"… and {len(messages) - _SHOWN_OF_A_KIND:,} more.", style, err=True)
