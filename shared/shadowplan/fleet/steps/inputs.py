"""Settling which files and variables a run has.

A caller only says what it wants. What the stack has stored is read and merged here, by the run that
holds the stack's lock, so that no change that was queued earlier can be undone.
"""

from collections.abc import Mapping, Sequence

from shadowplan.config.ephemeral_variables import (
    asked_again,
    ephemeral_names,
    ephemeral_values,
    from_environment,
    withheld_names,
)
from shadowplan.config.inputs import Given, Sources, unpack_sources
from shadowplan.config.merging import (
    VariablesInDoubtError,
    with_options,
    with_template,
)
from shadowplan.config.model import Config, Node
from shadowplan.config.safeguards import SafeguardError
from shadowplan.config.variables import winners
from shadowplan.errors import InputError
from shadowplan.fleet.queue.model import Request
from shadowplan.journal.stacks import StackRecord
from shadowplan.journal.store import Journal


def requested_sources(journal: Journal, request: Request, record: StackRecord | None) -> Sources:
    """Return the files and variables that the request brings, or else those that the stack has."""
    if record and record.recorded:
        return Sources()
    if (
        request.keeps_variables
        and record
        and record.sources
        and not _is_gone(journal, request.stack, record)
    ):
        try:
            return with_template(unpack_sources(record.sources), unpack_sources(request.sources))
        except VariablesInDoubtError as error:
            raise InputError(
                f"{request.stack} cannot take the template: {error}, with its files."
            ) from None
    if request.sources:
        return unpack_sources(request.sources)
    if record is None or not record.sources:
        raise SafeguardError(
            f"Nothing has been applied to the stack {request.stack}, so its files are not known. "
            "Check its name, or give the path of its files."
        )
    if record.destroyed and request.kind in ("plan", "apply") and not request.destroy:
        raise SafeguardError(
            f"The stack {request.stack} was destroyed. To create it again, give its files."
        )
    return with_options(unpack_sources(record.sources), request.variables)


def _is_gone(journal: Journal, stack: str, record: StackRecord) -> bool:
    """Return whether a destroy has left nothing. Until then, the objects need their variables."""
    return record.destroyed and not any(journal.sealed_states(stack))


def variables_of_run(
    request: Request, values: Sequence[Given], config: Config, environment: Mapping[str, str]
) -> tuple[Given, ...] | None:
    """Return all that the run evaluates its variables from, or None if none is ephemeral.

    An ephemeral value that an earlier run was given comes from `environment`, which is the worker's
    own for this stack. Without it the variable takes its default or is missing, as in OpenTofu.
    A watch and `resolve` cannot be given one, so they go on unless a provider needs it.
    """
    declared = config.root.variables
    if not ephemeral_names(declared):
        return None
    withheld = withheld_names(values) & ephemeral_names(declared)
    if request.plan_id:
        given = ephemeral_values(request.variables, ephemeral_names(declared))
        withheld -= winners(given).keys()
        # In a roll-out, a value that the stack did not keep may lie over one of the code's.
        beneath = ephemeral_values(asked_again(request.variables), withheld)
        values = (*values, *beneath, *given)
    values = (*values, *from_environment(withheld, environment))
    if not request.background and request.kind != "resolve":
        return asked_again(values)
    if needed := withheld_names(values) & _needed_by_providers(config):
        name = min(needed)
        raise InputError(
            f"A provider of {request.stack} needs var.{name}, which is ephemeral and so was not "
            f"kept. Give the workers TF_VAR_{name} for this stack, in [[credentials]]."
        )
    return values


def _needed_by_providers(config: Config) -> set[str]:
    """Return the root module's variables that any provider block depends on."""
    pending = [node for node in config.needs if node[1][0] == "provider"]
    reached: set[Node] = set(pending)
    while pending:
        for node in config.needs.get(pending.pop(), ()):
            if node not in reached:
                reached.add(node)
                pending.append(node)
    return {name[1] for module, name in reached if name[0] == "var" and module == config.root.path}
