"""Write-only attributes go to the provider in config, and never come back or get stored."""

from shadowplan.lifecycle.checks.validity import ValueProblem
from shadowplan.values.blocks import null_attributes
from shadowplan.values.paths import differences
from shadowplan.values.schema import BlockSchema
from shadowplan.values.wire_value import WireValue


def without_write_only(block: BlockSchema, value: WireValue) -> WireValue:
    if not block.has_write_only:
        return value
    return null_attributes(block, value, lambda attribute: attribute.write_only)


def write_only_problems(block: BlockSchema, value: WireValue) -> list[ValueProblem]:
    if not block.has_write_only:
        return []
    returned = differences(value, without_write_only(block, value))
    return [ValueProblem(path, "is write-only, but was returned") for path in returned]
