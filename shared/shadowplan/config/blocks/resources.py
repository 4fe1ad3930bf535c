"""Reading `resource`, `data` and `ephemeral` blocks, but for what the provider's schema
describes.
"""

from shadowplan.addresses import ConfigResource, Mode, ProviderRef
from shadowplan.config.blocks.arguments import Arguments, steps_text
from shadowplan.config.model import ProviderName, ProvisionerBlock, ResourceBlock, Trigger
from shadowplan.errors import InputError
from shadowplan.language.forms import as_expression, as_keyword, as_traversal
from shadowplan.language.problems import Problems, Span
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
_LIFECYCLE = BodySchema(
    (*_MANAGED_ONLY, "enabled"), {"precondition": (), "postcondition": (), "action_trigger": ()}
)
_PROVISIONER = BodySchema(("when", "on_failure"), {"connection": (), "_": ()})
_NOT_RESOURCES = ("var", "local", "data", "module", "ephemeral", "path", "each", "count", "self")


def read_resource(mode: Mode, block: BlockNode, problems: Problems) -> ResourceBlock:
    """Read a block. Its address has no module yet, and its provider has only a name."""
    content, rest = block.body.take(_MANAGING if mode == "managed" else _READING, problems)
    given = Arguments(content, problems)
    type_, name = block.labels
    implied = ProviderName(type_.partition("_")[0], "", block.span)
    resource = ResourceBlock(ConfigResource(mode, type_, name), block.span, rest, ProviderRef(""))
    resource.provider_name = implied
    if not content.attributes and not content.blocks:
        return resource
    resource.body = given.escaped(rest)
    given.refuse("locals", 'The block type "locals" is reserved here. Move it to the top level.')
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
    shared_connection = owner.only("connection")
    for block in owner.content.of("provisioner"):
        content, rest = block.body.take(_PROVISIONER, owner.problems)
        given = Arguments(content, owner.problems)
        connection = given.only("connection") or shared_connection
        destroying = given.keyword("when", "create", "destroy") == "destroy"
        found.append(
            ProvisionerBlock(
                name=block.labels[0],
                body=given.escaped(rest),
                when="destroy" if destroying else "create",
                continue_on_failure=given.keyword("on_failure", "fail", "continue") == "continue",
                connection=connection.body if connection else None,
            )
        )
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
    ignored: dict[str, Span] = {}
    if not ignore_all:
        for item in given.items("ignore_changes"):
            if pattern := _pattern(item, given):
                ignored[pattern] = item.span
    resource.ignored_at = tuple(ignored.values())
    resource.lifecycle = Lifecycle(
        ignore_changes=tuple(ignored),
        ignore_all=ignore_all,
        create_before_destroy=given.flag("create_before_destroy"),
        prevent_destroy=given.flag("prevent_destroy"),
    )
    for item in given.items("replace_triggered_by"):
        if trigger := _trigger(item, given.problems):
            resource.triggers += (trigger,)
    if triggers := given.content.of("action_trigger"):
        resource.action_trigger = triggers[0].span


def _pattern(item: Expr, given: Arguments) -> str:
    """Return one entry of ignore_changes as a pattern, or nothing after a problem.

    JSON and YAML may have wildcards. In HCL a star is only a star, as in OpenTofu.
    """
    if isinstance(item, Text):
        try:
            parse_pattern(item.text)
        except InputError as error:
            given.problems.add(item.span, str(error))
            return ""
        return item.text
    if reference := as_traversal(given.unquoted(item)):
        return steps_text(reference).replace("*", r"\*")
    message = 'Name an attribute, like tags["Name"], or write ignore_changes = all.'
    given.problems.add(item.span, message)
    return ""


def _trigger(item: Expr, problems: Problems) -> Trigger | None:
    written = as_expression(item)
    if not (
        isinstance(written, Traversal)
        and isinstance(written.source, Variable)
        and written.source.name not in _NOT_RESOURCES
        and isinstance(written.steps[0], str)
    ):
        message = "Only a managed resource or its attribute can trigger a replacement."
        problems.add(item.span, message)
        return None
    resource = ConfigResource("managed", written.source.name, written.steps[0])
    path = []
    for step in written.steps[1:]:
        if isinstance(step, Splat) or not _is_fixed(step):
            problems.add(item.span, "An index here must be a literal, count.index or each.key.")
            return None
        path.append(step)
    if path and isinstance(path[0], Expr):
        return Trigger(resource, path[0], tuple(path[1:]), item.span)
    return Trigger(resource, None, tuple(path), item.span)


def _is_fixed(step: str | Expr) -> bool:
    return isinstance(step, str | Literal) or str(as_traversal(step)) in ("count.index", "each.key")
