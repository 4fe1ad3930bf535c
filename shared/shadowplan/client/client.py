"""The way in for services that enqueue runs."""

import os
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from shadowplan.client.handles import Preview, Run, parse_document
from shadowplan.client.rollouts import RolloutReport, follow_rollout
from shadowplan.client.session import Session
from shadowplan.errors import InputError
from shadowplan.service.approvals import ApprovePlan
from shadowplan.service.files import Files
from shadowplan.service.history import GetHistory
from shadowplan.service.query import Query
from shadowplan.service.rollouts import StartRollout
from shadowplan.service.runs import CancelRun, GetRun, ListStackRuns
from shadowplan.service.stacks import DeleteStack, Drifted, GetDrift, Stack
from shadowplan.service.starting import RunKind, StartRun
from shadowplan.service.state import GetOutputs, GetState
from shadowplan.settings import load_settings
from shadowplan.values import exact_json

if TYPE_CHECKING:
    from shadowplan.config.gather import Source

Variables = Mapping[str, object]


class Client:
    """Enqueues runs and reads their results. Share one between threads, and across forks.

    Arguments override `shadowplan.toml` and the environment. With `url` and `token`, everything
    goes through the API. With no URL of either kind anywhere, it starts the embedded fleet in the
    current folder, and closing it waits for its runs.

    `source` is a stack file, a folder of them or a dict. Where it is optional, leaving it out
    means the files and variables that the stack was last applied with. A call that returns a Run
    returns at once, and a repeated `idempotency_key` returns the same run.
    """

    def __init__(
        self,
        *,
        journal_url: str | None = None,
        broker_url: str | None = None,
        key: str | None = None,
        url: str | None = None,
        token: str | None = None,
        allow_paths: Iterable[str | os.PathLike[str]] | None = None,
    ) -> None:
        if isinstance(allow_paths, str | os.PathLike):
            allow_paths = [allow_paths]
        allowed = None if allow_paths is None else [os.fspath(path) for path in allow_paths]
        self._settings = load_settings(
            journal_url=journal_url,
            broker_url=broker_url,
            key=key,
            url=url,
            token=token,
            allow_paths=allowed,
        )
        self._sessions: dict[int, Session] = {}

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Let go of the connections. An embedded fleet first finishes its runs."""
        self._session().close()

    def plan(
        self,
        source: "Source | None" = None,
        *,
        stack: str | None = None,
        variables: Variables | None = None,
        destroy: bool = False,
        refresh: bool = True,
        targets: Iterable[str] | None = None,
        replace: Iterable[str] = (),
        upgrade: bool = False,
        max_age: float | str = 0,
        template: str | None = None,
        exclude: Iterable[str] = (),
        refresh_only: bool = False,
        from_run: str | None = None,
        idempotency_key: str | None = None,
        message: str = "",
    ) -> Run:
        """Save a plan. `run.wait().plan.id` is what `apply` takes."""
        return self._start(
            "plan",
            stack,
            source,
            variables,
            destroy=destroy,
            refresh=refresh,
            targets=_optional_tuple(targets),
            replace=_as_tuple(replace),
            upgrade=upgrade,
            max_age=max_age,
            template=template,
            exclude=_as_tuple(exclude),
            refresh_only=refresh_only,
            from_run=from_run,
            idempotency_key=idempotency_key,
            message=message,
        )

    def apply(
        self,
        source: "Source | None" = None,
        *,
        stack: str | None = None,
        variables: Variables | None = None,
        plan_id: str | None = None,
        refresh: bool = True,
        targets: Iterable[str] | None = None,
        replace: Iterable[str] = (),
        upgrade: bool = False,
        max_age: float | str = 0,
        template: str | None = None,
        exclude: Iterable[str] = (),
        from_run: str | None = None,
        force: bool = False,
        idempotency_key: str | None = None,
        message: str = "",
    ) -> Run:
        """Carry out a saved plan, or plan and apply in one run.

        With `from_run`, as in `plan`, it uses the stack, the files and the variables of that run.
        """
        return self._start(
            "apply",
            stack,
            source,
            variables,
            plan_id=plan_id,
            from_run=from_run,
            refresh=refresh,
            targets=_optional_tuple(targets),
            replace=_as_tuple(replace),
            upgrade=upgrade,
            max_age=max_age,
            template=template,
            exclude=_as_tuple(exclude),
            force=force,
            idempotency_key=idempotency_key,
            message=message,
        )

    def refresh(
        self,
        source: "Source | None" = None,
        *,
        stack: str | None = None,
        variables: Variables | None = None,
        targets: Iterable[str] | None = None,
        template: str | None = None,
        exclude: Iterable[str] = (),
        idempotency_key: str | None = None,
        message: str = "",
    ) -> Run:
        """Read the real objects into state. The run's `plan` shows the drift."""
        return self._start(
            "refresh",
            stack,
            source,
            variables,
            targets=_optional_tuple(targets),
            template=template,
            exclude=_as_tuple(exclude),
            idempotency_key=idempotency_key,
            message=message,
        )

    def destroy(
        self,
        source: "Source | None" = None,
        *,
        stack: str | None = None,
        variables: Variables | None = None,
        targets: Iterable[str] | None = None,
        template: str | None = None,
        exclude: Iterable[str] = (),
        force: bool = False,
        idempotency_key: str | None = None,
        message: str = "",
    ) -> Run:
        """Plan and apply the destruction of everything in the stack, or of the targets.

        A stack that others read is destroyed only with `force`.
        """
        return self._start(
            "destroy",
            stack,
            source,
            variables,
            targets=_optional_tuple(targets),
            template=template,
            exclude=_as_tuple(exclude),
            force=force,
            idempotency_key=idempotency_key,
            message=message,
        )

    def import_(
        self,
        address: str,
        id: str,
        source: "Source | None" = None,
        *,
        stack: str | None = None,
        variables: Variables | None = None,
        idempotency_key: str | None = None,
        message: str = "",
    ) -> Run:
        """Adopt the existing object with this id as the instance at `address`."""
        return self._start(
            "import",
            stack,
            source,
            variables,
            targets=(address,),
            object_id=id,
            idempotency_key=idempotency_key,
            message=message,
        )

    def resolve(
        self,
        address: str,
        *,
        stack: str | None = None,
        id: str | None = None,
        absent: bool = False,
        idempotency_key: str | None = None,
        message: str = "",
    ) -> Run:
        """Settle an unknown outcome: adopt the object with this id, or confirm there is none."""
        return self._start(
            "resolve",
            stack,
            targets=(address,),
            object_id=id,
            absent=absent,
            idempotency_key=idempotency_key,
            message=message,
        )

    def taint(
        self,
        address: str,
        *,
        stack: str | None = None,
        idempotency_key: str | None = None,
        message: str = "",
    ) -> Run:
        """Mark an instance so that the next plan replaces it."""
        return self._start(
            "taint",
            stack,
            targets=(address,),
            idempotency_key=idempotency_key,
            message=message,
        )

    def untaint(
        self,
        address: str,
        *,
        stack: str | None = None,
        idempotency_key: str | None = None,
        message: str = "",
    ) -> Run:
        """Undo a taint."""
        return self._start(
            "untaint",
            stack,
            targets=(address,),
            idempotency_key=idempotency_key,
            message=message,
        )

    def forget(
        self,
        address: str,
        *,
        stack: str | None = None,
        idempotency_key: str | None = None,
        message: str = "",
    ) -> Run:
        """Drop an instance from state and leave its object be, as `state rm` does."""
        return self._start(
            "remove",
            stack,
            targets=_as_tuple(address),
            idempotency_key=idempotency_key,
            message=message,
        )

    def move(
        self,
        source: str,
        target: str,
        *,
        stack: str | None = None,
        idempotency_key: str | None = None,
        message: str = "",
    ) -> Run:
        """Give a resource, an instance or a module another address, as `state mv` does."""
        return self._start(
            "move",
            stack,
            targets=(source, target),
            idempotency_key=idempotency_key,
            message=message,
        )

    def push_state(
        self,
        state: "Source",
        source: "Source | None" = None,
        *,
        stack: str | None = None,
        variables: Variables | None = None,
        force: bool = False,
        idempotency_key: str | None = None,
        message: str = "",
    ) -> Run:
        """Adopt a Terraform or OpenTofu state, from a file or a dict, and the stack's files."""
        if isinstance(state, Mapping):
            data, name = exact_json.dumps(dict(state)), "the state"
        else:
            data, name = read_file(state), os.fspath(state)
        return self._start(
            "push",
            stack,
            source,
            variables,
            state=data,
            state_name=name,
            force=force,
            idempotency_key=idempotency_key,
            message=message,
        )

    def run(self, run_id: str) -> Run:
        """Return the run with this id, whichever process started it."""
        return Run(self._session, run_id, self._session().call(GetRun(run_id)).stack)

    def cancel(self, run_id: str) -> Run:
        """Have a run start nothing new. Calls in flight are awaited and saved."""
        return Run(self._session, run_id, self._session().call(CancelRun(run_id)).stack)

    def approve(self, plan_id: str) -> None:
        """Approve a plan that someone else has saved."""
        self._session().call(ApprovePlan(plan_id))

    def outputs(self, stack: str | None = None) -> dict[str, Any]:
        """Return the outputs as plain values, the sensitive ones too.

        A token without the right "secrets" gets the text "(sensitive value)" in place of those.
        """
        session = self._session()
        outputs = parse_document(session.call(GetOutputs(session.stack_name(stack))))
        return {name: output["value"] for name, output in outputs.items()}

    def state(
        self, stack: str | None = None, *, at: str | datetime | None = None
    ) -> dict[str, Any]:
        """Return the state as a parsed state file of version 4.

        With `at`, it is the state as it was when the run with that id ended, or at that time.
        """
        session = self._session()
        moment = at.astimezone(UTC).isoformat() if isinstance(at, datetime) else at
        return parse_document(session.call(GetState(session.stack_name(stack), moment)))

    def history(self, address: str, *, stack: str | None = None) -> list[dict[str, Any]]:
        """Return an instance's events, the oldest first, as `history --json` has them."""
        session = self._session()
        found = session.call(GetHistory(session.stack_name(stack), address))
        return list(msgspec.json.decode(msgspec.json.encode(found.events)))

    def query(self, type: str, *, stack: str = "*", where: str | None = None) -> dict[str, Any]:
        """Find the instances of a type in the matching stacks. Returns what `query --json` prints.

        `type` and `stack` are patterns, and `where` is an expression in which `self` is the object.
        """
        found: dict[str, Any] = {"instances": [], "failed": []}
        for page in self._session().query(Query(type, stack, where)):
            document = parse_document(msgspec.Raw(msgspec.json.encode(page)))
            found["instances"] += document["instances"]
            found["failed"] += document["failed"]
        return found

    def stacks(
        self, pattern: str = "*", *, after: str = "", limit: int | None = None
    ) -> list[Stack]:
        """List the stacks that match, by name. For the next page, give the last name as `after`."""
        return self._session().list_stacks(pattern, after, limit).stacks

    def runs(self, stack: str | None = None, *, limit: int = 20) -> list[Run]:
        """List a stack's runs, the newest first, without those of drift watches."""
        session = self._session()
        listed = session.call(ListStackRuns(session.stack_name(stack), max(limit, 0)))
        return [Run(self._session, run.id, run.stack) for run in listed.runs]

    def drift(self, stack: str | None = None) -> list[Drifted]:
        """Return the drift that a watch, a plan or a refresh has found, and no apply has mended."""
        session = self._session()
        return session.call(GetDrift(session.stack_name(stack))).drift

    def delete_stack(self, stack: str, *, force: bool = False) -> None:
        """Forget a stack that holds nothing, with its files and variables."""
        self._session().call(DeleteStack(stack, force))

    def preview(
        self,
        source: "Source | None" = None,
        *,
        stack: str | None = None,
        template: str | None = None,
        variables: Variables | None = None,
        candidates: Iterable[str] = (),
    ) -> Preview:
        """Plan each stack that matches with other files or providers, and report what differs."""
        from shadowplan.config.gather import read_given

        report = self._session().preview(
            source,
            [stack] if stack else (),
            read_given(variables or {}),
            candidates=_as_tuple(candidates),
            template=template,
        )
        if report.is_empty:
            raise InputError(report.shortfalls[0])
        return Preview(report)

    def rollout(
        self,
        source: "Source | None" = None,
        *,
        stack: str,
        template: str | None = None,
        variables: Variables | None = None,
        canary: int = 1,
        allow: Iterable[str] = (),
    ) -> RolloutReport:
        """Apply the files to each stack that matches, and return when that has ended or stopped."""
        from shadowplan.config.gather import read_given

        session = self._session()
        given = read_given(variables or {})
        previewed = session.preview_rollout(
            source, stack, given, template=template, canary=canary, allow=allow
        )
        started = session.call(StartRollout(previewed.rollout.id))
        *_, ended = follow_rollout(session.service, started)
        return RolloutReport.of(ended)

    def _start(
        self,
        kind: RunKind,
        stack: str | None,
        source: "Source | None" = None,
        variables: Variables | None = None,
        **options: Any,
    ) -> Run:
        """Gather the files, if there are any, and ask for a run. `options` are StartRun's."""
        from shadowplan.config.gather import read_given

        session = self._session()
        given = tuple(read_given(variables or {}))
        if source is None:
            options["given"] = given
        else:
            options["files"] = Files.of(session.gather(source, given))
        if options.get("from_run") is not None:
            name = session.stack_of_run(options["from_run"], stack)
        elif options.get("plan_id") is None:
            name = session.stack_name(stack, _path_of(source))
        else:
            StartRun("", kind, **options).check_options()
            name = session.stack_of_plan(options["plan_id"], stack)
        if source is None and kind in ("plan", "apply", "destroy", "refresh", "import"):
            ephemeral = session.ephemeral_again(
                name,
                options.get("plan_id"),
                template=options.get("template"),
                from_run=options.get("from_run"),
            )
            options["given"] = (*ephemeral, *given)
        run = session.call(StartRun(name, kind, **options))
        return Run(self._session, run.id, name)

    def _session(self) -> Session:
        """Return this process's session. A fork needs its own, since a lock may be held."""
        pid = os.getpid()
        if pid not in self._sessions:
            self._sessions.setdefault(pid, Session(self._settings, names_are_whole=True))
        return self._sessions[pid]


def read_file(path: str | os.PathLike[str]) -> bytes:
    """Return the content of a file that the user named."""
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None


def _path_of(source: "Source | None") -> str | os.PathLike[str] | None:
    return None if isinstance(source, Mapping) else source


def _as_tuple(texts: Iterable[str]) -> tuple[str, ...]:
    """Take one string for a list of one, and not for a list of its letters."""
    return (texts,) if isinstance(texts, str) else tuple(texts)


def _optional_tuple(texts: Iterable[str] | None) -> tuple[str, ...] | None:
    return None if texts is None else _as_tuple(texts)
