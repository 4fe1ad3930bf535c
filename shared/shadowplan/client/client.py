"""The way in for services that enqueue runs."""

import os
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from shadowplan.client import requests
from shadowplan.client.handles import Run, with_floats
from shadowplan.client.previews import Preview, preview
from shadowplan.client.rollout import Rollout, RolloutReport
from shadowplan.client.session import Session
from shadowplan.config.gather import Source, read_given
from shadowplan.errors import InputError
from shadowplan.fleet.drift.store import Drifted, drift_of
from shadowplan.fleet.queue.model import Request, RunKind
from shadowplan.fleet.stacks import Stack, delete_stack, list_stacks, require_stack
from shadowplan.formats.state_file import write_state
from shadowplan.settings import load_settings
from shadowplan.values import exact_json

Variables = Mapping[str, object]


class Client:
    """Enqueues runs and reads their results. Share one between threads, and across forks.

    Arguments override `shadowplan.toml` and the environment. With no journal URL anywhere, it
    starts the embedded fleet in the current folder, and closing it waits for its runs.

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
        allow_paths: Iterable[str | os.PathLike[str]] | None = None,
    ) -> None:
        several = [allow_paths] if isinstance(allow_paths, str | os.PathLike) else allow_paths
        allowed = None if several is None else [os.fspath(one) for one in several]
        self._settings = load_settings(
            journal_url=journal_url, broker_url=broker_url, key=key, allow_paths=allowed
        )
        self._sessions: dict[int, Session] = {}

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._session().close()

    def plan(
        self,
        source: Source | None = None,
        *,
        stack: str | None = None,
        variables: Variables | None = None,
        destroy: bool = False,
        refresh: bool = True,
        targets: Iterable[str] | None = None,
        replace: Iterable[str] = (),
        upgrade: bool = False,
        max_age: float | str = 0,
        idempotency_key: str | None = None,
    ) -> Run:
        """Save a plan. `run.wait().plan.id` is what `apply` takes."""
        options = {
            "destroy": destroy,
            "refresh": refresh,
            "upgrade": upgrade,
            "max_age": requests.seconds(max_age),
        }
        request = self._request("plan", source, stack, variables, targets, replace, **options)
        return self._submit(request, idempotency_key)

    def apply(
        self,
        source: Source | None = None,
        *,
        stack: str | None = None,
        variables: Variables | None = None,
        plan_id: str | None = None,
        refresh: bool = True,
        targets: Iterable[str] | None = None,
        replace: Iterable[str] = (),
        upgrade: bool = False,
        max_age: float | str = 0,
        idempotency_key: str | None = None,
    ) -> Run:
        """Carry out a saved plan, or plan and apply in one run."""
        if plan_id is None:
            options = {"refresh": refresh, "upgrade": upgrade, "max_age": requests.seconds(max_age)}
            request = self._request("apply", source, stack, variables, targets, replace, **options)
        elif (
            source is not None
            or variables
            or targets is not None
            or replace
            or upgrade
            or max_age
            or not refresh
        ):
            raise InputError("A saved plan is applied as it is. Give only plan_id, or plan again.")
        else:
            request = requests.saved_plan_request(self._session(), plan_id, stack)
        return self._submit(request, idempotency_key)

    def refresh(
        self,
        source: Source | None = None,
        *,
        stack: str | None = None,
        variables: Variables | None = None,
        targets: Iterable[str] | None = None,
        idempotency_key: str | None = None,
    ) -> Run:
        """Read the real objects into state. The run's `plan` shows the drift."""
        request = self._request("refresh", source, stack, variables, targets)
        return self._submit(request, idempotency_key)

    def destroy(
        self,
        source: Source | None = None,
        *,
        stack: str | None = None,
        variables: Variables | None = None,
        targets: Iterable[str] | None = None,
        idempotency_key: str | None = None,
    ) -> Run:
        request = self._request("destroy", source, stack, variables, targets, destroy=True)
        return self._submit(request, idempotency_key)

    def import_(
        self,
        address: str,
        id: str,
        source: Source | None = None,
        *,
        stack: str | None = None,
        variables: Variables | None = None,
        idempotency_key: str | None = None,
    ) -> Run:
        request = self._request("import", source, stack, variables, address, import_id=id)
        return self._submit(request, idempotency_key)

    def resolve(
        self,
        address: str,
        *,
        stack: str | None = None,
        id: str | None = None,
        absent: bool = False,
        idempotency_key: str | None = None,
    ) -> Run:
        """Settle an unknown outcome: adopt the object with this id, or confirm there is none."""
        request = requests.resolve_request(self._session().stack_name(stack), address, id, absent)
        return self._submit(request, idempotency_key)

    def taint(
        self, address: str, *, stack: str | None = None, idempotency_key: str | None = None
    ) -> Run:
        return self._submit(self._request("taint", None, stack, None, address), idempotency_key)

    def untaint(
        self, address: str, *, stack: str | None = None, idempotency_key: str | None = None
    ) -> Run:
        return self._submit(self._request("untaint", None, stack, None, address), idempotency_key)

    def forget(
        self, address: str, *, stack: str | None = None, idempotency_key: str | None = None
    ) -> Run:
        """Drop an instance from state and leave its object be, as `state rm` does."""
        return self._submit(self._request("remove", None, stack, None, address), idempotency_key)

    def push_state(
        self,
        state: Source,
        source: Source | None = None,
        *,
        stack: str | None = None,
        variables: Variables | None = None,
        force: bool = False,
        idempotency_key: str | None = None,
    ) -> Run:
        """Adopt a Terraform or OpenTofu state, from a file or a dict, and the stack's files."""
        if isinstance(state, Mapping):
            data, name = exact_json.dumps(dict(state)), "the state"
        else:
            data, name = requests.read_file(state), os.fspath(state)
        files = self._request("push", source, stack, variables)
        request = requests.push_request(files.stack, data, name, force=force, sources=files.sources)
        return self._submit(request, idempotency_key)

    def run(self, run_id: str) -> Run:
        with self._session().reading() as runs:
            return Run(self._session, run_id, runs.progress(run_id).stack)

    def cancel(self, run_id: str) -> Run:
        run = self.run(run_id)
        run.cancel()
        return run

    def outputs(self, stack: str | None = None) -> dict[str, Any]:
        """Plain values, sensitive ones too."""
        name = self._session().stack_name(stack)
        with self._session().reading() as runs:
            require_stack(runs.journal, name)
        record = self._session().record(name)
        outputs = record.output_values if record else {}
        return {output: with_floats(one["value"]) for output, one in outputs.items()}

    def state(self, stack: str | None = None) -> dict[str, Any]:
        """A version 4 state file, parsed."""
        state = self._session().state_file(self._session().stack_name(stack))
        document: dict[str, Any] = with_floats(exact_json.loads(write_state(state)))
        return document

    def stacks(
        self, pattern: str = "*", *, after: str = "", limit: int | None = None
    ) -> list[Stack]:
        """By name. For the next page, give the last name as `after`."""
        with self._session().reading() as runs:
            return list(islice(list_stacks(runs.journal, pattern, after), limit and max(limit, 0)))

    def runs(self, stack: str | None = None, *, limit: int = 20) -> list[Run]:
        """The newest first, without drift watches."""
        name = self._session().stack_name(stack)
        with self._session().reading() as runs:
            if not (found := runs.of_stack(name, max(limit, 1))):
                require_stack(runs.journal, name)
        return [Run(self._session, one.id, name) for one in found[:limit]]

    def drift(self, stack: str | None = None) -> list[Drifted]:
        """What a watch, a plan or a refresh has found, and no apply has mended."""
        with self._session().reading() as runs:
            return drift_of(
                runs.journal.redis,
                require_stack(runs.journal, self._session().stack_name(stack)).name,
            )

    def delete_stack(self, stack: str) -> None:
        """Forget a stack that holds nothing, with its files and variables."""
        with self._session().reading() as runs:
            delete_stack(runs.journal, stack)

    def preview(
        self,
        source: Source | None = None,
        *,
        stack: str | None = None,
        variables: Variables | None = None,
        candidates: Iterable[str] = (),
    ) -> Preview:
        """Plan each stack that matches with other files or providers, in this process."""
        session, given = self._session(), read_given(variables or {})
        pattern = stack or session.stack_name(None, None if isinstance(source, Mapping) else source)
        several = [candidates] if isinstance(candidates, str) else list(candidates)
        return preview(session, source, pattern, given, several)

    def rollout(
        self,
        source: Source,
        *,
        stack: str,
        variables: Variables | None = None,
        canary: int = 1,
        allow: Iterable[str] = (),
    ) -> RolloutReport:
        """Apply the files to each stack that matches, and return when that has ended or stopped."""
        rollout = Rollout(
            self._session(), source, stack, read_given(variables or {}), canary, allow
        )
        for runs in rollout.steps():
            self._session().until_ended(runs)
        return rollout.report

    def _request(
        self,
        kind: RunKind,
        source: Source | None,
        stack: str | None,
        variables: Variables | None,
        targets: Iterable[str] | None = None,
        replace: Iterable[str] = (),
        **options: Any,
    ) -> Request:
        session, given = self._session(), read_given(variables or {})
        sources = b"" if source is None else session.store(session.gather(source, given)).pack()
        path = None if isinstance(source, Mapping) else source
        return Request(
            kind=kind,
            stack=self._session().stack_name(stack, path),
            sources=sources,
            variables=() if sources else tuple(given),
            targets=requests.targets(targets),
            replace=requests.addresses(replace),
            **options,
        )

    def _submit(self, request: Request, idempotency_key: str | None) -> Run:
        run_id = self._session().submit(request, idempotency_key=idempotency_key)
        return Run(self._session, run_id, request.stack)

    def _session(self) -> Session:
        # A fork gets its own: the parent's locks may be held, and its fleet is not the child's.
        pid = os.getpid()
        return self._sessions.get(pid) or self._sessions.setdefault(pid, Session(self._settings))
