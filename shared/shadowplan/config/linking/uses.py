"""What each block of one folder refers to. A reference that cannot stand there is a problem."""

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
from shadowplan.language.references import Reference, references
from shadowplan.language.scope import Index
from shadowplan.language.syntax import Body, Expr
from shadowplan.language.syntax.tree import Call
from shadowplan.language.syntax.walk import walk

Tree = Expr | Body

_FIXED = {
    "path": ("module", "root", "cwd"),
    "terraform": ("workspace", "applying"),
    "tofu": ("workspace", "applying"),
}
_INSTANCE_NAMES = {"count": ("count.index",), "for_each": ("each.key", "each.value")}
_OUT_OF_PLACE = {
    "count.index": "count.index can be used only in the body of a block that has count.",
    "each.key": "each.key can be used only in the body of a block that has for_each.",
    "each.value": "each.value can be used only in the body of a block that has for_each.",
    "self": "self can be used only in a provisioner or a postcondition.",
}


class Uses:
    """`of` is keyed by a `Name`, or by ("output", NAME), ("argument", CALL, NAME), ("check", NAME),
    ("provider", NAME, ALIAS), ("import", POSITION) or, for depends_on alone, ("after", *name)."""

    def __init__(self, declared: Declarations) -> None:
        self.problems = Problems()
        self.of: dict[Name, list[Use]] = {}
        self.functions: dict[str, Span] = {}  # All that it calls.
        self.callers: dict[str, set[Name]] = {}  # By function: the keys of `of` that call it.
        self.has_paths = False
        self._declared = declared
        self._check = ""
        self._tried: list[Span] = []
        self._read_values(declared)
        self._read_calls(declared)
        for resource in declared.resources.values():
            with self.problems.about(str(resource.address)):
                self._read_resource(resource)
        for name, check in declared.checks.items():
            self._check = name
            self._add(("check", name), _trees(check.asserts))

    def is_tried(self, span: Span) -> bool:
        """Whether `try` or `can` would catch a failure there."""
        return any(
            one.file == span.file and one.start <= span.start < one.end for one in self._tried
        )

    def _read_values(self, declared: Declarations) -> None:
        for name, variable in declared.variables.items():
            found = self._add(("var", name), _trees(variable.validations))
            found[:] = [use for use in found if use.name != ("var", name)]
        for name, local in declared.locals.items():
            self._add(("local", name), [local.expr])
        for name, output in declared.outputs.items():
            self._add(("output", name), [output.value, *_trees(output.preconditions)])
            self._add_depends_on(("output", name), output.depends_on)

    def _read_calls(self, declared: Declarations) -> None:
        for name, call in declared.calls.items():
            own = _instance_names(call.repetition)
            self._add(("module", name), [call.repetition and call.repetition.expression])
            self._add(("module", name), [ours.key for _, ours in call.providers], own)
            self._add_depends_on(("module", name), call.depends_on)
            for variable, argument in call.arguments.items():
                self._add(("argument", name, variable), [argument], own)
        for (name, alias), provider in declared.providers.items():
            own = _INSTANCE_NAMES["for_each"] if provider.for_each else ()
            self._add(("provider", name, alias), [provider.for_each])
            self._add(("provider", name, alias), [provider.body], own)
        for position, block in enumerate(declared.imports):
            own = _INSTANCE_NAMES["for_each"] if block.for_each else ()
            self._add(("import", str(position)), [block.for_each])
            self._add(("import", str(position)), [block.id, *block.keys], own)
        for removed in declared.removed:
            self._read_provisioners(("removed",), removed.provisioners, tuple(_OUT_OF_PLACE))

    def _read_resource(self, resource: ResourceBlock) -> None:
        name, own = resource.address[:3], _instance_names(resource.repetition)
        self._check = resource.check
        self._add(("keys", *name), [resource.repetition and resource.repetition.expression])
        key = resource.provider_name and resource.provider_name.key
        found = self._add(name, [resource.body, key], own)
        found += self.of["keys", *name]
        self._add_depends_on(name, resource.depends_on)
        for trigger in resource.triggers:
            keys = [one for one in (trigger.key, *trigger.path) if isinstance(one, Expr)]
            self._add(name, keys, own)
            self._note(
                found, Reference(trigger.resource.type, (trigger.resource.name,), trigger.span)
            )
        before = len(found)
        self._add(name, _trees(resource.preconditions), own)
        self._add(name, _trees(resource.postconditions), (*own, "self"))
        for use in [one for one in found[before:] if one.name == name]:
            self.problems.add(use.span, "A condition cannot name its own block. Use self.")
            found.remove(use)
        self._read_provisioners(name, resource.provisioners, (*own, "self"))

    def _read_provisioners(
        self, name: Name, provisioners: Iterable[ProvisionerBlock], allowed: Collection[str]
    ) -> None:
        for one in provisioners:
            for to in references(one.body) if one.when == "destroy" else ():
                if to.root not in ("self", "count", *_FIXED) and str(to) != "each.key":
                    only = "self, count.index, each.key and path"
                    self.problems.add(to.span, f"A destroy-time provisioner can use only {only}.")
            # As in OpenTofu, a provisioner may name its own resource.
            uses = self._add(("provisioner",), [one.body], allowed)
            self.of.setdefault(name, []).extend(use for use in uses if use.name != name)
            uses.clear()

    def _add_depends_on(self, owner: Name, written: Iterable[Reference]) -> None:
        for reference in written:
            found: list[Use] = []
            self._note(found, reference, whole=True)
            if found and found[0].rest and found[0].name[0] != "module":
                message = "Name a whole resource here, not one of its attributes."
                self.problems.add(reference.span, message)
            self.of.setdefault(("after", *owner), []).extend(found)

    def _add(
        self, owner: Name, trees: Iterable[Tree | None], allowed: Collection[str] = ()
    ) -> list[Use]:
        found = self.of.setdefault(owner, [])
        named = ".".join(owner) if owner[0] in ("var", "local", "output", "module", "check") else ""
        for tree in filter(None, trees):
            with self.problems.about(named) if named else nullcontext():
                for reference in references(tree, self.problems):
                    self._note(found, reference, allowed)
            calls = [one for one in walk(tree) if type(one) is Call]
            self.functions |= {one.name: one.span for one in calls}
            for call in calls:
                self.callers.setdefault(call.name.removeprefix("core::"), set()).add(owner)
            self._tried += [one.span for one in calls if one.name in ("try", "can")]
        return found

    def _note(
        self,
        found: list[Use],
        reference: Reference,
        allowed: Collection[str] = (),
        whole: bool = False,
    ) -> None:
        root, path = reference.root, reference.path
        if root in ("count", "each", "self", *_FIXED):
            self.has_paths = self.has_paths or root == "path"
            objection = _misplaced(root, str(path[0]) if path else "", allowed)
        elif use := use_of(reference):
            objection = self._objection(use, whole)
            found += [] if objection else [use]
        else:
            objection = (
                f'"{reference}" is not a whole reference. Add its name, or quote it as text.'
            )
        if objection:
            self.problems.add(reference.span, objection)

    def _objection(self, use: Use, whole: bool) -> str:
        declared, (kind, *_, name) = self._declared, use.name
        known: dict[str, Collection[str]] = {
            "var": declared.variables,
            "local": declared.locals,
            "module": declared.calls,
        }
        if kind in known:
            if name in known[kind]:
                return ""
            return f"{kind}.{name} is not declared.{self.problems.suggest(name, known[kind])}"
        written = ".".join(use.name).removeprefix("managed.")
        resource = declared.resources.get(use.name)
        if resource is None:
            others = (str(one.address) for one in declared.resources.values())
            return f"{written} is not declared.{self.problems.suggest(written, others)}"
        if resource.check not in ("", self._check):
            return f"{written} belongs to a check, and only that can refer to it."
        repeated = resource.repetition.kind if resource.repetition else "enabled"
        if repeated == "count" and use.key is None and use.rest and not whole:
            picks = f"{written}[0].{use.rest[0]} or {written}[*].{use.rest[0]}"
            return f"{written} has count. Pick an instance, as in {picks}."
        if repeated == "enabled" and type(use.key) is int:
            return f"{written} has no count or for_each, so it takes no index."
        return ""


_known: WeakKeyDictionary[Declarations, Uses] = WeakKeyDictionary()


def uses_in(declared: Declarations) -> Uses:
    if declared not in _known:
        _known[declared] = found = Uses(declared)
        del found._declared  # Or the entry would keep its own key alive.
    return _known[declared]


def use_of(reference: Reference) -> Use | None:
    """None unless it names a variable, a local, a call or a resource."""
    root, path = reference.root, reference.path
    count = 2 if root in MODES else 1
    names = [step for step in path[:count] if isinstance(step, str)]
    if len(names) < count or root in ("count", "each", "self", *_FIXED):
        return None
    name = (root, *names) if root in ("var", "local", "module") else ("managed", root, *names)
    name = (MODES[root], *names) if root in MODES else name
    step = reference.steps[count] if reference.steps[count:] else None
    if isinstance(step, Index) and root not in ("var", "local"):
        return Use(name, step.value, path[count + 1 :], reference.span)
    return Use(name, None, path[count:], reference.span)


def _misplaced(root: str, name: str, allowed: Collection[str]) -> str:
    written = root if root == "self" else f"{root}.{name}"
    if written in allowed or name in _FIXED.get(root, ()):
        return ""
    known = [f"{root}.{one}" for one in _FIXED.get(root, ())] or list(_OUT_OF_PLACE)[:3]
    return _OUT_OF_PLACE.get(written, f"There is no {written}. Use {', '.join(known)}.")


def _instance_names(repetition: Repetition | None) -> tuple[str, ...]:
    return _INSTANCE_NAMES.get(repetition.kind, ()) if repetition else ()


def _trees(conditions: Iterable[Condition]) -> list[Expr]:
    return [tree for one in conditions for tree in (one.condition, one.message)]
