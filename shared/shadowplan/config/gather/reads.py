"""Finding the files that a stack may read, besides its blocks, and packing them.

The modules are evaluated as far as they can be before a plan, and each path that a file function or
a provider is given is packed. Where a path is known only in part, its known folder is packed. Where
nothing of it is known, the root and the module are.

That is done twice. The second time every variable is unknown, because the same files may run again
with other variables, as in a roll-out. What only that finds is a guess, and is packed if it fits.
"""

import os
import posixpath
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Literal

import msgspec

from shadowplan.config.bundle import BundleFiles, is_above_root, is_under
from shadowplan.config.gather.modules import Found
from shadowplan.config.gather.outlines import HOLE, ExpressionContext, ModuleScope, texts_in
from shadowplan.config.gather.packer import Need, Packer
from shadowplan.config.gather.survey import Site, is_file_function, json_blocks, survey_of
from shadowplan.config.model import ResourceBlock
from shadowplan.config.path_arguments import Role, may_be_path, paths_leading_up, words_of
from shadowplan.config.reach import Reach
from shadowplan.encoding import as_text
from shadowplan.language.problems import ConfigError, Problems, printable
from shadowplan.language.syntax import AttributeNode, BlockNode, Body, Expr, parse_template, tree
from shadowplan.language.syntax.body import DYNAMIC
from shadowplan.language.syntax.embedded import expression_in
from shadowplan.language.syntax.walk import children, walk
from shadowplan.providers.backends.places import local_path
from shadowplan.values.bridge import to_typed
from shadowplan.values.language_value import DYNAMIC_VAL, Val
from shadowplan.values.wire_value import plain

_MOST_VISITS = 200_000  # After so many, each loop is looked at once, with its iterator unknown.
_LARGEST_VARIABLE_FILE = 1 << 20


class _State(msgspec.Struct):
    lineage: str
    outputs: msgspec.Raw


class DiskFiles:
    """The disk as the file functions see it before a plan. Whatever they ask for is packed."""

    def __init__(self, packer: Packer, reach: Reach, *, guessing: bool = False) -> None:
        self.cwd = str(packer.root)
        self.home = os.path.expanduser("~")
        self.at_root = True  # The expression that is being evaluated is the root module's.
        self.named: set[str] = set()  # The places that the root module has handed to others.
        self._packer = packer
        self._trusts_root = reach.named_by_root and not guessing
        self._guessing = guessing
        self._listed_as_left_out: set[str] = set()

    def read_file(self, path: str) -> bytes:
        return self._including(path).read_file(path)

    def file_kind(self, path: str) -> Literal["file", "dir"] | None:
        if self._packer.place_of(path) in self._listed_as_left_out:
            # `fileset` asks only to learn why it is missing, and a pattern names no file exactly.
            return BundleFiles(self._packer.view, self.cwd, self.home).file_kind(path)
        return self._including(path).file_kind(path)

    def list_files(self, folder: str) -> Iterable[str]:
        return self._including(folder).list_files(folder)

    def left_out(self, folder: str) -> Iterable[str]:
        names = list(self._including(folder).left_out(folder))
        self._listed_as_left_out.update(self._packer.place_of(f"{folder}/{name}") for name in names)
        return names

    def trust(self, place: str) -> None:
        """Allow a place outside the checkout, if the root module names it and may do that."""
        packer = self._packer
        is_named = self.at_root or is_under(place, self.named)
        if not (self._trusts_root and is_named):
            return
        if not packer.holds_root(place) and not packer.is_in_checkout(place):
            packer.allow(place)

    def include(self, path: str) -> None:
        packer = self._packer
        if HOLE in path:
            return
        place = packer.place_of(path)
        if self._guessing:
            packer.pack(place, Need.GUESSED, required=False)
            return
        self.trust(place)
        packer.pack(place, Need.LIKELY if os.path.isdir(packer.real(place)) else Need.EXACT)

    def _including(self, path: str) -> BundleFiles:
        self.include(path)
        return BundleFiles(self._packer.view, self.cwd, self.home)


class Reads:
    """Packs what a stack may read. `in_folder` says that its providers see its folder."""

    def __init__(self, packer: Packer, reach: Reach, root: Found, *, in_folder: bool) -> None:
        self.states: dict[str, bytes] = {}  # By path, the outputs of each state file that it reads.
        self.absolute_outputs: set[str] = set()
        self._outputs: set[str] = set()
        self._packer = packer
        self._reach = reach
        self._root = root
        self._in_folder = in_folder
        self._files = DiskFiles(packer, reach)
        self._guessing = False
        self._wanted: dict[str, Need] = {}  # Packed last, and only if they fit.
        self._templates: set[str] = set()
        self._is_lost = False  # Some path is not known at all.
        self._visits = 0
        self._complete = True

    def pack(self, variables: Mapping[str, Val], *, complete: bool) -> None:
        """Pack for these variables. Unless they are `complete`, each stack will add its own."""
        self._complete = complete
        if self._matters(self._root):
            self._visit_module(ModuleScope(self._root, self._files, variables))
            if self._root.declared.variables:
                self._guessing = True
                self._files = DiskFiles(self._packer, self._reach, guessing=True)
                self._visit_module(ModuleScope(self._root, self._files, {}))
        if self._in_folder or self._is_lost:
            self._guess_from_literals(variables)
        if self._is_lost and not complete:
            self._guess_from_other_variables()
        for place, need in sorted(self._wanted.items(), key=_surest_and_deepest):
            self._packer.pack(place, need, required=False)
        for place in self._outputs:
            self._packer.expect_output(place)

    def _matters(self, module: Found) -> bool:
        for _, found in module.all():
            survey = survey_of(found.declared)
            if survey.sites or survey.remote_states or survey.loose_paths:
                return True
        return False

    def _visit_module(self, scope: ModuleScope) -> None:
        module, context = scope.module, scope.context
        survey, at_root = survey_of(module.declared), module is self._root
        self._files.at_root = at_root
        for site in survey.sites:
            for instance in context.for_instances(site.repetition):
                if isinstance(site.content, Expr):
                    self._visit(site.content, instance)
                else:
                    self._visit_body(site, site.content, instance, nested=False)
        if self._in_folder:
            for expression, which in survey.loose_paths:
                self._want(_folder_of(module) if which == "module" else ".", Need.GUESSED)
                for outline in context.outlines(expression):
                    for word in _words_leading_up(outline):
                        self._guess(word)
        if not self._guessing:
            for resource in survey.remote_states:
                self._read_states(resource, context)
        for name, child in module.children.items():
            if self._matters(child):
                self._visit_call(name, context)

    def _visit_call(self, name: str, context: ExpressionContext) -> None:
        scope = context.scope
        call, at_root = scope.module.declared.calls[name], scope.module is self._root
        instances = context.for_instances(call.repetition)
        if self._visits > _MOST_VISITS:
            instances = [context.for_any_instance(call.repetition)]
        for instance in instances:
            self._visits += 100
            self._files.at_root = at_root
            if at_root and self._reach.named_by_root:
                for argument in call.arguments.values():
                    texts = [
                        text for text in texts_in(instance.value(argument)) if _names_a_folder(text)
                    ]
                    self._files.named.update(self._place_of(text) for text in texts)
            self._visit_module(scope.child(name, instance))

    def _visit_body(
        self, site: Site, body: Body, context: ExpressionContext, *, nested: bool
    ) -> None:
        for entry in body.entries():
            if isinstance(entry, AttributeNode):
                self._visit_argument(site, entry, context, nested=nested)
            elif entry.type == DYNAMIC and entry.labels:
                self._visit_dynamic(site, entry, context)
            else:
                self._visit_body(site, entry.body, context, nested=True)

    def _visit_argument(
        self, site: Site, argument: AttributeNode, context: ExpressionContext, *, nested: bool
    ) -> None:
        if blocks := list(json_blocks(argument.expr)):
            for block in blocks:
                self._visit_body(site, block, context, nested=True)
            return
        self._visit(argument.expr, context)
        role = site.role_of(argument.name, nested=nested)
        if role and self._in_folder:
            for outline in context.outlines(argument.expr):
                self._hand_to_provider(outline, role, context.scope.module)

    def _visit_dynamic(self, site: Site, block: BlockNode, context: ExpressionContext) -> None:
        entries = block.body.entries()
        own = {entry.name: entry.expr for entry in entries if isinstance(entry, AttributeNode)}
        if "for_each" not in own:
            return
        self._visit(own["for_each"], context)
        named = own.get("iterator")
        named = expression_in(named) if isinstance(named, tree.Text) else named
        name = named.name if isinstance(named, tree.Variable) else block.labels[0]
        for turn in context.for_pairs(name, own["for_each"]):
            for entry in entries:
                if isinstance(entry, BlockNode):
                    self._visit_body(site, entry.body, turn, nested=True)
                elif entry.name == "content":
                    self._visit_argument(site, entry, turn, nested=True)

    def _visit(self, expression: Expr, context: ExpressionContext) -> None:
        """Pack what each file function in the expression may read, in every turn of its loops."""
        if expression not in survey_of(context.scope.module.declared).reading:
            return
        self._visits += 1
        if isinstance(expression, tree.For):
            self._visit(expression.collection, context)
            exhausted = self._visits > _MOST_VISITS
            turns = (
                [context.for_any_turn(expression)] if exhausted else context.for_turns(expression)
            )
            for turn in turns:
                for part in children(expression)[1:]:
                    self._visit(part, turn)
            return
        if isinstance(expression, tree.CallExpr) and is_file_function(expression.name):
            self._visit_file_function(expression, context)
        for part in children(expression):
            self._visit(part, context)

    def _visit_file_function(self, call: tree.CallExpr, context: ExpressionContext) -> None:
        name = call.name.removeprefix("core::")
        if not call.args:
            return
        if name in ("templatefile", "templatestring", "fileset") and context.value(call).is_known:
            return  # Evaluating it has packed all that it reads.
        outlines = context.outlines(call.args[0])
        if name == "templatestring":
            for source in outlines or {HOLE}:
                self._visit_template(source, context)
            return
        if name == "fileset" and call.args[1:]:
            patterns = {_fixed_part(pattern) for pattern in context.outlines(call.args[1])}
            outlines = {f"{folder}/{pattern}" for folder in outlines for pattern in patterns}
        for outline in outlines:
            place = self._pack_outline(outline, context.scope.module)
            if name == "templatefile":
                self._visit_templates_at(place, context)

    def _visit_templates_at(self, place: str | None, context: ExpressionContext) -> None:
        """Pack what a template that cannot be rendered yet may read."""
        if place is None:
            self._want(".", Need.GUESSED)
        elif data := self._packer.files.get(place):
            self._visit_template(data.decode(errors="replace"), context)

    def _visit_template(self, source: str, context: ExpressionContext) -> None:
        if HOLE in source:
            self._lose(context.scope.module)
        elif "file" in source and source not in self._templates:
            self._templates.add(source)
            with suppress(ConfigError):
                for node in walk(parse_template(source, "", quote=False)):
                    if isinstance(node, tree.CallExpr) and is_file_function(node.name):
                        self._visit_file_function(node, _without_references(node, context))

    def _pack_outline(self, outline: str, module: Found) -> str | None:
        """Pack what a file function may read, and return its place if the whole path is known."""
        if HOLE not in outline:
            path = os.path.expanduser(outline)
            self._files.include(path)
            return self._packer.place_of(path)
        self._want_known_folder(outline, module)
        return None

    def _hand_to_provider(self, outline: str, role: Role, module: Found) -> None:
        if role == "run":
            # A program may read anything, most likely what lies beside it.
            self._packer.pack(".", Need.GUESSED)
            self._packer.pack(_folder_of(module), Need.GUESSED)
            self._hand_to_program(outline)
        if not may_be_path(outline) or (role in ("run", "maybe") and outline.startswith(HOLE)):
            return
        if posixpath.isabs(outline) or outline.startswith("~"):
            # The provider will open it on the worker's own disk.
            if role == "write" and outline[0] == "/" and HOLE not in outline:
                self.absolute_outputs.add(printable(posixpath.normpath(outline)))
            known = _known_folder(outline) if HOLE in outline else outline
            if outline[0] == "~" or not self._packer.is_in_checkout(self._place_of(known)):
                return
        if HOLE in outline:
            self._want_known_folder(outline, module)
            return
        place = self._place_of(outline)
        if role == "write":
            self._outputs.add(place)
        if role in ("run", "maybe") and not os.path.lexists(self._packer.real(place)):
            return
        if self._guessing or (role in ("run", "maybe") and is_above_root(place)):
            self._want(place, Need.GUESSED)
            return
        self._files.trust(place)
        self._packer.pack(place, Need.EXACT, required=role in ("read", "run"))

    def _want_known_folder(self, outline: str, module: Found) -> None:
        if outline.startswith(HOLE):
            self._lose(module)
            return
        place = self._place_of(_known_folder(outline))
        self._files.trust(place)
        self._want(place, self._need)
        if outline.startswith(f"{module.placed.folder}/{HOLE}"):
            self._is_lost = True  # What follows may well start with "../".

    def _lose(self, module: Found) -> None:
        """Note a path of which nothing is known."""
        self._is_lost = True
        self._want(".", self._need)
        self._want(_folder_of(module), self._need)
        if self._need > Need.GUESSED:
            home = os.path.realpath(os.path.expanduser("~"))
            for allowed in map(os.path.realpath, self._reach.allowed):
                if not is_under(home, [allowed]):
                    self._want(os.path.relpath(allowed, self._packer.real(".")), Need.LIKELY)

    def _guess_from_literals(self, variables: Mapping[str, Val]) -> None:
        """Pack what any text in the stack names, since it may find its way to a provider."""
        texts = {text for value in variables.values() for text in texts_in(value)}
        if not self._has_folder:
            return
        self._files = DiskFiles(self._packer, self._reach, guessing=True)  # It trusts nothing.
        self._guessing = True
        here = set(os.listdir(self._packer.root))
        for _, module in self._root.all():
            for text in survey_of(module.declared).literals | texts:
                first = text.removeprefix("./").partition("/")[0]
                if first in here:
                    self._want(first, Need.GUESSED)
                elif first == "..":
                    self._guess(text)
                    self._guess(f"{module.placed.folder}/{text}")

    def _guess_from_other_variables(self) -> None:
        """Pack what the stacks' variables may name: those that they have, and any in git."""
        paths = set(self._reach.likely)
        for file in self._packer.tracked_variable_files():
            with suppress(OSError):
                if not file.is_symlink() and file.stat().st_size < _LARGEST_VARIABLE_FILE:
                    paths |= paths_leading_up(as_text(file.read_bytes(), "replace"))
        for path in sorted(paths):
            self._guess(path)

    def _hand_to_program(self, outline: str) -> None:
        """Pack what a command line or a program's input names beside the root."""
        for word in _words_leading_up(outline):
            place = self._guess(word)
            if place and HOLE not in word and not self._guessing:
                self._want(place, Need.EXACT)
            if place and os.path.isfile(self._packer.real(place)):
                self._guess(posixpath.dirname(place))

    def _guess(self, outline: str) -> str | None:
        """Pack what a text names, and return its place, if it is something beside the root."""
        if not may_be_path(outline):
            return None
        place = self._place_of(_known_folder(outline) if HOLE in outline else outline)
        real = self._packer.real(place)
        if is_above_root(place) or not os.path.exists(real):
            return None
        self._files.trust(place)
        self._want(place, Need.GUESSED if self._packer.is_in_checkout(place) else self._need)
        return place

    def _read_states(self, resource: ResourceBlock, context: ExpressionContext) -> None:
        """Keep the outputs of each local state file that `terraform_remote_state` names."""
        given = resource.body.just_attributes(Problems())
        for instance in context.for_instances(resource.repetition):
            values = {}
            for name, argument in given.items():
                values[name] = plain(to_typed(instance.value(argument.expr)).value)
            config = values.get("config") or {}
            if values.get("backend") == "local" and isinstance(config, dict):
                self._read_state(local_path(config, values.get("workspace") or "default"))

    def _read_state(self, path: str) -> None:
        if HOLE in path:
            return
        self._files.trust(self._place_of(path))
        file = self._packer.root / path
        if self._packer.may_read(path) and os.path.isfile(file):
            with suppress(OSError, msgspec.MsgspecError):
                self.states[path] = bytes(
                    msgspec.json.decode(file.read_bytes(), type=_State).outputs
                )

    def _want(self, place: str, need: Need) -> None:
        self._wanted[place] = max(need, self._wanted.get(place, need))

    def _place_of(self, path: str) -> str:
        return self._packer.place_of(os.path.expanduser(path))

    @property
    def _need(self) -> Need:
        """A run that lacks variables gets them from each stack, so its guesses are likely."""
        return Need.GUESSED if self._guessing and self._complete else Need.LIKELY

    @property
    def _has_folder(self) -> bool:
        return self._root.placed.files != ("",)


def _folder_of(module: Found) -> str:
    return module.package or module.placed.folder


def _names_a_folder(text: str) -> bool:
    return "/" in text.strip("/") and may_be_path(text)


def _words_leading_up(outline: str) -> set[str]:
    return {word for word in (outline, *words_of(outline)) if "../" in word}


def _known_folder(outline: str) -> str:
    return posixpath.dirname(outline.partition(HOLE)[0]) or "."


def _fixed_part(pattern: str) -> str:
    """Return the outline of the paths that a pattern of `fileset` matches."""
    for position, character in enumerate(pattern):
        if character in "*?[{\\":
            return pattern[:position] + HOLE
    return pattern


def _without_references(call: tree.CallExpr, context: ExpressionContext) -> ExpressionContext:
    """Return a context in which each name is unknown, as a template's own variables are."""
    names = {node.name: DYNAMIC_VAL for node in walk(call) if isinstance(node, tree.Variable)}
    return ExpressionContext(context.scope, names)


def _surest_and_deepest(wanted: tuple[str, Need]) -> tuple[int, bool, int]:
    place, need = wanted
    return -need, is_above_root(place), len(place) if is_above_root(place) else -len(place)
