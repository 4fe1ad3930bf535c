"""The real half of the provider pair: it passes calls on and writes them down."""

import time
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from shadowplan.journal.store import Journal
from shadowplan.lifecycle.jobs import Diagnostic
from shadowplan.lifecycle.provider import CallFailed, Message, ProviderProtocol
from shadowplan.records.events import Call, ProviderSetup
from shadowplan.secrets.digests import credential_paths, digested
from shadowplan.secrets.known import Secrets
from shadowplan.values.schema import Schema
from shadowplan.values.wire_value import Typed


class RecordingProvider:
    """Passes calls on to a provider, and keeps a record of each.

    `secrets` gives the strings to scrub from the provider's text, before the engine sees it, so
    that a replay gets the same answer. `others` gives more to scrub from the process's output,
    which other jobs share. `known` are the secrets of the whole stack.
    """

    def __init__(
        self,
        provider: ProviderProtocol,
        secrets: Callable[[], Iterable[str]],
        others: Callable[[], Iterable[str]] = tuple,
        known: Secrets | None = None,
    ) -> None:
        self._known = Secrets() if known is None else known
        self.calls: list[Call] = []
        self._provider = provider
        self._secrets = secrets
        self._others = others

    def call(self, method: str, request: Message) -> Message:
        started = time.perf_counter()
        try:
            response = self._provider.call(method, dict(request))
        except CallFailed as failure:
            failure.output = self._scrubbed(failure.output, self._secrets, self._others)
            call = Call(method=method, request=request, failure=str(failure), sent=failure.sent)
            self.calls.append(replace(call, output=failure.output))
            raise
        if "diagnostics" in response:
            said = [self._scrubbed_diagnostic(diagnostic) for diagnostic in response["diagnostics"]]
            response = response | {"diagnostics": said}
        if "output" in response:
            response = response | {"output": self._scrubbed(response["output"])}
        micros = int((time.perf_counter() - started) * 1e6)
        self.calls.append(Call(method=method, request=request, response=response, micros=micros))
        return response

    def _scrubbed_diagnostic(self, diagnostic: Message) -> Message:
        texts = (name for name in ("summary", "detail") if name in diagnostic)
        return diagnostic | {
            name: self._scrubbed(diagnostic[name], self._secrets) for name in texts
        }

    def _scrubbed(self, text: str, *sources: Callable[[], Iterable[str]]) -> str:
        """Return the text without secrets. It never raises, since an answer waits."""
        return self._known.hidden(text, (secret for source in sources for secret in source()))


def record_provider_setup(
    journal: Journal,
    build: tuple[str, str, str],
    schema: Schema,
    config: Typed,
    calls: Iterable[Call] = (),
    diagnostics: tuple[Diagnostic, ...] = (),
) -> str:
    """Store how a build (source, version, digest) was configured, less its credentials."""
    paths = credential_paths(schema.block, config)
    redacted = schema.codec.encode(digested(config.value, paths, journal.keyring))
    # Protocol 5 echoes the config in its answer, so only the diagnostics are kept.
    kept = tuple(
        Call(
            method=call.method,
            request=call.request | {"config": redacted},
            response={
                name: field
                for name, field in (call.response or {}).items()
                if name == "diagnostics"
            },
        )
        for call in calls
    )
    source, version, digest = build
    return journal.put_provider_setup(
        ProviderSetup(
            source=source,
            version=version,
            build=digest,
            schema=journal.put_schema(schema),
            config=redacted,
            redacted=tuple(paths),
            calls=kept,
            diagnostics=diagnostics,
        )
    )
