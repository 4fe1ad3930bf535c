"""A plan as it is shown, to people by `plan_text` and to policy tools by `plan_json`."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from shadowplan.addresses import Address, ProviderRef
from shadowplan.lifecycle.jobs import Action, Change, Marked, Stored, StoredObject
from shadowplan.values.language_value import Val
from shadowplan.values.schema import Schema
from shadowplan.values.types import DYNAMIC, Path
from shadowplan.values.wire_value import Typed, bare

if TYPE_CHECKING:
    from shadowplan.config.model import Config


class OutputValue(NamedTuple):
    value: Typed
    sensitive: bool = False


_NO_OUTPUT = OutputValue(Typed(DYNAMIC, None))


@dataclass(frozen=True, slots=True)
class PlannedChange:
    address: Address
    provider: ProviderRef
    schema: Schema
    change: Change
    deposed: str = ""
    previous_address: str = ""
    prior: StoredObject | None = None  # As the plan read it.
    hidden: Callable[[str], str] = str  # Takes the stack's secrets out of a text.

    @property
    def before(self) -> Typed:
        return self._typed(self.change.before)

    @property
    def after(self) -> Typed:
        return self._typed(self.change.after)

    def _typed(self, marked: Marked) -> Typed:
        block = self.schema.block
        value = block.codec.decode(marked.value)
        return Typed(block.type, value, block.sensitive_paths(value).union(marked.sensitive))


CheckStatus = Literal["pass", "fail", "unknown"]
CheckKind = Literal["check", "output_value", "resource", "var"]


class InstanceCheck(Stored, frozen=True, kw_only=True):
    """The outcome of one instance's conditions.

    `problems` are the messages of those that failed.
    """

    module: str = ""
    key: str | int | None = None
    status: CheckStatus
    problems: tuple[str, ...] = ()


class BlockCheck(Stored, frozen=True, kw_only=True):
    """The outcome of the conditions of a check, an output, a resource or a variable in a plan.

    `name` is its address within its module, such as `check.health` or `data.http.site`.
    """

    kind: CheckKind
    module: str = ""
    name: str
    status: CheckStatus
    instances: tuple[InstanceCheck, ...] = ()


class PlanOrigin(NamedTuple):
    """The files and variables that a plan was made from, and when."""

    config: "Config"
    variables: Mapping[str, Val]
    timestamp: str


@dataclass(frozen=True, slots=True)
class PlanView:
    changes: list[PlannedChange]
    drift: list[PlannedChange] = field(default_factory=list)
    outputs_before: dict[str, OutputValue] = field(default_factory=dict)
    outputs_after: dict[str, OutputValue] = field(default_factory=dict)
    # By drifted instance, the attributes that the changes refer to.
    relevant: Mapping[str, Collection[Path]] = field(default_factory=dict)
    not_found: Sequence[str] = ()  # What would be deleted, if it were there.
    refreshed: tuple[int, int] | None = None  # For a refresh: objects read, and of how many.
    trusted: Sequence[int] = ()  # For each instance that was not read: seconds since it last was.
    checks: Sequence[BlockCheck] = ()
    edit: Sequence[str] = ()  # For a saved import or edit of state, what it does.
    is_of_new_stack: bool = False
    origin: Callable[[], PlanOrigin] | None = None  # Only the JSON needs it.
    hidden: Callable[[str], str] = str

    def output_changes(self) -> Iterator[tuple[str, Action, OutputValue, OutputValue]]:
        """Yield each output's name, action, before and after. A null output is the same as none."""
        for name in sorted(self.outputs_before.keys() | self.outputs_after.keys()):
            before = self.outputs_before.get(name, _NO_OUTPUT)
            after = self.outputs_after.get(name, _NO_OUTPUT)
            yield name, _output_action(before, after), before, after


def _output_action(before: OutputValue, after: OutputValue) -> Action:
    old, new = bare(before.value.value), bare(after.value.value)
    if old is None:
        return "no-op" if new is None else "create"
    if after is _NO_OUTPUT:
        return "delete"
    same = (before.value.type, old, before.sensitive) == (after.value.type, new, after.sensitive)
    return "no-op" if same else "update"
