"""Which outputs of another state a configuration uses, as far as its text tells."""

from collections.abc import Iterator

from shadowplan.addresses import ConfigResource
from shadowplan.config.linking.uses import use_of
from shadowplan.config.model import Config, Module, Name
from shadowplan.language.forms import as_traversal

REMOTE_STATE = "terraform_remote_state"

_Steps = tuple[str | int, ...]


def is_remote_state(resource: ConfigResource) -> bool:
    return resource.mode == "data" and resource.type == REMOTE_STATE


def outputs_used(config: Config, resource: ConfigResource) -> tuple[str, ...] | None:
    """Return the outputs that are used of a `terraform_remote_state`, or None if any may be.

    A local that only names the data source or its outputs is followed. Whatever else takes the
    outputs as a whole, such as a function or a module, counts as using them all.
    """
    block = config.resources.get(resource)
    if block is None:
        return ()
    if block.postconditions:  # They can name any output through `self`.
        return None
    used = set()
    for _, output in output_uses(config, resource):
        if output is None:
            return None
        used.add(output)
    return tuple(sorted(used))


def output_uses(config: Config, resource: ConfigResource) -> Iterator[tuple[Name, str | None]]:
    """Yield each user of the data source in its module, with the output, or None if it is all."""
    repetition = config.resources[resource].repetition
    is_repeated = repetition is not None and repetition.kind != "enabled"
    for owner, steps in _steps_after(config.modules[resource.module], resource[:3], ()):
        attribute = steps[1:] if is_repeated else steps
        if not attribute or attribute == ("outputs",):
            yield owner, None
        elif attribute[0] == "outputs":
            yield owner, str(attribute[1])


def _steps_after(module: Module, name: Name, before: _Steps) -> list[tuple[Name, _Steps]]:
    """List each reference to a name: its owner, and `before` with the literal steps that follow."""
    found = []
    for owner, uses in module.uses.items():
        for use in uses:
            if use.name != name or owner[0] == "after":
                continue
            key = () if use.key is None else (use.key,)
            steps = (*before, *key, *use.rest)
            if _is_alias(module, owner, name):
                found += _steps_after(module, owner, steps)
            else:
                found.append((owner, steps))
    return found


def _is_alias(module: Module, owner: Name, name: Name) -> bool:
    """Return whether the owner is a local whose whole expression is one reference to the name."""
    if owner[0] != "local":
        return False
    reference = as_traversal(module.locals[owner[1]])
    use = use_of(reference) if reference else None
    return use is not None and use.name == name
