"""What can be said of a path before any plan.

The evaluator gives up on a whole value once a part of it is unknown. An *outline* keeps the parts
that are known: it is a text with `HOLE` wherever something unknown will stand. To find outlines,
references are followed back through locals, variables, modules' outputs, iterators and resources'
own arguments. Where a value could come from several places, each gives an outline.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, product

from shadowplan.config.early import EarlyScope
from shadowplan.config.gather.modules import Found
from shadowplan.config.model import ModuleCall as ModuleCall
from shadowplan.config.model import Repetition
from shadowplan.config.variables import fit
from shadowplan.language.evaluate import EvalFailure, evaluate_in
from shadowplan.language.evaluate.frame import Frame, elements
from shadowplan.language.functions.host import FileReader
from shadowplan.language.limits import Budget
from shadowplan.language.problems import Problems
from shadowplan.language.scope import Reference
from shadowplan.language.syntax import AttributeNode, Expr, tree
from shadowplan.values.language_value import DYNAMIC_VAL, Val, count, object_val
from shadowplan.values.types import TypeMismatch

HOLE = "\0"

_MOST_INSTANCES = 1000  # Of one block or loop. With more, its iterator counts as unknown.
_MOST_OUTLINES = 256
_MOST_STEPS = 2000  # For the outlines of one expression.
_MOST_DEPTH = 60
_VERB = re.compile(r"%[^a-zA-Z%]*[a-zA-Z%]")
# Their result is made of their arguments' own texts.
_PASSING = frozenset(
    {
        *("abspath", "pathexpand", "trimspace", "chomp", "tostring", "sensitive", "nonsensitive"),
        *("toset", "tolist", "tomap", "merge", "concat", "flatten", "distinct", "compact"),
        *("sort", "values", "setunion", "coalesce", "coalescelist", "try", "jsonencode"),
    }
)

# Attribute names and keys that lead into a value. None stands for any.
Steps = tuple[str | int | None, ...]


class ModuleScope(EarlyScope):
    """One instance of a module. Unlike its base class, it knows the outputs of those it calls."""

    def __init__(
        self,
        module: Found,
        files: FileReader,
        given: Mapping[str, Val],
        caller: "tuple[ModuleCall, ExpressionContext] | None" = None,
    ) -> None:
        locals_ = {name: local.expr for name, local in module.declared.locals.items()}
        super().__init__(module.placed.folder, self.variable_value, locals_, Problems(), files)
        self.module = module
        self.caller = caller
        self.context: ExpressionContext = ExpressionContext(self)  # Outside any block or loop.
        self._files = files
        self._variables = dict(given)
        self._outputs: dict[str, Val] = {}
        self._children: dict[str, ModuleScope] = {}

    def child(self, name: str, context: "ExpressionContext | None" = None) -> "ModuleScope":
        """Return the scope of a call. With no `context`, it stands for all of its instances."""
        call = self.module.declared.calls[name]
        if context and call.repetition:
            return ModuleScope(self.module.children[name], self._files, {}, (call, context))
        if name not in self._children:
            caller = call, self.context.for_any_instance(call.repetition)
            self._children[name] = ModuleScope(self.module.children[name], self._files, {}, caller)
        return self._children[name]

    def resolve(self, reference: Reference) -> tuple[Val, int]:
        if reference.root == "module" and len(reference.path) >= 2:
            call, output = map(str, reference.path[:2])
            if call in self.module.children and not self.module.declared.calls[call].repetition:
                return self.child(call)._output_value(output), 2
        return super().resolve(reference)

    def _output_value(self, name: str) -> Val:
        if name not in self._outputs:
            self._outputs[name] = DYNAMIC_VAL  # For a cycle, which is reported elsewhere.
            if output := self.module.declared.outputs.get(name):
                self._outputs[name] = self.context.value(output.value)
        return self._outputs[name]

    def variable_value(self, name: str) -> Val:
        if name not in self._variables:
            self._variables[name] = DYNAMIC_VAL
            if self.caller and (variable := self.module.declared.variables.get(name)):
                call, context = self.caller
                argument = call.arguments.get(name)
                with suppress(TypeMismatch):
                    value = context.value(argument) if argument else None
                    self._variables[name] = fit(variable, value)
        return self._variables[name]


@dataclass(frozen=True)
class Origin:
    """The collection that an iterator runs over."""

    collection: Expr
    context: "ExpressionContext"
    is_pair: bool  # It has `key` and `value`, as `each` and a dynamic block's iterator have.


class ExpressionContext:
    """Where an expression stands: its module, and the iterators that it sees.

    Many paths lead back through the same locals, so it remembers all that it has worked out.
    """

    def __init__(
        self, scope: ModuleScope, names: Mapping[str, Val] = {}, origins: Mapping[str, Origin] = {}
    ) -> None:
        self.scope = scope
        self.names = names
        self.origins = origins
        self.traced: dict[tuple[Expr, Steps], set[str]] = {}
        self._values: dict[Expr, Val] = {}
        self._instances: dict[Expr, ExpressionContext] = {}
        self._loops: dict[Expr, ExpressionContext] = {}

    def value(self, expression: Expr) -> Val:
        """Evaluate an expression. A failure gives an unknown value, since the plan reports it."""
        if expression not in self._values:
            self.scope.budget = Budget()
            frame = Frame(self.scope)
            frame.names = dict(self.names)
            try:
                self._values[expression] = evaluate_in(expression, frame)
            except EvalFailure:
                self._values[expression] = DYNAMIC_VAL
        return self._values[expression]

    def outlines(self, expression: Expr) -> set[str]:
        """Return the outline of every text that the expression may give or hold."""
        return _Tracer().outlines(expression, self, (), 0)

    def for_instances(self, repetition: Repetition | None) -> list["ExpressionContext"]:
        if repetition is None or repetition.kind == "enabled":
            return [self]
        if repetition.kind == "for_each":
            return self.for_pairs("each", repetition.expression)
        number = self.value(repetition.expression).raw
        if type(number) is not int or number > _MOST_INSTANCES:
            return [self]
        indexes = [object_val({"index": count(index)}) for index in range(number)]
        return [self._with({"count": index}) for index in indexes]

    def for_any_instance(self, repetition: Repetition | None) -> "ExpressionContext":
        if repetition is None or repetition.kind != "for_each":
            return self
        collection = repetition.expression
        if collection not in self._instances:
            self._instances[collection] = self._over("each", collection, is_pair=True)
        return self._instances[collection]

    def for_pairs(self, name: str, collection: Expr) -> list["ExpressionContext"]:
        """Return a context for each element, in which `name` has its `key` and `value`."""
        pairs = self._known_elements(collection)
        if pairs is None:
            return [self._over(name, collection, is_pair=True)]
        # The origin still tells of the parts of an element that are unknown.
        context = self._over(name, collection, is_pair=True)
        iterators = [object_val({"key": key, "value": value}) for key, value in pairs]
        return [context._with({name: iterator}) for iterator in iterators]

    def for_turns(self, loop: tree.For) -> list["ExpressionContext"]:
        pairs = self._known_elements(loop.collection)
        context = self.for_any_turn(loop)
        if pairs is None:
            return [context]
        return [context._with({loop.key_name: key, loop.value_name: value}) for key, value in pairs]

    def for_any_turn(self, loop: tree.For) -> "ExpressionContext":
        if loop not in self._loops:
            context = self._over(loop.value_name, loop.collection, is_pair=False)
            self._loops[loop] = context._with({loop.key_name: DYNAMIC_VAL})
        return self._loops[loop]

    def _known_elements(self, collection: Expr) -> list[tuple[Val, Val]] | None:
        value = self.value(collection)
        if type(value.raw) not in (dict, tuple) or len(value.raw) > _MOST_INSTANCES:
            return None
        return list(elements(value))

    def _with(self, names: Mapping[str, Val]) -> "ExpressionContext":
        return ExpressionContext(self.scope, {**self.names, **names}, self.origins)

    def _over(self, name: str, collection: Expr, *, is_pair: bool) -> "ExpressionContext":
        origins = {**self.origins, name: Origin(collection, self, is_pair)}
        return ExpressionContext(self.scope, {**self.names, name: DYNAMIC_VAL}, origins)


class _Tracer:
    def __init__(self) -> None:
        self._steps_left = _MOST_STEPS

    def outlines(
        self, expression: Expr, context: ExpressionContext, steps: Steps, depth: int
    ) -> set[str]:
        """Return the outlines of the part of the expression's value that `steps` lead to."""
        if (expression, steps) not in context.traced:
            context.traced[expression, steps] = self._trace(expression, context, steps, depth)
        return context.traced[expression, steps]

    def _trace(
        self, expression: Expr, context: ExpressionContext, steps: Steps, depth: int
    ) -> set[str]:
        self._steps_left -= 1
        if self._steps_left < 0 or depth > _MOST_DEPTH:
            return {HOLE}
        is_namespace = (
            isinstance(expression, tree.Variable) and expression.name not in context.names
        )
        known = _outlines_in(DYNAMIC_VAL if is_namespace else context.value(expression), steps)
        if HOLE not in known:
            return known

        def follow(
            inner: Expr, steps: Steps = (), context: ExpressionContext = context
        ) -> set[str]:
            return self.outlines(inner, context, steps, depth + 1)

        match expression:
            case tree.Parens():
                return follow(expression.inner, steps)
            case tree.Text():
                return follow(expression.template, steps)
            case tree.Template():
                return _joined([follow(part) for part in expression.parts])
            case tree.Conditional():
                return follow(expression.then, steps) | follow(expression.otherwise, steps)
            case tree.TupleOf():
                return _union(follow(item, steps[1:]) for item in expression.items)
            case tree.ObjectOf() | tree.Members():
                chosen = _chosen_members(expression.items, context, steps)
                return _union(follow(member, steps[1:]) for member in chosen)
            case tree.For():
                return follow(expression.value, steps[1:], context.for_any_turn(expression))
            case tree.CallExpr():
                return _call_outlines(expression, context, steps, follow)
            case tree.Traversal():
                return follow(expression.source, (*_steps_of(expression, context), *steps))
            case tree.Variable():
                if source := _source_of(expression.name, context, steps):
                    return follow(*source)
                if expression.name == "var" and is_namespace and steps:
                    return _outlines_in(context.scope.variable_value(str(steps[0])), steps[1:])
        return {HOLE}


def _outlines_in(value: Val, steps: Steps) -> set[str]:
    parts = list(_parts(value, steps))
    texts = {text for part in parts for text in texts_in(part)}
    return texts if all(part.is_wholly_known for part in parts) else texts | {HOLE}


def _source_of(
    name: str, context: ExpressionContext, steps: Steps
) -> tuple[Expr, Steps, ExpressionContext] | None:
    """Return the expression that a reference stands for, with the steps that are left."""
    if origin := context.origins.get(name):
        if origin.is_pair and steps[:1] != ("value",):
            return None
        rest = steps[1:] if origin.is_pair else steps
        return origin.collection, (None, *rest), origin.context
    if name in context.names or not steps:
        return None
    scope, first, rest = context.scope, str(steps[0]), steps[1:]
    declared = scope.module.declared
    if name == "local" and first in declared.locals:
        return declared.locals[first].expr, rest, scope.context
    if name == "var" and scope.caller:
        call, caller = scope.caller
        return (call.arguments[first], rest, caller) if first in call.arguments else None
    if name == "module" and first in scope.module.children:
        child = scope.child(first)
        rest = _after_key(rest, declared.calls[first].repetition)
        output = child.module.declared.outputs.get(str(rest[0])) if rest else None
        return (output.value, rest[1:], child.context) if output else None
    address = ("data", first, *map(str, rest[:1])) if name == "data" else ("managed", name, first)
    if resource := declared.resources.get(address):
        rest = _after_key(rest[1:] if name == "data" else rest, resource.repetition)
        for entry in resource.body.entries():
            if isinstance(entry, AttributeNode) and rest and entry.name == rest[0]:
                return entry.expr, rest[1:], scope.context.for_any_instance(resource.repetition)
    return None


def _after_key(steps: Steps, repetition: Repetition | None) -> Steps:
    return steps[1:] if repetition and repetition.kind != "enabled" else steps


def _call_outlines(
    call: tree.CallExpr,
    context: ExpressionContext,
    steps: Steps,
    follow: Callable[[Expr, Steps], set[str]],
) -> set[str]:
    name, arguments = call.name.removeprefix("core::"), call.args
    if name in _PASSING:
        return _union(follow(argument, steps) for argument in arguments)
    if not arguments:
        return {HOLE}
    if name in ("lookup", "element", "one"):
        key = _key_of(context.value(arguments[1])) if name == "lookup" and arguments[1:] else None
        defaults = _union(follow(default, steps) for default in arguments[2:])
        return follow(arguments[0], (key, *steps)) | defaults
    if name == "dirname":
        return {text.rpartition("/")[0] or HOLE for text in follow(arguments[0], ())}
    first = context.value(arguments[0]).raw
    if name == "format" and type(first) is str and not call.expand:
        return _formatted(first, [follow(argument, ()) for argument in arguments[1:]])
    if name == "join" and type(first) is str and isinstance(arguments[-1], tree.TupleOf):
        parts = [part for item in arguments[-1].items for part in ({first}, follow(item, ()))]
        return _joined(parts[1:])
    return {HOLE}


def _formatted(pattern: str, arguments: Sequence[set[str]]) -> set[str]:
    texts, verbs = _VERB.split(pattern), _VERB.findall(pattern)
    parts, waiting = [{texts[0]}], list(arguments)
    for verb, text in zip(verbs, texts[1:], strict=True):
        if verb == "%%":
            parts.append({"%"})
        else:
            argument = waiting.pop(0) if waiting else {HOLE}
            parts.append(argument if verb in ("%s", "%v") else {HOLE})
        parts.append({text})
    return _joined(parts)


def _joined(parts: Iterable[set[str]]) -> set[str]:
    """Return each way to put the parts in a row. A part that has too many becomes a hole."""
    choices, ways = [], 1
    for part in parts:
        fits = part and ways * len(part) <= _MOST_OUTLINES
        choices.append(part if fits else {HOLE})
        ways *= len(choices[-1])
    return {"".join(row) for row in islice(product(*choices), _MOST_OUTLINES)}


def _union(sets: Iterable[set[str]]) -> set[str]:
    return set[str]().union(*sets)


def _chosen_members(
    items: Iterable[tuple[Expr, Expr]], context: ExpressionContext, steps: Steps
) -> Iterator[Expr]:
    wanted = steps[0] if steps else None
    for key, member in items:
        if wanted is None or _key_of(context.value(key)) in (None, wanted):
            yield member


def _steps_of(traversal: tree.Traversal, context: ExpressionContext) -> Iterator[str | int | None]:
    pending = list(traversal.steps)
    while pending:
        step = pending.pop(0)
        if isinstance(step, tree.Splat):
            pending[:0] = step.each
            yield None
        else:
            yield step if isinstance(step, str) else _key_of(context.value(step))


def _key_of(value: Val) -> str | int | None:
    key: str | int | None = value.raw if type(value.raw) in (str, int) else None
    return key


def _parts(value: Val, steps: Steps) -> Iterator[Val]:
    """Yield the parts of a value that the steps may lead to."""
    if not steps or type(value.raw) not in (dict, tuple):
        yield value
    elif type(value.raw) is dict and steps[0] is not None:
        if (member := value.raw.get(str(steps[0]))) is not None:
            yield from _parts(member, steps[1:])
    else:
        for member in value.members():
            yield from _parts(member, steps[1:])


def texts_in(value: Val) -> Iterator[str]:
    if type(value.raw) is str and len(value.raw) < 4096 and HOLE not in value.raw:
        yield value.raw
    for member in value.members():
        yield from texts_in(member)
