"""A provider's own functions, such as `provider::aws::arn_parse`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from shadowplan.errors import InputError
from shadowplan.lifecycle.exchange import PROVIDER_BUG
from shadowplan.lifecycle.provider import CALL_FUNCTION, ProviderProtocol
from shadowplan.lifecycle.sensitivity import hide
from shadowplan.values.codec import Codec
from shadowplan.values.types import Type, TypeMismatch
from shadowplan.values.wire_value import UNKNOWN, WireValue, bare, is_known


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str
    type: Type
    allows_null: bool = False
    allows_unknown: bool = False


@dataclass(frozen=True, slots=True)
class Signature:
    parameters: tuple[Parameter, ...]
    returns: Type
    variadic: Parameter | None = None

    def parameters_for(self, count: int) -> list[Parameter]:
        """Return the parameter of each argument, or raise if their number is wrong."""
        extra = count - len(self.parameters)
        if extra == 0:
            return list(self.parameters)
        if extra < 0 or self.variadic is None:
            wanted = f"{'at least ' if self.variadic else ''}{len(self.parameters)}"
            raise FunctionFailed(f"it takes {wanted} argument(s), but has {count}")
        return [*self.parameters, *[self.variadic] * extra]


class FunctionFailed(InputError):
    """A call failed. `argument` is the index of the argument at fault, if one is."""

    def __init__(self, message: str, argument: int | None = None) -> None:
        super().__init__(message)
        self.argument = argument


def call_function(
    signature: Signature,
    provider: ProviderProtocol,
    name: str,
    arguments: Sequence[WireValue],
    secrets: Iterable[str] = (),
) -> WireValue:
    """Call a provider's function with arguments that already have their parameters' types.

    `secrets` are scrubbed from the provider's error.
    """
    pairs = list(zip(signature.parameters_for(len(arguments)), arguments, strict=True))
    for index, (parameter, value) in enumerate(pairs):
        if bare(value) is None and not parameter.allows_null:
            raise FunctionFailed(f'"{parameter.name}" must not be null', index)
    if not all(parameter.allows_unknown or is_known(value) for parameter, value in pairs):
        return UNKNOWN
    encoded = [Codec(parameter.type).encode(value) for parameter, value in pairs]
    request = {"name": name} | ({"arguments": encoded} if encoded else {})
    response = provider.call(CALL_FUNCTION, request)
    if (error := response.get("error")) is not None:
        index = error.get("function_argument")
        text = hide(error.get("text", "the provider gave no reason"), secrets)
        raise FunctionFailed(text, index if index in range(len(pairs)) else None)
    try:
        if "result" not in response:
            raise TypeMismatch("there is none")
        return Codec(signature.returns).decode(response["result"])
    except TypeMismatch as mismatch:
        raise FunctionFailed(f"its result is invalid: {mismatch}. {PROVIDER_BUG}") from None
