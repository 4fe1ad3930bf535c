"""The caller's side of the service. The CLI and both clients are built on it.

It does what needs the caller's own disk or patience: it names stacks, gathers files, and waits.
"""

import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

from msgspec.structs import replace

from shadowplan.client.waiting import RunWaiter
from shadowplan.config.ephemeral_variables import ephemeral_values, from_environment
from shadowplan.config.inputs import Given
from shadowplan.config.merging import ProposedInputs
from shadowplan.errors import InputError, NotFoundError, UnreachableError
from shadowplan.service.backend import Backend
from shadowplan.service.files import Files
from shadowplan.service.local import LocalService
from shadowplan.service.operation import Answer, Operation, Service
from shadowplan.service.plans import GetRunOfPlan
from shadowplan.service.previews import ListPreviewTargets, PreviewReport, PreviewStacks
from shadowplan.service.rollouts import PreviewedRollout, PreviewRollout
from shadowplan.service.runs import GetRun, RunStatus
from shadowplan.service.stacks import PAGE_SIZE, GetStack, ListStacks, Stack, StackPage
from shadowplan.service.starting import check_stack_name
from shadowplan.service.variables import ListEphemeralVariables
from shadowplan.settings import Settings

if TYPE_CHECKING:
    from shadowplan.config.gather import Gathered, Source
    from shadowplan.service.query import Query, QueryPage

_PAUSE_IN_OUTAGE_SECONDS = 0.2


class WholeName(str):
    """A stack's name to which TF_WORKSPACE is not added, such as one from an instance's id."""


class Session:
    """One process's connection to the service. Threads may share it.

    `worker` says that runs will be started, so the embedded default can load its worker early.
    With `read_only`, a Redis user that cannot write is enough. With `names_are_whole`,
    TF_WORKSPACE is not added to a stack's name that was given.
    """

    def __init__(
        self,
        settings: Settings,
        *,
        worker: bool = False,
        read_only: bool = False,
        names_are_whole: bool = False,
    ) -> None:
        self.settings = settings
        self._names_are_whole = names_are_whole
        self.service: Service
        if settings.url:
            from shadowplan.client.remote import RemoteService  # Only it needs an HTTP client.

            self.service = RemoteService(settings)
        else:
            self.service = LocalService(Backend(settings, worker=worker, read_only=read_only))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.service.close()

    def call(self, operation: Operation[Answer]) -> Answer:
        """Ask the service for an operation, and return its answer."""
        return self.service.call(operation)

    def stack_name(self, given: str | None, path: str | os.PathLike[str] | None = None) -> str:
        """Return the name that was given, or on the embedded default that of the folder.

        As in `record`, TF_WORKSPACE adds `@WORKSPACE` to it.
        """
        if given is not None:
            check_stack_name(given)
        suffix = self._workspace_suffix(given)
        whole = None if given is None else check_stack_name(given + suffix)
        place = Path(os.path.abspath(path or "."))
        name = self.service.embedded_stack_name(whole, place, suffix) or whole
        if name is None:
            raise InputError(
                "On a shared journal a stack must be named, so that two folders of one name "
                "cannot destroy each other. Add --stack NAME, or stack= in Python."
            )
        plain = name.removesuffix(suffix)
        if suffix and self._find_stack(name) is None and self._find_stack(plain):
            raise InputError(
                f"TF_WORKSPACE makes this the stack {name}, and only {plain} exists, so everything "
                f"would be created a second time. Unset TF_WORKSPACE to use {plain}, or give "
                f"--stack {name} to make the new stack."
            )
        return name

    def _workspace_suffix(self, given: str | None) -> str:
        workspace = os.environ.get("TF_WORKSPACE", "")
        is_whole = isinstance(given, WholeName) or (given is not None and self._names_are_whole)
        if not workspace or is_whole:
            return ""
        if given is None or "@" not in given:
            return "" if workspace == "default" else f"@{workspace}"
        if given.rpartition("@")[2] != workspace:
            raise InputError(
                f"TF_WORKSPACE is {workspace}, and the stack {given} is of another workspace. "
                "Unset it, or name another stack."
            )
        return ""

    def _find_stack(self, name: str) -> Stack | None:
        try:
            return self.call(GetStack(name))
        except NotFoundError:
            return None

    def stack_of_plan(self, plan_id: str, given: str | None) -> str:
        """Return the name that was given, or else that of the stack which the plan is for."""
        return self.call(GetRunOfPlan(plan_id)).stack if given is None else self.stack_name(given)

    def stack_of_run(self, run_id: str, given: str | None) -> str:
        """Return the name that was given, or else that of the run's stack."""
        return self.call(GetRun(run_id)).stack if given is None else self.stack_name(given)

    def query(self, first: "Query") -> Iterator["QueryPage"]:
        """Yield every page of a query's answer."""
        page = self.call(first)
        yield page
        while page.cursor:
            page = self.call(replace(first, after=page.cursor))
            yield page

    def is_recorded(self, stack: str) -> bool:
        """Whether the stack exists, and belongs to terraform or tofu."""
        found = self._find_stack(stack)
        return found is not None and found.recorded

    def gather(
        self, source: "Source", given: Sequence[Given] = (), *, named_by_root: bool = False
    ) -> "Gathered":
        """Read the files and variables of a run. A malformed stack is refused here."""
        from shadowplan.config.gather import gather

        reach = self.settings.reach(named_by_root=named_by_root)
        return gather(source, given, environ=os.environ, reach=reach)

    def gather_proposal(
        self, source: "Source", given: Sequence[Given] = (), *, named_by_root: bool = False
    ) -> Files:
        """Read files that are meant for stacks which have variables of their own."""
        from shadowplan.config.gather import gather

        reach = self.settings.reach(named_by_root=named_by_root)
        return Files.of(gather(source, given, reach=reach, complete=False))

    def list_stacks(self, pattern: str, after: str, limit: int | None) -> StackPage:
        """List up to `limit` stacks, or all of them, from as many pages as that takes."""
        listed = StackPage([], after)
        while listed.more_after is not None and (limit is None or len(listed.stacks) < limit):
            size = PAGE_SIZE if limit is None else min(limit - len(listed.stacks), PAGE_SIZE)
            page = self.call(ListStacks(pattern, listed.more_after, size))
            listed = StackPage(listed.stacks + page.stacks, page.more_after)
        return listed

    def proposal_for(
        self, files: Files, source: "Source", pattern: str, *, for_one_stack: bool
    ) -> ProposedInputs:
        """Read from the proposal's checkout the variable files that the matching stacks use."""
        from shadowplan.config.gather.given import propose

        if isinstance(source, Mapping) or files.sources.repository is None:
            return ProposedInputs(files.sources, for_one_stack=for_one_stack)
        folder = Path(source) if os.path.isdir(source) else Path(source).parent
        targets = self.call(ListPreviewTargets((pattern,))).stacks
        paths = [path for target in targets for path in target.variable_files]
        return propose(files.sources, folder, paths, for_one_stack=for_one_stack)

    def preview(
        self,
        source: "Source | None",
        patterns: Sequence[str],
        given: Sequence[Given] = (),
        *,
        candidates: Sequence[str] = (),
        template: str | None = None,
        terragrunt: bool = False,
    ) -> PreviewReport:
        """Preview files, a template or only candidates, under this process's settings."""
        from shadowplan.client.proposing import Proposer

        if source is None and template is None and (given or not candidates):
            raise InputError("Give the files to preview, or only candidates.")
        if isinstance(source, str | os.PathLike) and not os.path.lexists(source):
            raise InputError(f"There is nothing at {os.fspath(source)!r}. Check the path.")
        patterns = tuple(patterns) or (self._stacks_to_preview(source),)
        shadow = self.settings.shadow
        request = PreviewStacks(
            patterns=patterns,
            template=template,
            candidates=tuple(candidates),
            refresh=shadow.refresh,
            read_data=shadow.read_data,
            ignore=shadow.ignore,
            max_skipped=str(shadow.max_skipped),
        )
        if source is None:
            request.given = tuple(given)
        else:
            proposer = Proposer(self.service, self.settings, given, terragrunt)
            request.roots = tuple(proposer.roots(source, patterns))
            request.notes = tuple(proposer.notes)
        return self.call(request)

    def _stacks_to_preview(self, source: "Source | None") -> str:
        """Return the pattern that a preview has when none is given."""
        from shadowplan.client.proposing import is_root

        if source is not None and not is_root(source):
            return "*"
        if not self.settings.embedded:
            raise InputError("On a shared journal the stacks must be named. Add --stack PATTERN.")
        return self.stack_name(None, None if isinstance(source, Mapping) else source)

    def preview_rollout(
        self,
        source: "Source | None",
        pattern: str,
        given: Sequence[Given],
        *,
        template: str | None = None,
        canary: int,
        allow: Iterable[str],
        message: str = "",
        named_by_root: bool = False,
    ) -> PreviewedRollout:
        """Preview a roll-out, which changes nothing until it is started."""
        allowed = (allow,) if isinstance(allow, str) else tuple(allow)
        request = PreviewRollout(
            pattern, canary=canary, allow=allowed, message=message, template=template
        )
        if source is None:
            request.given = tuple(given)
        else:
            request.files = self.gather_proposal(source, given, named_by_root=named_by_root)
            request.proposal = self.proposal_for(
                request.files, source, pattern, for_one_stack=False
            )
        return self.call(request)

    def ephemeral_again(
        self,
        stack: str,
        plan_id: str | None = None,
        at_hand: Sequence[Given] = (),
        *,
        template: str | None = None,
        from_run: str | None = None,
    ) -> tuple[Given, ...]:
        """Return values for the ephemeral variables of a run that brings no files.

        They come from this process's `TF_VAR_` variables, and from the values that are `at_hand`.
        """
        if not at_hand and not any(name.startswith("TF_VAR_") for name in os.environ):
            return ()
        names = self.call(ListEphemeralVariables(stack, plan_id, template, from_run)).names
        return ephemeral_values([*from_environment(names, os.environ), *at_hand], names)

    def follow(self, run_id: str, tick: float = 1.0) -> Iterator[RunStatus]:
        """Yield the run at each change of phase, at least once a tick, and last at its end."""
        waiter = RunWaiter()
        while waiter.seen is None or waiter.seen.is_open:
            look = GetRun(run_id)
            if waiter.seen:
                look = GetRun(run_id, wait=tick, marks=waiter.seen.marks)
            try:
                run = self.call(look)
            except UnreachableError:
                if not waiter.outlasts_outage():
                    raise
                time.sleep(_PAUSE_IN_OUTAGE_SECONDS)
                continue
            waiter.note(run)
            yield run
