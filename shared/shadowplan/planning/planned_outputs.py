"""Outputs as a saved plan holds them. Showing a plan needs this, and none of the planner."""

from shadowplan.formats.plan_view import OutputValue
from shadowplan.formats.state_file import output_from_state
from shadowplan.planning.model import PlannedOutput
from shadowplan.values import exact_json
from shadowplan.values.codec import Codec
from shadowplan.values.types import DYNAMIC
from shadowplan.values.wire_value import Dynamic, Typed

_DYNAMIC = Codec(DYNAMIC)


def unchanged_outputs(stored: bytes) -> dict[str, PlannedOutput]:
    """Return stored outputs as a plan has those that it leaves behind."""
    outputs = exact_json.loads(stored)
    return {name: planned_output(output_from_state(output)) for name, output in outputs.items()}


def planned_output(output: OutputValue) -> PlannedOutput:
    typed = output.value
    value = typed.value if typed.type == DYNAMIC else Dynamic(typed.type, typed.value)
    return PlannedOutput(value=_DYNAMIC.encode(value), sensitive=output.sensitive)


def output_of(planned: PlannedOutput) -> OutputValue:
    value = _DYNAMIC.decode(planned.value)
    typed = Typed(value.type, value.value) if isinstance(value, Dynamic) else Typed(DYNAMIC, value)
    return OutputValue(typed, planned.sensitive)
