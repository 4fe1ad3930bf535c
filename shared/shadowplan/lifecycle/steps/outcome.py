"""What an apply's answer leaves in the state. Nothing here halts: the answer is never dropped.

| The answer             | Saved                                                    |
|------------------------|----------------------------------------------------------|
| null, to a destroy     | nothing, unless there is an error                        |
| null otherwise         | the previous object                                      |
| an object              | that object, with unknown and write-only values as null  |
| ill-typed              | its readable attributes, over the prior or planned ones  |
"""

from contextlib import suppress
from typing import Any

import msgpack

from shadowplan.errors import raised_at
from shadowplan.lifecycle.checks.compatibility import compatibility_problems
from shadowplan.lifecycle.checks.validity import ValueProblem
from shadowplan.lifecycle.checks.write_only import without_write_only, write_only_problems
from shadowplan.lifecycle.exchange import PROVIDER_BUG, Exchange, Halt, misfit
from shadowplan.lifecycle.jobs import Diagnostic
from shadowplan.lifecycle.objects import Live
from shadowplan.lifecycle.provider import Message
from shadowplan.lifecycle.steps.normalize import unknown_as_null
from shadowplan.values import exact_json
from shadowplan.values.blocks import decode_object, well_formed
from shadowplan.values.codec import Codec
from shadowplan.values.paths import differences
from shadowplan.values.schema import BlockSchema
from shadowplan.values.types import TypeMismatch
from shadowplan.values.wire_value import Typed, WireUnknown, WireValue, is_known

_UNREADABLE = (ValueError, TypeError, RecursionError, TypeMismatch, msgpack.UnpackException)


def take_outcome(exchange: Exchange, response: Message, *, prior: Live, planned: Typed) -> bool:
    """Save the answer as the job's object, and say whether the apply failed."""
    try:
        return _judge_and_save(exchange, response, prior=prior, planned=planned)
    except Exception as error:  # The object exists by now, so it must be saved all the same.
        summary = f"shadowplan could not check the provider's answer: {raised_at(error)}"
        detail = "What can be read of it is saved. This is a bug: please report it."
        exchange.diagnostics.append(Diagnostic(summary=summary, detail=detail, origin="input"))
        _save_unjudged(exchange, response, prior=prior, planned=planned)
        return True


def _save_unjudged(exchange: Exchange, response: Message, *, prior: Live, planned: Typed) -> None:
    block = exchange.block
    if readable := _readable(block, response.get("new_state")):
        value = unknown_as_null((prior.value or planned.value) | readable)
        marks = planned.sensitive | prior.typed.sensitive
        kept = Typed(block.type, without_write_only(block, value), marks)
        exchange.save(Live(kept, response.get("private", b""), prior.identity))


def _judge_and_save(exchange: Exchange, response: Message, *, prior: Live, planned: Typed) -> bool:
    block = exchange.block
    actual, problems = _decode(block, response.get("new_state"), prior.value or planned.value)
    problems += write_only_problems(block, actual)
    if not is_known(actual):
        unknown, actual = actual, unknown_as_null(actual)
        problems += [
            ValueProblem(path, "is still unknown") for path in differences(unknown, actual)
        ]
    exchange.note(actual)
    failed = exchange.absorb(response)
    if not failed and not problems:
        legacy = response.get("legacy_type_system", False)
        problems = _broken_promises(block, planned.value, actual, legacy=legacy)
    summary = "The provider produced an inconsistent result after apply"
    failed |= exchange.report(problems, summary, PROVIDER_BUG)
    if actual is None:
        if not failed:
            exchange.object = None
        return failed
    identity = prior.identity
    try:
        identity = exchange.decode_identity(response.get("new_identity")) or identity
    except Halt:
        failed = True
    # After a failure the object may hold old values as well as new ones.
    marks = planned.sensitive | prior.typed.sensitive if failed else planned.sensitive
    marks -= block.sensitive_paths(planned.value)
    kept = exchange.note(without_write_only(block, actual), marks)
    exchange.save(Live(kept, response.get("private", b""), identity))
    return failed


def _broken_promises(
    block: BlockSchema, planned: WireValue, actual: WireValue, *, legacy: bool
) -> list[ValueProblem]:
    if planned is None:
        return [] if actual is None else [ValueProblem((), "still exists after its destroy")]
    if actual is None:
        return [ValueProblem((), "is absent, though no error was reported")]
    return [] if legacy else compatibility_problems(block, planned=planned, actual=actual)


def _decode(
    block: BlockSchema, data: bytes | str | None, fallback: WireValue
) -> tuple[WireValue, list[ValueProblem]]:
    """Decode an apply's answer. If that fails, save what can be read of it, over `fallback`."""
    try:
        value = decode_object(block, data)
    except TypeMismatch as error:
        return unknown_as_null(fallback) | _readable(block, data), [misfit(error)]
    if isinstance(value, WireUnknown):
        return unknown_as_null(fallback), [ValueProblem((), "is still unknown")]
    return value, []


def _readable(block: BlockSchema, data: Any) -> dict[str, WireValue]:
    """Decode those attributes of an ill-typed answer that do have the right type."""
    members: dict[Any, Any] = {}
    with suppress(*_UNREADABLE):
        if isinstance(data, str):
            members = dict(exact_json.loads(data))
        else:
            members = dict(msgpack.unpackb(data, strict_map_key=False, unicode_errors="replace"))
    readable = {}
    for name, type_ in block.type.attributes.items():
        if name in members:
            with suppress(*_UNREADABLE):
                raw = members[name]
                if isinstance(data, str):
                    member = Codec(type_).decode(exact_json.dumps(raw).decode())
                else:
                    member = Codec(type_).decode(msgpack.packb(raw))
                Codec(type_).to_json(unknown_as_null(member))  # State must be able to hold it.
                readable[name] = member
    broken = {
        name for name, nested in block.blocks.items() if not well_formed(nested, readable.get(name))
    }
    return {name: value for name, value in readable.items() if name not in broken}
