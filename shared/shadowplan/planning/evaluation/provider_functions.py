"""Calling a provider's function, such as `provider::aws::arn_parse(…)`.

A function that is in the provider's schema is called on a process with no configuration. For any
other, the provider is configured and then asked which functions it has.
"""

from collections.abc import Callable, Sequence

from shadowplan.addresses import ProviderRef
from shadowplan.config.model import Module, provider_function
from shadowplan.language.functions import FunctionError
from shadowplan.language.functions.host import Unanswered
from shadowplan.lifecycle.functions import FunctionFailed, Signature, call_function
from shadowplan.lifecycle.provider import GET_FUNCTIONS, ProviderProtocol
from shadowplan.planning.model import Stage
from shadowplan.planning.world import Setup, World
from shadowplan.providers.schemas import decode_function
from shadowplan.values.bridge import from_wire, to_wire
from shadowplan.values.convert import convert
from shadowplan.values.language_value import EPHEMERAL, NO_MARKS, Val, secrets
from shadowplan.values.types import TypeMismatch
from shadowplan.values.wire_value import WireValue


def call_provider(
    world: World,
    stage: Stage,
    setup_of: Callable[[ProviderRef], Setup],
    module: Module,
    written: str,
    args: Sequence[Val],
) -> Val:
    """Return the result, which has the marks of all the arguments, or raise `FunctionError`."""
    function = provider_function(written)
    ref = module.function_providers.get(function[:2]) if function else None
    if function is None or ref is None:
        raise FunctionError("The module requires no provider with this function.")
    marks = NO_MARKS.union(*(argument.deep_marks() for argument in args))
    recorded = EPHEMERAL not in marks
    if signature := world.schemas(ref.source).function(function.name):
        provider = world.functions(ref.source, recorded=recorded)
    elif stage == "unplanned":
        raise Unanswered
    else:
        setup = setup_of(ref)
        signature = _offered(world.configured_functions(setup, stage, recorded=True), function.name)
        provider = world.configured_functions(setup, stage, recorded=recorded)
    if signature is None:
        raise FunctionError(
            f'The provider "{function.provider}" has no function "{function.name}".'
        )
    try:
        given = _converted(args, signature)
        result = call_function(signature, provider, function.name, given, secrets(marks))
    except FunctionFailed as failure:
        reason = str(failure).rstrip(".")
        raise FunctionError(f"{reason[:1].upper()}{reason[1:]}.", failure.argument) from None
    return from_wire(signature.returns, result).marked(marks)


def _offered(provider: ProviderProtocol, name: str) -> Signature | None:
    """Ask a configured provider for the signature of a function."""
    encoded = provider.call(GET_FUNCTIONS, {}).get("functions", {}).get(name)
    return None if encoded is None else decode_function(encoded)


def _converted(args: Sequence[Val], signature: Signature) -> list[WireValue]:
    converted = []
    for position, parameter in enumerate(signature.parameters_for(len(args))):
        try:
            converted.append(to_wire(convert(args[position], parameter.type), parameter.type))
        except TypeMismatch as mismatch:
            raise FunctionFailed(mismatch.reason, position) from None
    return converted
