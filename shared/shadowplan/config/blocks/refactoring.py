"""`moved`, `removed` and `import` blocks. What they give belongs to no module yet."""

from shadowplan.addresses import ROOT, Endpoint, key_text, parse_endpoint
from shadowplan.config.blocks.arguments import Arguments
from shadowplan.config.blocks.resources import NO_CONNECTIONS, read_provisioners
from shadowplan.config.model import Import, Move, Removed
from shadowplan.errors import InputError
from shadowplan.language.problems import Problems
from shadowplan.language.static import as_expression, as_traversal
from shadowplan.language.syntax import BlockNode, BodySchema, Expr
from shadowplan.language.syntax.tree import Traversal, Variable

_MOVED = BodySchema(("from", "to"), required=("from", "to"))
_REMOVED = BodySchema(
    ("from",), {"lifecycle": (), "provisioner": ("type",), "connection": ()}, ("from",)
)
_IMPORT = BodySchema(("to", "id", "for_each", "provider"), required=("to", "id"))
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
    given.refuse("connection", NO_CONNECTIONS)
    source, lifecycle = _endpoint(given, "from"), given.only("lifecycle")
    if source is None:
        return None
    if "[" in str(source) or (source.resource and source.resource.mode != "managed"):
        given.refuse("from", "Name a whole managed resource or a whole module, with no key.")
    provisioners = read_provisioners(given)
    if any(one.when != "destroy" for one in provisioners) or (provisioners and not source.resource):
        given.refuse("provisioner", "Only a resource's provisioners with when = destroy go here.")
    schema = BodySchema(("destroy",))
    destroy = lifecycle and Arguments.of(lifecycle.body, schema, problems).flag("destroy")
    return Removed(source, bool(destroy), provisioners, ROOT, block.span)


def read_import(block: BlockNode, problems: Problems) -> Import | None:
    given = Arguments.of(block.body, _IMPORT, problems)
    written, identifier = given.expression("to"), given.expression("id")
    if not (written and identifier):
        return None
    target, names = as_expression(written), list[str]()
    keys: dict[int, Expr] = {}  # By the number of names before each.
    if isinstance(target, Traversal) and isinstance(target.source, Variable):
        for step in (target.source.name, *target.steps):
            if isinstance(step, str):
                names.append(step)
            elif isinstance(step, Expr) and len(names) % 2 == 0 and len(names) not in keys:
                keys[len(names)] = step
            else:
                names.append("")
    address = (found := _parsed(".".join(names))) and found.address
    if not address or address.mode != "managed":
        given.refuse("to", "A managed resource's address is required, like random_pet.web[0].")
        return None
    named = given.expression("provider")
    if address.module:
        given.refuse(
            "provider", "A module's resource is imported by its own provider. Remove this."
        )
    return Import(
        address.config,
        tuple(keys.get(count) for count in range(2, len(names) + 1, 2)),
        identifier,
        given.expression("for_each"),
        block.span,
        given.provider_name(named) if named else None,
    )


def _endpoint(given: Arguments, name: str) -> Endpoint | None:
    written = given.expression(name)
    reference = written and as_traversal(written)
    steps = reference.steps if reference else ()
    text = "".join(f".{one}" if isinstance(one, str) else key_text(one.value) for one in steps)
    found = reference and _parsed(reference.root + text)
    if not found:
        given.refuse(name, _ADDRESS)
    return found or None


def _parsed(written: str) -> Endpoint | None:
    try:
        return parse_endpoint(written)
    except InputError:
        return None
