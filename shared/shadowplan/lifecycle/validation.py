"""Asking a provider about one block alone. It need not be configured, nor the values known."""

from contextlib import suppress
from typing import Literal

from shadowplan.lifecycle.exchange import Dialogue, Halt
from shadowplan.lifecycle.jobs import Diagnostic, Marked
from shadowplan.lifecycle.provider import (
    VALIDATE,
    VALIDATE_DATA,
    VALIDATE_EPHEMERAL,
    VALIDATE_PROVIDER,
    ProviderProtocol,
)
from shadowplan.values.schema import Schema

Kind = Literal["managed", "data", "ephemeral", "provider"]

_METHODS = {
    "managed": VALIDATE,
    "data": VALIDATE_DATA,
    "ephemeral": VALIDATE_EPHEMERAL,
    "provider": VALIDATE_PROVIDER,
}


def validate(
    schema: Schema, provider: ProviderProtocol, kind: Kind, type_name: str, config: Marked
) -> tuple[Diagnostic, ...]:
    """Return a provider's diagnostics for one block. Its own block has the empty type name."""
    dialogue = Dialogue(schema, provider)
    with suppress(Halt):
        dialogue.unpack(config)
        dialogue.call(_METHODS[kind], {"type_name": type_name, "config": config.value})
    return tuple(dialogue.diagnostics)
