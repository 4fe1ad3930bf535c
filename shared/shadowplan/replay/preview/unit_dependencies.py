"""Following a change into a Terragrunt unit, which gets other units' outputs as its variables.

An input that is just an output takes that output's value. One that is computed from a changed
output becomes unknown, since only Terragrunt could compute it.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from shadowplan.config.inputs import Given, Sources
from shadowplan.config.model import Config
from shadowplan.config.unit_inputs import secret_placeholder
from shadowplan.config.variables import fit
from shadowplan.journal.links import Graph
from shadowplan.planning.links import UNIT, Read
from shadowplan.planning.planned_outputs import output_of
from shadowplan.replay.preview.model import ChangedOutput, FirstCause, StackChange
from shadowplan.replay.preview.versions import NotPlannableError
from shadowplan.values import exact_json
from shadowplan.values.bridge import from_typed
from shadowplan.values.language_value import DYNAMIC_VAL, Val
from shadowplan.values.types import TypeMismatch
from shadowplan.values.wire_value import Typed, is_known, plain

NOT_FOLLOWED = "it uses an output that changes, in a way that only Terragrunt can follow"
SECRET_OF_A_NEW_DEPENDENCY = "its inputs use a secret output that production has not read"

_PLACEHOLDER_START = secret_placeholder("", "")[:-16]


@dataclass(slots=True)
class UnitInputs:
    """A unit's variables under the changes to its dependencies."""

    sources: Sources
    unknown: dict[str, Typed | None] = field(default_factory=dict)  # With what is known of each.
    first_causes: dict[str, FirstCause] = field(default_factory=dict)  # By variable.
    stacks_read: set[str] = field(default_factory=set)
    secrets: set[str] = field(default_factory=set)

    def with_unknowns(self, variables: Mapping[str, Val], config: Config) -> dict[str, Val]:
        """Return the root module's variables, with those that are not known yet made so."""
        changed = dict(variables)
        for name in self.unknown.keys() & variables.keys():
            known = self.unknown[name]
            variable = config.root.variables[name]
            changed[name] = fit(variable, DYNAMIC_VAL)
            if known:
                with suppress(TypeMismatch):
                    changed[name] = fit(variable, from_typed(known))
        return changed


def follow_dependencies(
    graph: Graph | None, stack: str, sources: Sources, upstream: Mapping[str, StackChange]
) -> UnitInputs:
    """Return a unit's variables with the outputs of its dependencies filled in."""
    found = UnitInputs(sources)
    has_reads = any(value.reads or _PLACEHOLDER_START in value.text for value in sources.variables)
    if graph is None or not (upstream or has_reads):
        return found
    dependencies = {}  # By the unit's folder: its stack, and production's read of it.
    for source, reads in graph.sources_of(stack).items():
        for read in reads:
            if read.place.startswith(UNIT):
                dependencies[read.place.removeprefix(UNIT)] = source, read
    values = list(sources.variables)
    for unit, (source, read) in dependencies.items():
        files = graph.files_of(source)
        if files and read.proven:
            values = [_with_secrets(value, unit, files.outputs, found) for value in values]
        if change := upstream.get(source):
            found.secrets.update(change.secrets)
            values = _with_change(values, unit, read, change, found)
    for value in values:
        if _PLACEHOLDER_START in value.text:
            raise NotPlannableError(SECRET_OF_A_NEW_DEPENDENCY, f"That is so for var.{value.name}.")
        for unit, _ in value.reads:
            source = graph.stack_at(UNIT + unit, sources.repository)
            found.stacks_read.add(source)
            if unit not in dependencies and source in upstream:
                raise NotPlannableError(NOT_FOLLOWED, f"Its dependency on {unit} is new.")
    found.sources = replace(sources, variables=tuple(values))
    return found


def _with_secrets(value: Given, unit: str, stored: bytes, found: UnitInputs) -> Given:
    """Put the real outputs where the rendering had placeholders for them."""
    if _PLACEHOLDER_START not in value.text:
        return value
    for name, output in exact_json.loads(stored).items():
        placeholder, secret = secret_placeholder(unit, name), output["value"]
        if value.text == placeholder:
            value = _set_to(value, secret)
        elif placeholder in value.text and isinstance(secret, str):
            is_json = value.text.startswith(("{", "["))
            text = exact_json.dumps(secret).decode()[1:-1] if is_json else secret
            value = replace(value, text=value.text.replace(placeholder, text))
        else:
            continue
        found.secrets.update([secret] if isinstance(secret, str) else [])
    return value


def _with_change(
    values: list[Given], unit: str, read: Read, change: StackChange, found: UnitInputs
) -> list[Given]:
    for name, changed in change.outputs.items():
        users = [value for value in values if {(unit, name), (unit, "")} & set(value.reads)]
        if not users and not read.is_using(name):
            continue
        is_followed = bool(users) and read.uses is not None and read.proven
        if not is_followed or changed.planned is None or changed.first_cause is None:
            raise NotPlannableError(NOT_FOLLOWED, f"That is the output {name} of {unit}.")
        values = [_changed(value, changed, found) if value in users else value for value in values]
    return values


def _changed(value: Given, changed: ChangedOutput, found: UnitInputs) -> Given:
    assert changed.planned and changed.first_cause
    found.first_causes[value.name] = changed.first_cause
    output = output_of(changed.planned).value
    if value.is_copy and is_known(output.value):
        return _set_to(value, plain(output.value))
    found.unknown[value.name] = output if value.is_copy else None
    return value


def _set_to(value: Given, data: object) -> Given:
    return replace(value, text=exact_json.dumps(data).decode(), json=True)
