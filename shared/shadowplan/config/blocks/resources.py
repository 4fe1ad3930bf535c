"""`resource`, `data` and `ephemeral` blocks: their meta-arguments, and what is left of the body."""

from shadowplan.addresses import ConfigResource, Mode, ProviderRef, key_text
from shadowplan.config.blocks.arguments import Arguments
from shadowplan.config.model import ProviderName, ProvisionerBlock, ResourceBlock, Trigger, When
from shadowplan.errors import InputError
from shadowplan.language.problems import Problems, Span
from shadowplan.language.static import as_expression, as_keyword, as_traversal
from shadowplan.language.syntax import BlockNode, BodySchema, Expr
from shadowplan.language.syntax.tree import Literal, Splat, Text, Traversal, Variable
from shadowplan.lifecycle.jobs import Lifecycle
from shadowplan.values.paths import parse_pattern

_META = ("count", "for_each", "provider", "depends_on")
_READING = BodySchema(_META, {"lifecycle": (), "locals": (), "_": ()})
_MANAGING = BodySchema(_META, {**_READING.blocks, "provisioner": ("type",), "connection": ()})
_MANAGED_ONLY = (
    "create_before_destroy",
    "prevent_destroy",
    "ignore_changes",
    "replace_triggered_by",
)
_LIFECYCLE = BodySchema((*_MANAGED_ONLY, "enabled"), {"precondition": (), "postcondition": ()})
_PROVISIONER = BodySchema(("when", "on_failure"), {"connection": (), "_": ()})
_NOT_RESOURCES = ("var", "local", "data", "module", "ephemeral", "path", "each", "count", "self")
NO_CONNECTIONS = (
    '"connection" blocks are not supported, since workers run no remote provisioner. Use '
    "local-exec, or user data."
)


def read_resource(mode: Mode, block: BlockNode, problems: Problems) -> ResourceBlock:
    """Its address has no module yet, and its provider only a name."""
    content, rest = block.body.take(_MANAGING if mode == "managed" else _READING, problems)
    given, (type_, name) = Arguments(content, problems), block.labels
    implied = ProviderName(type_.partition("_")[0], "", block.span)
    resource = ResourceBlock(ConfigResource(mode, type_, name), block.span, rest, ProviderRef(""))
    resource.provider_name = implied
    if not content.attributes and not content.blocks:
        return resource
    resource.body = given.escaped(rest)
    given.refuse("locals", 'The block type "locals" is reserved here. Move it to the top level.')
    given.refuse("connection", NO_CONNECTIONS)
    if named := given.expression("provider"):
        resource.provider_name = given.provider_name(named) or implied
    written = given.only("lifecycle")
    lifecycle = Arguments.of(written.body, _LIFECYCLE, problems) if written else None
    resource.repetition = given.repetition(lifecycle)
    resource.depends_on = given.depends_on()
    resource.provisioners = read_provisioners(given)
    if lifecycle:
        _read_lifecycle(resource, lifecycle)
    return resource


def read_provisioners(owner: Arguments) -> tuple[ProvisionerBlock, ...]:
    found = []
    for block in owner.content.of("provisioner"):
        content, rest = block.body.take(_PROVISIONER, owner.problems)
        given = Arguments(content, owner.problems)
        given.refuse("connection", NO_CONNECTIONS)
        destroying = given.keyword("when", "create", "destroy") == "destroy"
        goes_on = given.keyword("on_failure", "fail", "continue") == "continue"
        when: When = "destroy" if destroying else "create"
        found.append(ProvisionerBlock(block.labels[0], given.escaped(rest), when, goes_on))
    return tuple(found)


def _read_lifecycle(resource: ResourceBlock, given: Arguments) -> None:
    resource.preconditions = given.conditions("precondition")
    resource.postconditions = given.conditions("postcondition")
    if resource.address.mode != "managed":
        for name in _MANAGED_ONLY:
            given.refuse(name, "This applies to resources, not to data sources. Remove it.")
        return
    written = given.expression("ignore_changes")
    ignore_all = written is not None and as_keyword(given.unquoted(written)) == "all"
    ignored = dict(
        _pattern(one, given) for one in (() if ignore_all else given.items("ignore_changes"))
    )
    ignored.pop("", None)
    resource.ignored_at = tuple(ignored.values())
    resource.lifecycle = Lifecycle(
        ignore_changes=tuple(ignored),
        ignore_all=ignore_all,
        create_before_destroy=given.flag("create_before_destroy"),
        prevent_destroy=given.flag("prevent_destroy"),
    )
    triggers = (_trigger(one, given.problems) for one in given.items("replace_triggered_by"))
    resource.triggers = tuple(filter(None, triggers))


def _pattern(item: Expr, given: Arguments) -> tuple[str, Span]:
    """JSON and YAML may have wildcards. In HCL a star is only a star, as in OpenTofu."""
    if isinstance(item, Text):
        try:
            parse_pattern(item.text)
            return item.text, item.span
        except InputError as error:
            given.problems.add(item.span, str(error))
    elif reference := as_traversal(given.unquoted(item)):
        steps = (
            f".{one}" if isinstance(one, str) else key_text(one.value) for one in reference.steps
        )
        return reference.root + "".join(steps).replace("*", r"\*"), item.span
    else:
        given.problems.add(
            item.span, 'Name an attribute, like tags["Name"], or write ignore_changes = all.'
        )
    return "", item.span


def _trigger(item: Expr, problems: Problems) -> Trigger | None:
    written = as_expression(item)
    source, steps = (
        (written.source, written.steps) if isinstance(written, Traversal) else (None, ())
    )
    if (
        not isinstance(source, Variable)
        or source.name in _NOT_RESOURCES
        or type(steps[0]) is not str
    ):
        problems.add(
            item.span, "Only a managed resource or its attribute can trigger a replacement."
        )
        return None
    rest = [one for one in steps[1:] if not isinstance(one, Splat) and _is_fixed(one)]
    if len(rest) < len(steps) - 1:
        problems.add(item.span, "An index here must be a literal, count.index or each.key.")
        return None
    key = rest.pop(0) if rest and isinstance(rest[0], Expr) else None
    assert not isinstance(key, str)
    return Trigger(ConfigResource("managed", source.name, steps[0]), key, tuple(rest), item.span)


def _is_fixed(step: str | Expr) -> bool:
    return isinstance(step, str | Literal) or str(as_traversal(step)) in ("count.index", "each.key")
