"""Reading `moved`, `removed` and `import` blocks. What they give belongs to no module yet."""

from shadowplan.addresses import ROOT, Endpoint, parse_endpoint
from shadowplan.config.blocks.arguments import Arguments, steps_text
from shadowplan.config.blocks.resources import read_provisioners
from shadowplan.config.model import Import, Move, Removed
from shadowplan.errors import InputError
from shadowplan.language.forms import as_expression, as_traversal
from shadowplan.language.problems import Problems
from shadowplan.language.syntax import BlockNode, BodySchema, Expr
from shadowplan.language.syntax.tree import Traversal, Variable

_MOVED = BodySchema(("from", "to"), required=("from", "to"))
_REMOVED = BodySchema(
    ("from",), {"lifecycle": (), "provisioner": ("type",), "connection": ()}, ("from",)
)
_IMPORT = BodySchema(("to", "id", "identity", "for_each", "provider"), required=("to",))
_ADDRESS = "An address is required, like random_pet.name, random_pet.web[0] or module.web."


def read_move(block: BlockNode, problems: Problems) -> Move | None:
    given = Arguments.of(block.body, _MOVED, problems)
    source, target = _endpoint(given, "from"), _endpoint(given, "to")
    if not (source and target):
        return None
    modes = {end.resource and end.resource.mode for end in (source, target)}
    if source == target:
        problems.add(block.span, "This moves an address to itself. Remove the block.")
    elif len(modes) > 1 and None in modes:
        problems.add(block.span, "Both ends must be resources, or both modules.")
    elif len(modes) > 1 or "ephemeral" in modes:
        problems.add(block.span, "Nothing can move between a resource and a data source.")
    else:
        return Move(ROOT, source, target, block.span)
    return None


def read_removed(block: BlockNode, problems: Problems) -> Removed | None:
    given = Arguments.of(block.body, _REMOVED, problems)
    source = _endpoint(given, "from")
    if source is None:
        return None
    if "[" in str(source) or (source.resource and source.resource.mode != "managed"):
        given.refuse("from", "Name a whole managed resource or a whole module, with no key.")
    provisioners = read_provisioners(given)
    runs_on_create = any(provisioner.when != "destroy" for provisioner in provisioners)
    if runs_on_create or (provisioners and not source.resource):
        given.refuse("provisioner", "Only a resource's provisioners with when = destroy go here.")
    destroy = False
    if lifecycle := given.only("lifecycle"):
        destroy = Arguments.of(lifecycle.body, BodySchema(("destroy",)), problems).flag("destroy")
    return Removed(source, destroy, provisioners, ROOT, block.span)


def read_import(block: BlockNode, problems: Problems) -> Import | None:
    given = Arguments.of(block.body, _IMPORT, problems)
    object_id, identity = given.expression("id"), given.expression("identity")
    if object_id and identity:
        given.refuse("identity", "Give id or identity, not both.")
    identifier = object_id or identity
    if identifier is None:
        message = 'The argument "id" is required, or else "identity". Give it a value.'
        problems.add(block.span, message, code="missing-argument")
    target = given.expression("to")
    if not (target and identifier):
        return None
    names, keys = _names_and_keys(as_expression(target))
    endpoint = _parsed(".".join(names))
    address = endpoint.address if endpoint else None
    if not address or address.mode != "managed":
        given.refuse("to", "A managed resource's address is required, like random_pet.web[0].")
        return None
    if address.module:
        message = "A module's resource is imported by its own provider. Remove this."
        given.refuse("provider", message)
    provider = given.expression("provider")
    return Import(
        resource=address.config,
        keys=tuple(keys.get(count) for count in range(2, len(names) + 1, 2)),
        id=identifier,
        for_each=given.expression("for_each"),
        span=block.span,
        provider=given.provider_name(provider) if provider else None,
        by_identity=object_id is None,
    )


def _names_and_keys(target: Expr) -> tuple[list[str], dict[int, Expr]]:
    """Split an import's target into its names, and its keys by the number of names before each.

    There are no names if it is no address.
    """
    if not (isinstance(target, Traversal) and isinstance(target.source, Variable)):
        return [], {}
    names = [target.source.name]
    keys: dict[int, Expr] = {}
    for step in target.steps:
        if isinstance(step, str):
            names.append(step)
        elif isinstance(step, Expr) and len(names) % 2 == 0 and len(names) not in keys:
            keys[len(names)] = step
        else:
            return [], {}
    return names, keys


def _endpoint(given: Arguments, name: str) -> Endpoint | None:
    written = given.expression(name)
    reference = as_traversal(written) if written else None
    endpoint = _parsed(steps_text(reference)) if reference else None
    if endpoint is None:
        given.refuse(name, _ADDRESS)
    return endpoint


def _parsed(written: str) -> Endpoint | None:
    try:
        return parse_endpoint(written)
    except InputError:
        return None
