"""What each block of one folder refers to. A reference that cannot stand there is a problem.

As in OpenTofu, three kinds of wrong reference are no mistake until they matter: one within a
`dynamic` block that never iterates, one in the replace_triggered_by of a block with no instance,
and one in a provider block that nothing uses.
"""

from collections.abc import Collection, Iterable
from contextlib import nullcontext
from weakref import WeakKeyDictionary

from shadowplan.addresses.resources import MODES
from shadowplan.config.blocks.declared import Declarations
from shadowplan.config.model import (
    Condition,
    Name,
    ProvisionerBlock,
    Repetition,
    ResourceBlock,
    Use,
)
from shadowplan.language.problems import Problems, Span
from shadowplan.language.references import Reference, calls, references
from shadowplan.language.scope import Index
from shadowplan.language.syntax import Body, Expr

Tree = Expr | Body

_FIXED = {
    "path": ("module", "root", "cwd"),
    "terraform": ("workspace", "applying"),
    "tofu": ("workspace", "applying"),
}
_UNDECLARED_ROOTS = ("count", "each", "self", *_FIXED)  # These name nothing that is declared.
_INSTANCE_NAMES = {"count": ("count.index",), "for_each": ("each.key", "each.value")}
_OUT_OF_PLACE = {
    "count.index": "count.index can be used only in the body of a block that has count.",
    "each.key": "each.key can be used only in the body of a block that has for_each.",
    "each.value": "each.value can be used only in the body of a block that has for_each.",
    "self": "self can be used only in a provisioner or a postcondition.",
}


class Uses:
    """The references and function calls of one folder's blocks.

    An owner is a `Name`, or one of ("output", NAME), ("argument", CALL, NAME), ("check", NAME),
    ("provider", NAME, ALIAS) and ("import", POSITION). ("after", *owner) has an owner's
    depends_on, and ("keys", *owner) a resource's count or for_each.
    """

    def __init__(self) -> None:
        self.of: dict[Name, list[Use]] = {}  # By owner.
        self.functions: dict[str, Span] = {}  # Each function that is called, and one such place.
        self.callers: dict[str, set[Name]] = {}  # By function: the owners that call it.
        self.has_paths = False  # Whether anything refers to path.module or its like.
        self.problems = Problems()
        self.provider_problems: dict[tuple[str, str], Problems] = {}  # By name and alias.
        self.invalid_references: dict[Span, str] = {}  # Those that wait until they are evaluated.
        self.tried: list[Span] = []  # The calls of `try` and `can`.

    def is_tried(self, span: Span) -> bool:
        """Return whether `try` or `can` would catch a failure at this place."""
        return any(
            call.file == span.file and call.start <= span.start < call.end for call in self.tried
        )


_known: WeakKeyDictionary[Declarations, Uses] = WeakKeyDictionary()


def uses_in(declared: Declarations) -> Uses:
    if declared not in _known:
        _known[declared] = _UseReader(declared).read()
    return _known[declared]


def use_of(reference: Reference) -> Use | None:
    """Read a reference as a use, unless it names no variable, local, module call or resource."""
    root, path = reference.root, reference.path
    count = 2 if root in MODES else 1
    names = [step for step in path[:count] if isinstance(step, str)]
    if len(names) < count or root in _UNDECLARED_ROOTS:
        return None
    if root in MODES:
        name = (MODES[root], *names)
    elif root in ("var", "local", "module"):
        name = (root, *names)
    else:
        name = ("managed", root, *names)
    step = reference.steps[count] if len(path) > count else None
    if isinstance(step, Index) and root not in ("var", "local"):
        return Use(name, step.value, path[count + 1 :], reference.span, reference.in_dynamic)
    return Use(name, None, path[count:], reference.span, reference.in_dynamic)


class _UseReader:
    def __init__(self, declared: Declarations) -> None:
        self._declared = declared
        self._uses = Uses()
        self._problems = self._uses.problems
        self._check = ""  # The check block that is being read, which may use its data source.

    def read(self) -> Uses:
        self._read_values()
        self._read_calls()
        self._read_providers()
        self._read_refactoring()
        for resource in self._declared.resources.values():
            with self._problems.about(str(resource.address)):
                self._read_resource(resource)
        for name, check in self._declared.checks.items():
            self._check = name
            self._add(("check", name), _condition_trees(check.asserts))
        return self._uses

    def _read_values(self) -> None:
        for name, variable in self._declared.variables.items():
            self._add(("var", name), _condition_trees(variable.validations), may_name_itself=True)
        for name, local in self._declared.locals.items():
            self._add(("local", name), [local.expr])
        for name, output in self._declared.outputs.items():
            self._add(("output", name), [output.value, *_condition_trees(output.preconditions)])
            self._add_depends_on(("output", name), output.depends_on)

    def _read_calls(self) -> None:
        for name, call in self._declared.calls.items():
            allowed = _instance_names(call.repetition)
            self._add(("module", name), [call.repetition and call.repetition.expression])
            self._add(("module", name), [ours.key for _, ours in call.providers], allowed)
            self._add_depends_on(("module", name), call.depends_on)
            for variable, argument in call.arguments.items():
                self._add(("argument", name, variable), [argument], allowed)

    def _read_providers(self) -> None:
        for (name, alias), provider in self._declared.providers.items():
            allowed = _INSTANCE_NAMES["for_each"] if provider.for_each else ()
            self._add(("provider", name, alias), [provider.for_each])
            self._problems = self._uses.provider_problems[name, alias] = Problems()
            self._add(("provider", name, alias), [provider.body], allowed)
            self._problems = self._uses.problems

    def _read_refactoring(self) -> None:
        for position, block in enumerate(self._declared.imports):
            allowed = _INSTANCE_NAMES["for_each"] if block.for_each else ()
            self._add(("import", str(position)), [block.for_each])
            self._add(("import", str(position)), [block.id, *block.keys], allowed)
        for removed in self._declared.removed:
            self._read_provisioners(("removed",), removed.provisioners, tuple(_OUT_OF_PLACE))

    def _read_resource(self, resource: ResourceBlock) -> None:
        name = resource.address[:3]
        allowed = _instance_names(resource.repetition)
        self._check = resource.check
        keys = resource.repetition and resource.repetition.expression
        self._add(("keys", *name), [keys])
        provider_key = resource.provider_name and resource.provider_name.key
        self._add(name, [resource.body, provider_key], allowed)
        self._add(name, [keys])
        self._add_depends_on(name, resource.depends_on)
        self._read_triggers(resource, allowed)
        self._read_conditions(name, resource.preconditions, allowed)
        self._read_conditions(name, resource.postconditions, (*allowed, "self"))
        self._read_provisioners(name, resource.provisioners, (*allowed, "self"))

    def _read_triggers(self, resource: ResourceBlock, allowed: Collection[str]) -> None:
        name = resource.address[:3]
        for trigger in resource.triggers:
            keys = [step for step in (trigger.key, *trigger.path) if isinstance(step, Expr)]
            self._add(name, keys, allowed)
            use = Use(trigger.resource[:3], None, (), trigger.span)
            if objection := self._objection(use):
                self._uses.invalid_references[trigger.span] = objection
            else:
                self._uses.of[name].append(use)

    def _read_conditions(
        self, name: Name, conditions: Iterable[Condition], allowed: Collection[str]
    ) -> None:
        for use in self._add(name, _condition_trees(conditions), allowed, may_name_itself=True):
            if use.name == name:
                self._problems.add(use.span, "A condition cannot name its own block. Use self.")

    def _read_provisioners(
        self, name: Name, provisioners: Iterable[ProvisionerBlock], allowed: Collection[str]
    ) -> None:
        for provisioner in provisioners:
            bodies = [provisioner.body, provisioner.connection]
            self._add(name, bodies, allowed, may_name_itself=True)
            if provisioner.when == "destroy":
                self._check_destroy_references(provisioner.body)

    def _check_destroy_references(self, body: Body) -> None:
        for reference in references(body):
            if reference.root not in ("self", "count", *_FIXED) and str(reference) != "each.key":
                only = "self, count.index, each.key and path"
                message = f"A destroy-time provisioner can use only {only}."
                self._problems.add(reference.span, message)

    def _add_depends_on(self, owner: Name, written: Iterable[Reference]) -> None:
        for reference in written:
            use = self._checked(reference, whole=True)
            if use is None:
                continue
            if use.rest and use.name[0] != "module":
                message = "Name a whole resource here, not one of its attributes."
                self._problems.add(reference.span, message)
            self._uses.of.setdefault(("after", *owner), []).append(use)

    def _add(
        self,
        owner: Name,
        trees: Iterable[Tree | None],
        allowed: Collection[str] = (),
        *,
        may_name_itself: bool = False,
    ) -> list[Use]:
        """Note what the trees refer to and call, and return their valid uses.

        `allowed` says which of count.index, each.key, each.value and self may stand in them. With
        `may_name_itself`, a use of the owner is no dependency.
        """
        found = []
        is_addressed = owner[0] in ("var", "local", "output", "module", "check")
        for tree in filter(None, trees):
            with self._problems.about(".".join(owner)) if is_addressed else nullcontext():
                for reference in references(tree, self._problems):
                    if use := self._checked(reference, allowed):
                        found.append(use)
            self._add_calls(owner, tree)
        kept = self._uses.of.setdefault(owner, [])
        kept += [use for use in found if not (may_name_itself and use.name == owner)]
        return found

    def _add_calls(self, owner: Name, tree: Tree) -> None:
        for call in calls(tree):
            self._uses.functions[call.name] = call.span
            self._uses.callers.setdefault(call.name.removeprefix("core::"), set()).add(owner)
            if call.name in ("try", "can"):
                self._uses.tried.append(call.span)

    def _checked(
        self, reference: Reference, allowed: Collection[str] = (), *, whole: bool = False
    ) -> Use | None:
        """Return the use that a valid reference makes, if any, and note an invalid reference."""
        use = use_of(reference)
        if use:
            objection = self._objection(use, whole=whole)
        elif reference.root in _UNDECLARED_ROOTS:
            self._uses.has_paths |= reference.root == "path"
            objection = _misplaced(reference, allowed)
        else:
            objection = (
                f'"{reference}" is not a whole reference. Add its name, or quote it as text.'
            )
        if not objection:
            return use
        if reference.in_dynamic:
            self._uses.invalid_references[reference.span] = objection
        else:
            self._problems.add(reference.span, objection)
        return None

    def _objection(self, use: Use, *, whole: bool = False) -> str:
        """Say why a use names nothing. With `whole`, it may name all of a counted resource."""
        declared = self._declared
        kind, name = use.name[0], use.name[-1]
        known: dict[str, Collection[str]] = {
            "var": declared.variables,
            "local": declared.locals,
            "module": declared.calls,
        }
        if kind in known:
            if name in known[kind]:
                return ""
            return f"{kind}.{name} is not declared.{self._problems.suggest(name, known[kind])}"
        written = ".".join(use.name).removeprefix("managed.")
        resource = declared.resources.get(use.name)
        if resource is None:
            others = (str(other.address) for other in declared.resources.values())
            return f"{written} is not declared.{self._problems.suggest(written, others)}"
        if resource.check not in ("", self._check):
            return f"{written} belongs to a check, and only that can refer to it."
        repeated = resource.repetition.kind if resource.repetition else "enabled"
        if repeated == "count" and use.key is None and use.rest and not whole:
            picks = f"{written}[0].{use.rest[0]} or {written}[*].{use.rest[0]}"
            return f"{written} has count. Pick an instance, as in {picks}."
        if repeated == "enabled" and type(use.key) is int:
            return f"{written} has no count or for_each, so it takes no index."
        return ""


def _misplaced(reference: Reference, allowed: Collection[str]) -> str:
    """Say why a reference such as `each.key` or `path.module` cannot stand where it does."""
    root = reference.root
    name = str(reference.path[0]) if reference.steps else ""
    written = root if root == "self" else f"{root}.{name}"
    if written in allowed or name in _FIXED.get(root, ()):
        return ""
    if written in _OUT_OF_PLACE:
        return _OUT_OF_PLACE[written]
    known = [f"{root}.{attribute}" for attribute in _FIXED.get(root, ())]
    return f"There is no {written}. Use {', '.join(known) or 'count.index, each.key, each.value'}."


def _instance_names(repetition: Repetition | None) -> tuple[str, ...]:
    return _INSTANCE_NAMES.get(repetition.kind, ()) if repetition else ()


def _condition_trees(conditions: Iterable[Condition]) -> list[Expr]:
    trees = []
    for condition in conditions:
        trees += [condition.condition, condition.message]
    return trees
