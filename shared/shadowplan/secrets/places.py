"""The literals and the variables that a secret may be written from.

A secret place is a sensitive or write-only argument, a provider's credential, a sensitive variable
or output, or the argument of `sensitive()`, whether or not its block has instances. All that such a
place refers to counts too, at any distance, and so does whatever nothing refers to.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from shadowplan.config.linking.uses import use_of
from shadowplan.config.model import Config, Module, Repetition, Resource
from shadowplan.language.layout import layout_of
from shadowplan.language.problems import Problems
from shadowplan.language.references import references
from shadowplan.language.static import as_string
from shadowplan.language.syntax import Attribute, Body, Expr
from shadowplan.language.syntax.body import name_of
from shadowplan.language.syntax.tree import Call, Literal, Members, ObjectOf, Text, Traversal
from shadowplan.language.syntax.walk import children, walk
from shadowplan.lifecycle.sensitivity import is_credential_name
from shadowplan.values.schema import Block

# The position of an argument that selects or arranges, and so is no part of the result.
_SELECTORS = {"lookup": 1, "join": 0, "split": 0, "regex": 0}
# The schema of a resource of a provider, or with None of the provider itself.
BlockOf = Callable[[str, Resource | None], Block | None]
_Place = tuple[Module, Expr, Repetition | None]


@dataclass(slots=True)
class Places:
    """A literal is known by its file and its start. Those that are `certain` are the whole value of
    a secret place; the others may as well be public."""

    literals: set[tuple[str, int]] = field(default_factory=set)
    certain: set[tuple[str, int]] = field(default_factory=set)
    variables: set[str] = field(default_factory=set)  # The root module's.
    defaults: set[tuple[str, int]] = field(
        default_factory=set
    )  # The start of each variable's block.


def secret_places(config: Config, block_of: BlockOf) -> Places:
    found, seen = Places(), set[tuple[object, ...]]()
    pending: list[_Place] = []

    def variable(module: Module, name: str) -> None:
        span = module.variables[name].span
        found.defaults.add((span.file, span.start))
        if module.call is None:
            found.variables.add(name)
        elif name in module.call.arguments:
            caller = config.modules[module.path.parent]
            pending.append((caller, module.call.arguments[name], module.call.repetition))

    for module in config.modules.values():
        direct = list(_places_in(config, module, block_of))
        found.certain |= {(one.span.file, one.span.start) for _, one, _ in direct}
        pending += direct
        used = {use.name for uses in module.uses.values() for use in uses}
        pending += [
            (module, one, None)
            for name, one in module.locals.items()
            if ("local", name) not in used
        ]
        for name, one in module.variables.items():
            if one.sensitive or one.ephemeral or ("var", name) not in used:
                variable(module, name)
    while pending:
        module, expression, repetition = pending.pop()
        if (module, id(expression)) in seen:
            continue
        seen.add((module, id(expression)))
        found.literals |= {(one.span.file, one.span.start) for one in literals_in(expression)}
        for reference in references(expression):
            use = use_of(reference)
            kind, name = (use.name[0], use.name[-1]) if use else (reference.root, "")
            if kind == "each" and reference.path[:1] == ("value",) and repetition:
                pending.append((module, repetition.expression, None))
            elif kind == "local" and name in module.locals:
                pending.append((module, module.locals[name], None))
            elif kind == "var" and name in module.variables:
                variable(module, name)
            elif use and kind == "module" and (child := module.children.get(name)):
                named = [child.outputs[one] for one in use.rest[:1] if one in child.outputs]
                pending += [(child, one.value, None) for one in named or child.outputs.values()]
    return found


def literals_in(expression: Expr) -> Iterator[Literal | Text]:
    """Those that can end up in its value: no key, index or path of a file."""
    inner = list(children(expression))
    if isinstance(expression, Literal | Text) and not inner:
        yield expression
    elif isinstance(expression, ObjectOf | Members):
        inner = inner[1::2]
    elif isinstance(expression, Traversal):
        inner = inner[:1]
    elif isinstance(expression, Call):
        skipped = (
            0
            if expression.name.startswith(("file", "templatefile"))
            else _SELECTORS.get(expression.name)
        )
        inner = [one for at, one in enumerate(inner) if at != skipped]
    for one in inner:
        yield from literals_in(one)


def _places_in(config: Config, module: Module, block_of: BlockOf) -> Iterator[_Place]:
    trees: list[tuple[Expr | Body, Repetition | None]] = [
        (one, None)
        for one in (*module.locals.values(), *(o.value for o in module.outputs.values()))
    ]
    for resource in module.resources.values():
        yield from (
            (module, one, resource.repetition)
            for one in _arguments(resource.body, block_of(resource.provider.source, resource))
        )
        trees.append((resource.body, resource.repetition))
        trees += [(resource.repetition.expression, None)] if resource.repetition else []
        for step in resource.provisioners:
            trees.append((step.body, resource.repetition))
            yield from ((module, one, resource.repetition) for one in _credentials(step.body))
    for provider in config.providers.values():
        if provider.ref.module == str(module.path):
            own = Repetition("for_each", provider.for_each) if provider.for_each else None
            block = block_of(provider.ref.source, None)
            marked = _arguments(provider.body, block) if block else ()
            yield from ((module, one, own) for one in (*_credentials(provider.body), *marked))
            trees.append((provider.body, own))
    yield from ((module, one.value, None) for one in module.outputs.values() if one.sensitive)
    for child in module.children.values():
        assert child.call
        trees += [(one, child.call.repetition) for one in child.call.arguments.values()]
    for tree, repetition in trees:
        marking = (one for one in walk(tree) if isinstance(one, Call) and one.name == "sensitive")
        yield from ((module, argument, repetition) for one in marking for argument in one.args)


def _arguments(body: Body, block: Block | None) -> Iterator[Expr]:
    """Whatever the schema does not know may be anything."""
    content, rest = body.take(layout_of(block).schema, Problems()) if block else (None, body)
    yield from expressions_in(rest)
    if block is None or content is None:
        return
    for name, written in content.attributes.items():
        declared = block.attributes[name]
        inside = declared.nested and (
            declared.nested.block.has_sensitive or declared.nested.block.has_write_only
        )
        if declared.sensitive or declared.write_only or inside:
            yield written.expr
    for one in content.blocks:
        nested = layout_of(block).nested.get(name_of(one))
        if one.type != "dynamic" or nested is None:
            yield from _arguments(one.body, nested.block if nested else None)
        elif nested.block.has_sensitive or nested.block.has_write_only:
            yield from expressions_in(one.body)


def _credentials(body: Body) -> Iterator[Expr]:
    for entry in body.entries():
        if is_credential_name(name_of(entry)):
            yield from [entry.expr] if isinstance(entry, Attribute) else expressions_in(entry.body)
        elif isinstance(entry, Attribute):
            yield from _named_like_credentials(entry.expr)
        else:
            yield from _credentials(entry.body)


def _named_like_credentials(expression: Expr) -> Iterator[Expr]:
    for one in walk(expression):
        for key, value in one.items if isinstance(one, ObjectOf | Members) else ():
            if is_credential_name(as_string(key) or ""):
                yield value


def expressions_in(body: Body) -> Iterator[Expr]:
    for entry in body.entries():
        yield from [entry.expr] if isinstance(entry, Attribute) else expressions_in(entry.body)
