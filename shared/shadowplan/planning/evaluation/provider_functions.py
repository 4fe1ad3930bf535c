"""Calls such as `provider::aws::arn_parse(…)`."""

from collections.abc import Sequence

from shadowplan.config.model import Module
from shadowplan.language.functions import FunctionError
from shadowplan.lifecycle.functions import FunctionFailed, call_function
from shadowplan.planning.world import World
from shadowplan.values.bridge import from_wire, to_wire
from shadowplan.values.convert import convert
from shadowplan.values.language_value import EPHEMERAL, NO_MARKS, Val, secrets
from shadowplan.values.types import TypeMismatch


def call_provider(world: World, module: Module, written: str, args: Sequence[Val]) -> Val:
    _, local, *alias, name = written.split("::")
    ref = module.function_providers.get((local, "".join(alias)))
    signature = ref and world.schemas(ref.source).function(name)
    if ref is None or signature is None:
        raise FunctionError(f'The provider "{local}" has no function "{name}".')
    marks = NO_MARKS.union(*(one.deep_marks() for one in args))
    try:
        given = []
        for at, parameter in enumerate(signature.parameters_for(len(args))):
            try:
                given.append(to_wire(convert(args[at], parameter.type), parameter.type))
            except TypeMismatch as mismatch:
                raise FunctionFailed(mismatch.reason, at) from None
        provider = world.functions(ref.source, recorded=EPHEMERAL not in marks)
        result = call_function(signature, provider, name, given, secrets(marks))
    except FunctionFailed as failure:
        reason = str(failure).rstrip(".")
        raise FunctionError(f"{reason[:1].upper()}{reason[1:]}.", failure.argument) from None
    return from_wire(signature.returns, result).marked(marks)
