"""Asking one build of a provider what it would do to one instance.

The request is an ordinary diff job, run by the ordinary engine. The engine is handed a provider
that passes on only the calls that change nothing.
"""

import hashlib
import pathlib
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from msgspec.structs import replace

from shadowplan.errors import InternalError, ProviderError
from shadowplan.lifecycle import provider as methods
from shadowplan.lifecycle.engine import configure, run_job
from shadowplan.lifecycle.extensions.rules import Rules
from shadowplan.lifecycle.jobs import Diagnostic, DiffJob, Result
from shadowplan.lifecycle.provider import CallFailed, Message, ProviderProtocol
from shadowplan.providers.catalog import Build
from shadowplan.providers.credential_files import Named, texts_in
from shadowplan.providers.grants import Grant
from shadowplan.providers.pool import ProviderPool
from shadowplan.recent import Recent
from shadowplan.secrets.digests import credential_paths, texts_at
from shadowplan.secrets.known import Secrets
from shadowplan.values.schema import Schema
from shadowplan.values.types import Path
from shadowplan.values.wire_value import Typed

_HARMLESS = frozenset(
    {
        methods.VALIDATE_PROVIDER,
        methods.CONFIGURE,
        methods.VALIDATE,
        methods.VALIDATE_DATA,
        methods.UPGRADE,
        methods.UPGRADE_IDENTITY,
        methods.READ,
        methods.PLAN,
        methods.IMPORT,
        methods.MOVE,
        methods.GET_FUNCTIONS,
        methods.CALL_FUNCTION,
    }
)


class ConfiguredBuild(NamedTuple):
    """All that decides which process serves a request."""

    build: Build
    settings: bytes
    grant: Grant
    folder: pathlib.Path | None = None


class PlanRequest(NamedTuple):
    """A data source may run a program, so it is read only if it has no `data_answer` to give."""

    provider: ConfiguredBuild
    job: DiffJob
    schema: Schema
    data_answer: bytes | None = b""
    # Arguments of a data source that name files, with the paths to give its provider instead.
    scratch_paths: Mapping[str, str] = {}


class ProviderAnswer(NamedTuple):
    result: Result
    method: str = ""  # The last call made.
    first_plan: bytes | str | None = None  # A replacement's change has only the second.
    crashed: bool = False
    refused: bool = False  # The provider did not accept its settings.


class ReadOnlyProvider:
    """Passes on the calls that change nothing, and answers a data source with `data_answer`."""

    def __init__(self, provider: ProviderProtocol, data_answer: bytes | None = b"") -> None:
        self.last_method = ""
        self.first_plan: bytes | str | None = None
        self._provider = provider
        self._data_answer = data_answer

    def call(self, method: str, request: Message) -> Message:
        self.last_method = method
        if method == methods.READ_DATA and self._data_answer is not None:
            return {"state": self._data_answer}
        if method not in _HARMLESS and method != methods.READ_DATA:
            raise InternalError(f"A shadow may not call {method}. This is a bug in shadowplan.")
        response = self._provider.call(method, request)
        if method == methods.PLAN and self.first_plan is None:
            self.first_plan = response.get("planned_state")
        return response


class _InScratchFolder:
    """Reads a data source with other paths, and puts its own back into the answer."""

    def __init__(
        self, provider: ProviderProtocol, schema: Schema, paths: Mapping[str, str]
    ) -> None:
        self._provider = provider
        self._codec = schema.codec
        self._paths = dict(paths)

    def call(self, method: str, request: Message) -> Message:
        if method != methods.READ_DATA or not self._paths:
            return self._provider.call(method, request)
        codec = self._codec
        config = codec.decode(request["config"])
        moved = request | {"config": codec.encode(config | self._paths)}
        response = self._provider.call(method, moved)
        answer = codec.decode(response["state"]) if response.get("state") else None
        if answer is None:
            return response
        own_paths = {name: config[name] for name in self._paths}
        return response | {"state": codec.encode(answer | own_paths)}


class _SettingsRefusedError(ProviderError):
    def __init__(self, diagnostics: tuple[Diagnostic, ...]) -> None:
        super().__init__("The provider refused its settings.")
        self.diagnostics = diagnostics


class ProviderClient:
    """Runs plan requests on warm providers. It hides `secrets` and credentials in their errors."""

    def __init__(self, pool: ProviderPool, rules: Rules, secrets: set[str]) -> None:
        self._secrets = secrets
        self._pool = pool
        # A denial would turn a replacement, which is the news, into an error.
        policies = tuple(replace(policy, deny=()) for policy in rules.policies if policy.replace_on)
        self._rules = Rules(rules.customizers, policies)
        self._alone = threading.Lock()
        self._refusals: dict[ConfiguredBuild, ProviderAnswer] = {}
        self._texts_of_settings: Recent[list[Named]] = Recent(64)

    def forget_refusals(self) -> None:
        """Try settings again that were refused twice. Until now, no other instance tried them."""
        self._refusals = {}

    def plan(self, request: PlanRequest) -> ProviderAnswer:
        """Return the provider's answer. A failure may be a passing one, so it is tried twice.

        A crash or a refusal fails every request in its process, so then the last try runs alone.
        """
        answer = self._plan(request, alone=False)
        if answer.result.errors and not (answer.crashed or answer.refused):
            answer = self._plan(request, alone=False)
        if answer.crashed or answer.refused:
            answer = self._plan(request, alone=True)
        if answer.result.errors:
            return self._without_credentials(answer, request)
        return answer

    def call_function(self, configured: ConfiguredBuild, method: str, request: Message) -> Message:
        """List or call the functions that a provider offers once it is configured."""
        with self._lease(configured, alone=False) as process:
            return ReadOnlyProvider(process).call(method, request)

    def _plan(self, request: PlanRequest, *, alone: bool) -> ProviderAnswer:
        if refusal := self._refusals.get(request.provider):
            return refusal
        # As with a denial, prevent_destroy would turn a replacement into an error.
        job = replace(request.job, lifecycle=replace(request.job.lifecycle, prevent_destroy=False))
        try:
            with self._lease(request.provider, alone=alone) as process:
                in_scratch = _InScratchFolder(process, request.schema, request.scratch_paths)
                provider = ReadOnlyProvider(in_scratch, request.data_answer)
                result = run_job(job, request.schema, provider, self._rules)
                return ProviderAnswer(result, provider.last_method, provider.first_plan)
        except _SettingsRefusedError as error:
            result = Result(diagnostics=error.diagnostics)
            refusal = ProviderAnswer(result, methods.CONFIGURE, refused=True)
            if alone:
                self._refusals[request.provider] = refusal
            return refusal
        except CallFailed as error:
            summary = f"{request.provider.build} crashed or did not answer"
            return failure(summary, str(error))._replace(crashed=True)

    @contextmanager
    def _lease(self, configured: ConfiguredBuild, *, alone: bool) -> Iterator[ProviderProtocol]:
        build, settings, grant, folder = configured
        schema = self._pool.schemas(build, grant).provider

        def set_up(provider: ProviderProtocol) -> None:
            diagnostics = configure(schema, settings, ReadOnlyProvider(provider))
            if Result(diagnostics=diagnostics).errors:
                raise _SettingsRefusedError(tuple(replace(each, path=()) for each in diagnostics))

        key = hashlib.sha256(settings).hexdigest()[:24]
        texts = self._texts_of_settings.get(
            (build, key), lambda: list(texts_in(schema.codec.decode(settings)))
        )
        if alone:
            key += " alone"
        with (
            self._alone if alone else nullcontext(),
            self._pool.lease(build, key, set_up, folder, settings=texts, grant=grant) as lease,
        ):
            yield lease[0]

    def _without_credentials(self, answer: ProviderAnswer, request: PlanRequest) -> ProviderAnswer:
        build, encoded, grant, _ = request.provider
        block = self._pool.schemas(build, grant).provider.block
        settings = Typed(block.type, block.codec.decode(encoded))
        credentials = (
            self._secrets
            | grant.secrets
            | texts_at(settings.value, credential_paths(block, settings))
        )
        hide = Secrets().hidden
        errors = tuple(
            replace(
                error,
                summary=hide(error.summary, credentials),
                detail=hide(error.detail, credentials),
            )
            for error in answer.result.errors
        )
        return answer._replace(result=replace(answer.result, diagnostics=errors))


def failure(summary: str, detail: str = "", path: Path = ()) -> ProviderAnswer:
    """Return an answer that holds an error of our own."""
    diagnostic = Diagnostic(summary=summary, detail=detail, path=path, origin="input")
    return ProviderAnswer(Result(diagnostics=(diagnostic,)))
