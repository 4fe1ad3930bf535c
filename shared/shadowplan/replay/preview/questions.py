"""Asking one version of a provider what it would do to one instance.

The question is an ordinary diff job, run by the ordinary engine: upgrade, refresh, validate, plan.
The engine is handed a provider that passes on those calls and no other.
"""

import hashlib
import pathlib
import threading
from contextlib import nullcontext
from typing import NamedTuple

from msgspec.structs import replace

from shadowplan.errors import InternalError, ProviderError
from shadowplan.lifecycle import provider as calls
from shadowplan.lifecycle.engine import configure, run_job
from shadowplan.lifecycle.extensions.rules import Rules
from shadowplan.lifecycle.jobs import Diagnostic, DiffJob, Marked, Result, StoredObject
from shadowplan.lifecycle.objects import read_object
from shadowplan.lifecycle.provider import CallFailed, Message, Provider
from shadowplan.lifecycle.sensitivity import hide
from shadowplan.providers.catalog import Build
from shadowplan.providers.credential_files import Named, texts_in
from shadowplan.providers.environment import inherited_secrets
from shadowplan.providers.pool import ProviderPool
from shadowplan.recent import Recent
from shadowplan.records.events import Applied
from shadowplan.replay.preview.recoding import recode
from shadowplan.secrets.digests import credential_paths, texts_at
from shadowplan.values.schema import Schema
from shadowplan.values.types import Path, TypeMismatch
from shadowplan.values.value import Typed

_HARMLESS = frozenset(
    {
        calls.VALIDATE_PROVIDER,
        calls.CONFIGURE,
        calls.VALIDATE,
        calls.VALIDATE_DATA,
        calls.UPGRADE,
        calls.UPGRADE_IDENTITY,
        calls.READ,
        calls.PLAN,
    }
)


class Question(NamedTuple):
    applied: Applied
    stored: StoredObject | None
    schema: Schema  # The one that `applied.config` was decoded with.
    refresh: bool
    read_data: bool  # The settings name its type.
    job: DiffJob | None = None  # As the planner made it. Without, it is made from `applied`.
    reads: bool = False


class ProviderAnswer(NamedTuple):
    result: Result
    schema: Schema | None = None
    method: str = ""  # The last call made.
    first_plan: bytes | str | None = None  # A replacement's change has only the second.
    crashed: bool = False
    refused: bool = False  # The provider did not accept its settings.


class ReadOnlyProvider:
    """A data source may run a program, so it is read only if `recorded_answer` is None."""

    def __init__(self, provider: Provider, recorded_answer: bytes | None = b"") -> None:
        self.last_method = ""
        self.first_plan: bytes | str | None = None
        self._provider = provider
        self._recorded_answer = recorded_answer

    def call(self, method: str, request: Message) -> Message:
        self.last_method = method
        if method == calls.READ_DATA and self._recorded_answer is not None:
            return {"state": self._recorded_answer}
        if method not in _HARMLESS and method != calls.READ_DATA:
            raise InternalError(f"A shadow may not call {method}. This is a bug in shadowplan.")
        response = self._provider.call(method, request)
        if method == calls.PLAN and self.first_plan is None:
            self.first_plan = response.get("planned_state")
        return response


class _NotConfiguredError(ProviderError):
    def __init__(self, diagnostics: tuple[Diagnostic, ...]) -> None:
        super().__init__("The provider refused its settings.")
        self.diagnostics = diagnostics


class Asker:
    """`secrets` are scrubbed from what a provider says, as are its settings' credentials."""

    def __init__(self, pool: ProviderPool, rules: Rules, secrets: set[str]) -> None:
        self._secrets = secrets | inherited_secrets()
        self._pool = pool
        # As with prevent_destroy, a denial would turn a replacement into an error.
        policies = tuple(replace(one, deny=()) for one in rules.policies if one.replace_on)
        self._rules = Rules(rules.customizers, policies)
        self._alone = threading.Lock()
        self._refusals: dict[tuple[Build, bytes], ProviderAnswer] = {}
        self._texts: Recent[list[Named]] = Recent(64)  # Of each configuration.

    def forget_refusals(self) -> None:
        """Until then, settings that were refused twice are not tried again for each instance."""
        self._refusals = {}

    def ask(
        self, build: Build, config: bytes, question: Question, folder: pathlib.Path | None = None
    ) -> ProviderAnswer:
        """A crash or a refusal fails every question in its process, and may be one in passing, so
        the question is then put again, alone."""
        answer = self._ask(build, config, question, folder, alone=False)
        if answer.crashed or answer.refused:
            answer = self._ask(build, config, question, folder, alone=True)
        return self._scrubbed(answer, build, config) if answer.result.errors else answer

    def _scrubbed(self, answer: ProviderAnswer, build: Build, config: bytes) -> ProviderAnswer:
        block = self._pool.schemas(build).provider.block
        settings = Typed(block.type, block.codec.decode(config))
        secrets = self._secrets | texts_at(settings.value, credential_paths(block, settings))
        errors = tuple(
            replace(one, summary=hide(one.summary, secrets), detail=hide(one.detail, secrets))
            for one in answer.result.errors
        )
        return answer._replace(result=replace(answer.result, diagnostics=errors))

    def _ask(
        self,
        build: Build,
        config: bytes,
        question: Question,
        folder: pathlib.Path | None,
        *,
        alone: bool,
    ) -> ProviderAnswer:
        subject, schemas = question.applied.subject, self._pool.schemas(build)
        schema = (schemas.data_source if subject.mode == "data" else schemas.resource)(subject.type)
        if schema is None:
            return failure(f"{build} has no type {subject.type}")
        if refusal := self._refusals.get((build, config)):
            return refusal
        try:
            job = _job(build, schema, question)
        except TypeMismatch as error:
            return failure(f"The config does not fit {build}", error.reason, error.path, schema)

        def set_up(provider: Provider) -> None:
            said = configure(schemas.provider, config, ReadOnlyProvider(provider))
            if any(one.severity == "error" for one in said):
                raise _NotConfiguredError(tuple(replace(one, path=()) for one in said))

        key = hashlib.sha256(config).hexdigest()[:24] + (" alone" if alone else "")
        settings = self._texts.get(
            (build, key), lambda: list(texts_in(schemas.provider.codec.decode(config)))
        )
        try:
            with (
                self._alone if alone else nullcontext(),
                self._pool.lease(build, key, set_up, folder, settings=settings) as it,
            ):
                provider = ReadOnlyProvider(it[0], _recorded_answer(question, schema))
                result = run_job(job, schema, provider, self._rules)
                return ProviderAnswer(result, schema, provider.last_method, provider.first_plan)
        except _NotConfiguredError as error:
            said = Result(diagnostics=error.diagnostics)
            refusal = ProviderAnswer(said, schema, calls.CONFIGURE, refused=True)
            if alone:
                self._refusals[build, config] = refusal
            return refusal
        except CallFailed as error:
            return failure(f"{build} crashed or did not answer", str(error))._replace(crashed=True)


def failure(
    summary: str, detail: str = "", path: Path = (), schema: Schema | None = None
) -> ProviderAnswer:
    diagnostic = Diagnostic(summary=summary, detail=detail, path=path, origin="input")
    return ProviderAnswer(Result(diagnostics=(diagnostic,)), schema)


def _job(build: Build, schema: Schema, question: Question) -> DiffJob:
    applied = question.applied
    # It would turn a replacement, which is the news, into an error.
    lifecycle = replace(applied.lifecycle, prevent_destroy=False)
    # Both versions upgrade the state, so that both are asked the same.
    stored = question.stored and replace(question.stored, build="")
    if question.job:
        return replace(question.job, stored=stored, lifecycle=lifecycle, refresh=question.refresh)
    assert applied.config
    config = question.schema.codec.decode(applied.config.value)
    value = recode(config, old=question.schema.block, new=schema.block)
    return DiffJob(
        subject=replace(applied.subject, version=build.version, build=build.digest),
        stored=stored,
        config=Marked(value=schema.codec.encode(value), sensitive=applied.config.sensitive),
        lifecycle=lifecycle,
        refresh=question.refresh,
    )


def _recorded_answer(question: Question, schema: Schema) -> bytes | None:
    if question.reads:
        return None
    if question.applied.subject.mode != "data":
        return b""
    if question.stored is None:
        return question.applied.config.value if question.applied.config else b""
    return schema.codec.encode(read_object(question.stored, schema).value)
