"""Ephemeral resources: opened, renewed and closed, all in one provider process.

Nothing here is a `Stored` struct, and the provider given must not be a recording one: neither the
value nor the private data may reach the journal.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace

from shadowplan.lifecycle.checks.validity import plan_problems
from shadowplan.lifecycle.exchange import PROVIDER_BUG, Dialogue, Halt
from shadowplan.lifecycle.jobs import Diagnostic, Marked
from shadowplan.lifecycle.objects import typed
from shadowplan.lifecycle.provider import (
    CLOSE,
    OPEN,
    RENEW,
    VALIDATE_EPHEMERAL,
    Message,
    ProviderProtocol,
)
from shadowplan.lifecycle.steps.normalize import normalize_blocks
from shadowplan.lifecycle.steps.proposed import proposed_new
from shadowplan.values.schema import Schema
from shadowplan.values.wire_value import UNKNOWN, Typed, is_known


@dataclass(frozen=True, slots=True)
class Ephemeral:
    """An ephemeral resource after its latest step, which `diagnostics` come from.

    It has no `value` if opening it failed.
    """

    type_name: str
    value: Typed | None = field(default=None, repr=False)
    is_open: bool = False
    private: bytes = field(default=b"", repr=False)
    renew_at: float | None = None  # Seconds since the epoch.
    diagnostics: tuple[Diagnostic, ...] = ()


def open_ephemeral(
    schema: Schema, provider: ProviderProtocol, type_name: str, config: Marked
) -> Ephemeral:
    """Open an ephemeral resource.

    If the config holds unknowns, nothing is opened, and the computed attributes are unknown.
    """
    dialogue, found = Dialogue(schema, provider), Ephemeral(type_name)
    block, request = schema.block, {"type_name": type_name, "config": config.value}
    with suppress(Halt):
        given = dialogue.unpack(config)
        dialogue.call(VALIDATE_EPHEMERAL, request)
        if is_known(given.value):
            response = dialogue.call(OPEN, request)
            private = response.get("private", b"")
            found = replace(found, is_open=True, private=private, renew_at=_renewal_time(response))
            value = normalize_blocks(block, dialogue.decode(response, "result"))
            if value is None or not is_known(value):
                dialogue.fail("The provider's answer is null or holds unknown values", PROVIDER_BUG)
            problems = plan_problems(block, prior=None, config=given.value, planned=value)
            dialogue.require(problems, "The provider's answer contradicts the config", PROVIDER_BUG)
        else:
            value = proposed_new(block, prior=UNKNOWN, config=given.value)
        found = replace(found, value=typed(block, value, given.sensitive))
    return replace(found, diagnostics=tuple(dialogue.diagnostics))


def renew_ephemeral(schema: Schema, provider: ProviderProtocol, opened: Ephemeral) -> Ephemeral:
    response, diagnostics = _ask(schema, provider, RENEW, opened)
    private = response.get("private", opened.private)
    return replace(
        opened, private=private, renew_at=_renewal_time(response), diagnostics=diagnostics
    )


def close_ephemeral(schema: Schema, provider: ProviderProtocol, opened: Ephemeral) -> Ephemeral:
    diagnostics = _ask(schema, provider, CLOSE, opened)[1] if opened.is_open else ()
    return Ephemeral(opened.type_name, diagnostics=diagnostics)


def _ask(
    schema: Schema, provider: ProviderProtocol, method: str, opened: Ephemeral
) -> tuple[Message, tuple[Diagnostic, ...]]:
    dialogue = Dialogue(schema, provider)
    if opened.value:
        dialogue.note(opened.value.value, [()])
    response = dialogue.send(method, {"type_name": opened.type_name, "private": opened.private})
    dialogue.absorb(response)
    return response, tuple(dialogue.diagnostics)


def _renewal_time(response: Message) -> float | None:
    moment = response.get("renew_at", {})
    seconds: float = moment.get("seconds", 0) + moment.get("nanos", 0) / 1e9
    return seconds if seconds > 0 else None
