"""Where one folder's blocks may touch the disk. Nothing is evaluated here."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary

from shadowplan.config.blocks.declared import Declarations
from shadowplan.config.gather.outlines import texts_in
from shadowplan.config.model import Condition, Repetition, ResourceBlock
from shadowplan.config.path_arguments import PLAIN_FILE_TYPES, Role, may_be_path, role_of
from shadowplan.language.forms import as_string
from shadowplan.language.references import reference_at
from shadowplan.language.syntax import AttributeNode, Body, Expr, tree
from shadowplan.language.syntax.body import DocumentBody
from shadowplan.language.syntax.walk import children


class Site(NamedTuple):
    """An expression or a body. `mode` and `type` are set for a body that a provider is given."""

    content: Expr | Body
    repetition: Repetition | None = None
    mode: str = ""
    type: str = ""

    def role_of(self, name: str, *, nested: bool) -> Role | None:
        if self.mode == "provisioner":
            return "run"
        return role_of(self.mode, self.type, name, nested=nested) if self.mode else None


@dataclass
class Survey:
    sites: list[Site] = field(default_factory=list)  # Those with a file function or a path.
    reading: set[Expr] = field(default_factory=set)  # Each that is or holds a file function's call.
    # Expressions with `path.module` or the like whose use is not clear, each with which it is.
    loose_paths: list[tuple[Expr, str]] = field(default_factory=list)
    literals: set[str] = field(default_factory=set)  # Texts whose use is not clear.
    remote_states: list[ResourceBlock] = field(default_factory=list)

    def note(self, expression: Expr, *, is_clear: bool, whole: Expr | None = None) -> bool:
        """Look through an expression, and return whether it calls a file function.

        `is_clear` says that the expression's use is known. `whole` is the text that it is part of.
        """
        if not is_clear:
            reference = reference_at(expression)
            if reference and reference.root == "path" and reference.path:
                self.loose_paths.append((whole or expression, str(reference.path[0])))
            elif (text := as_string(expression)) and may_be_path(text):
                self.literals.add(text)
        reads = isinstance(expression, tree.CallExpr) and is_file_function(expression.name)
        if isinstance(expression, tree.Template | tree.CallExpr):
            whole = whole or expression
        found = reads
        for position, child in enumerate(children(expression)):
            is_path = reads and position == 0
            found |= self.note(child, is_clear=is_clear or is_path, whole=None if reads else whole)
        if found:
            self.reading.add(expression)
        return found


_surveys: WeakKeyDictionary[Declarations, Survey] = WeakKeyDictionary()


def survey_of(declared: Declarations) -> Survey:
    if declared not in _surveys:
        _surveys[declared] = _survey(declared)
    return _surveys[declared]


def is_file_function(name: str) -> bool:
    return name.removeprefix("core::").startswith(("file", "templatefile", "templatestring"))


def json_blocks(expression: Expr) -> Iterator[Body]:
    """Yield an argument of JSON as nested blocks, which it may be: only a schema could tell."""
    items = expression.items if isinstance(expression, tree.TupleOf) else (expression,)
    for item in items:
        if isinstance(item, tree.Members):
            yield DocumentBody(item.items, item.span)


def _survey(declared: Declarations) -> Survey:
    survey = Survey()
    for site in _sites(declared):
        if isinstance(site.content, Expr):
            matters = survey.note(site.content, is_clear=False)
        else:
            matters = _note_body(survey, site, site.content, nested=False)
        if matters:
            survey.sites.append(site)
    for variable in declared.variables.values():
        if variable.default:
            survey.literals.update(filter(may_be_path, texts_in(variable.default)))
    for resource in declared.resources.values():
        if resource.address[:2] == ("data", "terraform_remote_state"):
            survey.remote_states.append(resource)
    return survey


def _note_body(survey: Survey, site: Site, body: Body, *, nested: bool) -> bool:
    matters = False
    for entry in body.entries():
        if not isinstance(entry, AttributeNode):
            matters |= _note_body(survey, site, entry.body, nested=True)
        elif blocks := list(json_blocks(entry.expr)):
            for block in blocks:
                matters |= _note_body(survey, site, block, nested=True)
            matters |= survey.note(entry.expr, is_clear=True)
        else:
            role = site.role_of(entry.name, nested=nested)
            is_clear = role is not None and site.type in PLAIN_FILE_TYPES
            matters |= survey.note(entry.expr, is_clear=is_clear) or role is not None
    return matters


def _sites(declared: Declarations) -> Iterator[Site]:
    """Yield all that the folder's blocks evaluate."""
    for local in declared.locals.values():
        yield Site(local.expr)
    conditions: list[Condition] = []
    for variable in declared.variables.values():
        conditions += variable.validations
    for output in declared.outputs.values():
        yield Site(output.value)
        conditions += output.preconditions
    for check in declared.checks.values():
        conditions += check.asserts
    for condition in conditions:
        yield from (Site(condition.condition), Site(condition.message))
    for provider in declared.providers.values():
        yield from _repeated(provider.for_each, [Site(provider.body, mode="provider")])
    for block in declared.imports:
        parts = [block.id, getattr(block, "identity", None), *block.keys]
        yield from _repeated(block.for_each, [Site(part) for part in parts if part])
    for call in declared.calls.values():
        yield from _with(call.repetition, [Site(value) for value in call.arguments.values()])
    for resource in declared.resources.values():
        yield from _with(resource.repetition, list(_resource_sites(resource)))
    for removed in declared.removed:
        for provisioner in removed.provisioners:
            yield Site(provisioner.body, mode="provisioner")


def _resource_sites(resource: ResourceBlock) -> Iterator[Site]:
    address = resource.address
    is_builtin = address.type in ("terraform_data", "terraform_remote_state")
    yield Site(resource.body, mode="" if is_builtin else address.mode, type=address.type)
    for provisioner in resource.provisioners:
        yield Site(provisioner.body, mode="provisioner")
    for condition in (*resource.preconditions, *resource.postconditions):
        yield from (Site(condition.condition), Site(condition.message))


def _repeated(for_each: Expr | None, sites: list[Site]) -> Iterator[Site]:
    return _with(Repetition("for_each", for_each) if for_each else None, sites)


def _with(repetition: Repetition | None, sites: list[Site]) -> Iterator[Site]:
    if repetition:
        yield Site(repetition.expression)
    for site in sites:
        yield site._replace(repetition=repetition)
