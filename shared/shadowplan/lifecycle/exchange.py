"""One job's calls to its provider, and what has come of them so far."""

from collections.abc import Iterable
from typing import Literal, NoReturn

from shadowplan.lifecycle.checks.validity import ValueProblem
from shadowplan.lifecycle.extensions.rules import Rules
from shadowplan.lifecycle.jobs import Change, Diagnostic, Job, Marked, Result, StoredObject
from shadowplan.lifecycle.objects import Live, store, typed
from shadowplan.lifecycle.provider import (
    APPLY,
    CONFIGURE,
    IMPORT,
    OPEN,
    PLAN,
    READ,
    READ_DATA,
    VALIDATE,
    Message,
    ProviderProtocol,
)
from shadowplan.lifecycle.sensitivity import hide, public_path, scrub
from shadowplan.values.blocks import decode_object
from shadowplan.values.codec import NULL
from shadowplan.values.paths import format_path, path_order
from shadowplan.values.schema import Schema
from shadowplan.values.types import Path, TypeMismatch
from shadowplan.values.wire_value import Typed, WireUnknown, WireValue

DiagnosticOrigin = Literal["provider", "input", "veto"]

PROVIDER_BUG = "This is a bug in the provider; report it to its authors."
_TAKE_CAPABILITIES = frozenset({CONFIGURE, VALIDATE, READ, READ_DATA, PLAN, IMPORT, OPEN})
_TAKE_META = frozenset({READ, READ_DATA, PLAN, APPLY})


class Halt(Exception):
    """Raised to end a job whose diagnostics already give the reason."""


class Dialogue:
    """A series of calls to a provider, and their diagnostics.

    Every secret seen on the way is scrubbed from the text that the provider or a user's code wrote.
    """

    def __init__(self, schema: Schema, provider: ProviderProtocol) -> None:
        self.schema = schema
        self.block = schema.block
        self.provider = provider
        self.provider_meta = NULL
        self.diagnostics: list[Diagnostic] = []
        self.seen: list[Typed] = []
        self.secrets: list[str] = []  # Those of values that have another schema.
        # Most answers echo what was sent, and most values are sent more than once.
        self._encoded: dict[bytes, WireValue] = {}

    def send(self, method: str, request: Message) -> Message:
        """Make a call, adding the fields that every such call has. Its answer is not looked at."""
        request = {field: value for field, value in request.items() if value}
        if method in _TAKE_CAPABILITIES:
            request["client_capabilities"] = {"write_only_attributes_allowed": True}
        if self.schema.provider_meta and method in _TAKE_META:
            request["provider_meta"] = self.provider_meta
        return self.provider.call(method, request)

    def call(
        self,
        method: str,
        request: Message,
        origin: DiagnosticOrigin = "provider",
        *,
        warn: bool = True,
    ) -> Message:
        """Make a call and keep its diagnostics. Raise `Halt` if one is an error."""
        response = self.send(method, request)
        if self.absorb(response, origin, warn=warn):
            raise Halt
        if "deferred" in response:
            self.fail("The provider put off its answer, which it was not allowed to", PROVIDER_BUG)
        return response

    def absorb(
        self,
        response: Message,
        origin: DiagnosticOrigin = "provider",
        *,
        warn: bool = True,
        code: Literal["", "provisioner"] = "",
    ) -> bool:
        """Take over a response's diagnostics, and say whether any is an error."""
        failed = False
        for diagnostic in response.get("diagnostics", ()):
            warning = diagnostic.get("severity") == "warning"
            failed = failed or not warning
            found = Diagnostic(
                severity="warning" if warning else "error",
                summary=self.scrub(diagnostic.get("summary", "")),
                detail=self.scrub(diagnostic.get("detail", "")),
                path=public_path(tuple(diagnostic.get("path", ())), self.seen),
                origin=origin,
                code=code,
            )
            if (warn or not warning) and found not in self.diagnostics:
                self.diagnostics.append(found)
        return failed

    def scrub(self, message: str) -> str:
        return scrub(hide(message, self.secrets), self.block, self.seen)

    def fail(
        self, summary: str, detail: str = "", origin: DiagnosticOrigin = "provider", path: Path = ()
    ) -> NoReturn:
        """Add an error and end the job."""
        self.diagnostics.append(
            Diagnostic(summary=summary, detail=detail, origin=origin, path=path)
        )
        raise Halt

    def report(
        self,
        problems: Iterable[ValueProblem],
        summary: str,
        advice: str,
        origin: DiagnosticOrigin = "provider",
    ) -> bool:
        """Add an error for each problem, and say whether there was any."""
        before = len(self.diagnostics)
        for problem in problems:
            path = public_path(problem.path, self.seen)
            place = format_path(path, self.block.type) or "The object"
            detail = f"{place} {problem.reason}. {advice}"
            self.diagnostics.append(
                Diagnostic(summary=summary, detail=detail, path=path, origin=origin)
            )
        return len(self.diagnostics) > before

    def require(
        self,
        problems: Iterable[ValueProblem],
        summary: str,
        advice: str,
        origin: DiagnosticOrigin = "provider",
    ) -> None:
        """Add an error for each problem, and end the job if there is any."""
        if self.report(problems, summary, advice, origin):
            raise Halt

    def note(self, value: WireValue, sensitive: Iterable[Path] = ()) -> Typed:
        """Attach sensitivity to a value, and remember it for scrubbing."""
        self.seen.append(typed(self.block, value, sensitive))
        return self.seen[-1]

    def encode(self, value: WireValue) -> bytes:
        for data, known in self._encoded.items():
            if known is value:
                return data
        data = self.block.codec.encode(value)
        self._encoded[data] = value
        return data

    def pack(self, value: Typed) -> Marked:
        """Encode a value with its sensitive paths, as a job or a change holds it."""
        paths = tuple(sorted(value.sensitive, key=path_order))
        return Marked(value=self.encode(value.value), sensitive=paths)

    def unpack(self, given: Marked, what: str = "config") -> Typed:
        """Decode a value that a job holds, or end the job if it does not fit the schema."""
        try:
            if given.value not in self._encoded:
                self._encoded[given.value] = self.block.codec.decode(given.value)
            return self.note(self._encoded[given.value], given.sensitive)
        except TypeMismatch as error:
            self.seen.append(Typed(self.block.type, None, frozenset(given.sensitive)))
            summary = f"The {what} does not fit the provider's schema"
            self.report([misfit(error)], summary, "Plan again with this provider.", "input")
            raise Halt from None

    def decode(self, response: Message, field: str) -> WireValue:
        """Decode the object in a response's field, which may be null.

        An invalid one ends the job.
        """
        if response.get(field) in self._encoded:
            return self._encoded[response[field]]
        summary = f"The provider returned an invalid {field.replace('_', ' ')}"
        try:
            value = decode_object(self.block, response.get(field))
        except TypeMismatch as error:
            self.report([misfit(error)], summary, PROVIDER_BUG)
            raise Halt from None
        if isinstance(value, WireUnknown):
            self.fail(summary, f"The whole object is unknown. {PROVIDER_BUG}")
        return value

    def decode_identity(self, data: bytes | str | None) -> WireValue:
        if self.schema.identity is None:
            return None
        try:
            return self.schema.identity.codec.decode(data)
        except TypeMismatch as error:
            self.fail("The provider returned an invalid identity", f"{error}. {PROVIDER_BUG}")

    def encode_identity(self, identity: WireValue) -> bytes:
        if self.schema.identity is None or identity is None:
            return b""
        return self.schema.identity.codec.encode(identity)


class Exchange(Dialogue):
    """The dialogue of one job, with its result so far.

    `object` is kept true at every step, so a job that halts still reports what exists.
    """

    def __init__(self, job: Job, schema: Schema, provider: ProviderProtocol, rules: Rules) -> None:
        super().__init__(schema, provider)
        self.subject = job.subject
        self.provider_meta = job.provider_meta or NULL
        self.rules = rules
        self.object: StoredObject | None = job.stored
        self.change: Change | None = None
        self.drift: Change | None = None
        self.output = ""

    def ask(self, method: str, *, warn: bool = True, **fields: object) -> Message:
        """Make a call about the job's resource type."""
        return self.call(method, {"type_name": self.subject.type, **fields}, warn=warn)

    def absent(self, private: bytes = b"") -> Live:
        return Live(Typed(self.block.type, None), private)

    def save(self, live: Live) -> None:
        """Note how the job's object now stands."""
        if live.value is None:
            self.object = None
        else:
            self.object = store(live, self.schema, self.subject.build, self.object)

    def result(self) -> Result:
        return Result(
            object=self.object,
            change=self.change,
            drift=self.drift,
            diagnostics=tuple(self.diagnostics),
            output=self.output,
        )


def misfit(error: TypeMismatch) -> ValueProblem:
    return ValueProblem(error.path, f"has the wrong type: {error.reason}")
