"""Reading a `resource` or `data` block: its meta-arguments, and its body as expressions."""

from shadowplan.addresses import Address, Mode, ProviderRef
from shadowplan.errors import InputError
from shadowplan.lifecycle.jobs import Lifecycle
from shadowplan.stack.expressions import Use, compile_body, compile_value
from shadowplan.stack.model import Provisioner, Resource
from shadowplan.stack.problems import Fault, Problems, unsupported
from shadowplan.stack.sections import Section
from shadowplan.stack.syntax import Index, Reference, Splat, parse_expression
from shadowplan.values.paths import parse_pattern

_META = frozenset(
    {"count", "for_each", "provider", "depends_on", "lifecycle", "provisioner", "connection"}
)
_LIFECYCLE = ("create_before_destroy", "prevent_destroy", "ignore_changes", "replace_triggered_by")
_CONNECTIONS = '"connection" blocks'
CONDITIONS = {"precondition": "Preconditions", "postcondition": "Postconditions"}
_REFUSED = CONDITIONS | {
    "enabled": '"enabled" arguments',
    "destroy": '"destroy" arguments',
    "action_trigger": "Actions",
}


def read_resource(
    mode: Mode, section: Section, provider: ProviderRef, problems: Problems
) -> Resource:
    body, where = section.body, section.where
    address = Address(mode, section.labels[0], section.labels[1])
    resource = Resource(address, provider, compile_body(body, where, problems, without=_META))
    if _META.isdisjoint(body):
        return resource
    if "count" in body and "for_each" in body:
        problems.add(where.at("for_each"), "Use count or for_each, not both.")
    if "count" in body or "for_each" in body:
        name = resource.repetition = "count" if "count" in body else "for_each"
        resource.repeat = compile_value(body[name], where.at(name), problems)
    if "connection" in body:
        problems.add(where.at("connection"), unsupported(_CONNECTIONS))
    resource.depends_on = read_depends_on(section, problems)
    lifecycles = section.blocks("lifecycle", 0, problems)
    if len(lifecycles) > 1:
        problems.add(lifecycles[1].where, "Only one lifecycle block is allowed. Merge them.")
    if lifecycles:
        _read_lifecycle(resource, lifecycles[0], problems)
    provisioners = section.blocks("provisioner", 1, problems)
    if provisioners and mode == "data":
        problems.add(where.at("provisioner"), "A data source cannot have provisioners.")
    resource.provisioners = tuple(_read_provisioner(one, problems) for one in provisioners)
    return resource


def read_depends_on(section: Section, problems: Problems) -> tuple[Use, ...]:
    uses = _references(section, "depends_on", problems)
    for reference, where in uses:
        steps = reference.steps
        if len(steps) > 1 or not all(isinstance(one, Index) and _is_literal(one) for one in steps):
            problems.add(where, "Name a whole resource here, not one of its attributes.")
    return uses


def _references(section: Section, name: str, problems: Problems) -> tuple[Use, ...]:
    uses = []
    for written, where in section.strings(name, problems):
        wrapped = written.startswith("${") and written.endswith("}")
        try:
            expression, _ = parse_expression(written[2:-1] if wrapped else written)
        except Fault as fault:
            problems.fault(where, fault)
            continue
        if isinstance(expression, Reference):
            uses.append(Use(expression, where))
        else:
            problems.add(where, "A reference is required, such as random_pet.name.")
    return tuple(uses)


def _is_literal(index: Index) -> bool:
    return type(index.key) in (str, int)


def _read_lifecycle(resource: Resource, section: Section, problems: Problems) -> None:
    section.allow(_LIFECYCLE, problems, _REFUSED)
    if resource.address.mode == "data":
        for name in filter(section.body.__contains__, _LIFECYCLE):
            problems.add(section.where.at(name), "This applies to resources, not to data sources.")
        return
    ignore_all = section.body.get("ignore_changes") == "all"
    ignored = [] if ignore_all else section.strings("ignore_changes", problems)
    for written, where in ignored:
        try:
            parse_pattern(written)
        except InputError as error:
            problems.add(where, str(error))
    resource.ignored_at = tuple(where for _, where in ignored)
    resource.lifecycle = Lifecycle(
        ignore_changes=tuple(written for written, _ in ignored),
        ignore_all=ignore_all,
        create_before_destroy=section.flag("create_before_destroy", problems),
        prevent_destroy=section.flag("prevent_destroy", problems),
    )
    resource.triggered_by = _references(section, "replace_triggered_by", problems)
    for reference, where in resource.triggered_by:
        if reference.root != "resource" or reference.name.count(".") > 1:
            problems.add(
                where, "Only a managed resource or its attribute can trigger a replacement."
            )
        elif not all(map(_is_trigger_step, reference.steps)):
            problems.add(where, "An index here must be a literal, count.index or each.key.")


def _is_trigger_step(step: str | Index | Splat) -> bool:
    if not isinstance(step, Index):
        return isinstance(step, str)
    key = step.key
    if isinstance(key, Reference):
        return not key.steps and (key.root, key.name) in (("count", "index"), ("each", "key"))
    return _is_literal(step)


def _read_provisioner(section: Section, problems: Problems) -> Provisioner:
    when = section.word("when", problems) or "create"
    if when not in ("create", "destroy"):
        problems.add(section.where.at("when"), "Write create or destroy.")
    on_failure = section.word("on_failure", problems) or "fail"
    if on_failure not in ("fail", "continue"):
        problems.add(section.where.at("on_failure"), "Write fail or continue.")
    if "connection" in section.body:
        problems.add(section.where.at("connection"), unsupported(_CONNECTIONS))
    own = ("when", "on_failure", "connection")
    return Provisioner(
        name=section.labels[0],
        body=compile_body(section.body, section.where, problems, without=own),
        when="destroy" if when == "destroy" else "create",
        continue_on_failure=on_failure == "continue",
    )
