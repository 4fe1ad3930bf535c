"""Keeping the values of ephemeral variables out of all that is stored.

A run's first step splits its variables in two. The ephemeral values go to a place that is deleted
when the run ends. The rest is stored, with a note of which names were withheld.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING

from msgspec.structs import replace

from shadowplan.config.inputs import Given, Sources
from shadowplan.errors import InputError
from shadowplan.language.problems import Problems

if TYPE_CHECKING:
    from shadowplan.config.model import VariableBlock


def ephemeral_names(declared: "Mapping[str, VariableBlock]") -> set[str]:
    return {name for name, variable in declared.items() if variable.ephemeral}


def without_ephemeral(sources: Sources, declared: "Mapping[str, VariableBlock]") -> Sources:
    """Return the inputs as they may be stored."""
    names = ephemeral_names(declared)
    if not names:
        return sources
    stripped = [without_names(value, names) for value in sources.variables]
    return replace(sources, variables=tuple(stripped))


def ephemeral_values(values: Iterable[Given], names: Collection[str]) -> tuple[Given, ...]:
    """Return the values that set these variables, cut down so that they set nothing else."""
    from shadowplan.config.variables import winners, written_in

    if not names:
        return ()
    found = []
    for name, value in winners(values).items():
        if name in names and name not in value.withheld:
            others = written_in(value, Problems()).keys() - {name}
            found.append(replace(without_names(value, others), withheld=()))
    return tuple(found)


def withheld_names(values: Iterable[Given]) -> set[str]:
    """Return the variables whose value was given to an earlier run, and was not kept."""
    from shadowplan.config.variables import winners

    return {name for name, value in winners(values).items() if name in value.withheld}


def from_environment(names: Iterable[str], environment: Mapping[str, str]) -> tuple[Given, ...]:
    """Return the values that `TF_VAR_` variables give for these names."""
    keys = {name: f"TF_VAR_{name}" for name in sorted(names)}
    return tuple(
        Given(key, environment[key], name) for name, key in keys.items() if key in environment
    )


def asked_again(values: Iterable[Given]) -> tuple[Given, ...]:
    """Return the values as if the withheld ones had never been given.

    Such a variable then takes its default or is reported as missing, as in OpenTofu.
    """
    kept = [value for value in values if value.is_file or not value.withheld]
    return tuple(replace(value, withheld=()) for value in kept)


def without_names(value: Given, names: Collection[str]) -> Given:
    """Return a given value or a variable file with these variables taken out."""
    from shadowplan.config.variables import written_in

    if not value.is_file:
        return replace(value, text="", withheld=(value.name,)) if value.name in names else value
    written = written_in(value, Problems())
    taken = {name for name in written if name in names and name not in value.withheld}
    if not taken:
        return value
    remaining = [written[name] for name in written if name not in {*taken, *value.withheld}]
    if written[min(taken)].span.source.native:
        text = "".join(f"{entry.span.text}\n" for entry in remaining) or "# Nothing is kept.\n"
    elif value.origin.lower().endswith(".json"):
        members = [f"{entry.span.text}: {entry.expression.span.text}" for entry in remaining]
        text = "{" + ", ".join(members) + "}"
    else:
        text = _yaml_without(value.text, taken)
    stripped = replace(value, text=text, withheld=())
    if not taken.isdisjoint(written_in(stripped, Problems())):
        raise InputError(
            f"{value.origin}: an ephemeral variable is set through a merge key, so it cannot be "
            "kept out of the journal. Set it at the file's top level."
        )
    return replace(stripped, withheld=tuple(sorted({*taken, *value.withheld})))


def _yaml_without(text: str, names: Collection[str]) -> str:
    """Drop top-level keys. Working on YAML's nodes keeps each other scalar as it was written."""
    import yaml

    document = yaml.compose(text, yaml.SafeLoader)
    if not isinstance(document, yaml.MappingNode):
        return text
    document.value = [pair for pair in document.value if pair[0].value not in names]
    return str(yaml.serialize(document, Dumper=yaml.SafeDumper, allow_unicode=True))


def with_ephemeral_from(
    sources: Sources, given: Iterable[Given], environment: Mapping[str, str]
) -> Sources:
    """Fill in withheld values for a preview: from those it was given, or else from its environment.

    A value that neither has stays unknown.
    """
    names = withheld_names(sources.variables)
    found = ephemeral_values([*from_environment(names, environment), *given], names)
    return replace(sources, variables=(*sources.variables, *found)) if found else sources
