"""Which files a stack may read, besides its blocks.

A folder is packed whole once anything could open a file in it, since many paths are known only
during a run. A file from outside must have a path that is known now, and must be allowed.
"""

import os
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Literal

import msgspec

from shadowplan.config.blocks.declared import Declared
from shadowplan.config.bundle import Bundle, BundleFiles, is_under
from shadowplan.config.early import EarlyScope
from shadowplan.config.gather.disk import Packer
from shadowplan.config.gather.modules import Found
from shadowplan.config.inputs import state_path
from shadowplan.config.linking.uses import uses_in
from shadowplan.config.model import Repetition, Resource
from shadowplan.language.problems import Problems
from shadowplan.language.static import as_string
from shadowplan.language.syntax import Attribute, Body, Expr
from shadowplan.language.syntax.tree import Call, Traversal
from shadowplan.language.syntax.walk import walk
from shadowplan.values.bridge import to_typed
from shadowplan.values.val import DYNAMIC_VAL, Val, count, string
from shadowplan.values.value import plain

_INSTANCES = 1000  # Of one block, that are tried for their paths.
_Each = Mapping[tuple[str, str], Val]


class _State(msgspec.Struct):
    lineage: str
    outputs: msgspec.Raw


class Reads:
    """`own_folder` says that the root module has one. `names` is whether an outside file that the
    root module names is thereby allowed."""

    def __init__(
        self, packer: Packer, root: Found, *, own_folder: bool, in_folder: bool, names: bool
    ) -> None:
        self.cwd = str(packer.root)
        self.home = os.path.expanduser("~")
        self._packer = packer
        self._root = root
        self._own_folder = own_folder
        self._in_folder = in_folder
        self._names = names
        self.states: dict[str, bytes] = {}
        self._named: set[str] = set()
        self._at_root = True

    def pack(self, variables: Mapping[str, Val]) -> None:
        modules = [one for _, one in self._root.all()]
        if self._own_folder and (
            any(map(self._may_read, modules)) or self._spells_a_file(variables)
        ):
            self._packer.add_whole(".")
        for one in modules[1:]:
            if uses_in(one.declared).has_paths:
                self._packer.add_whole(one.package or one.placed.folder)
        if any(self._may_read(one) or _remote_states(one) for one in modules):
            self._visit(self._root, lambda name: variables.get(name, DYNAMIC_VAL))

    def read_file(self, path: str) -> bytes:
        return self._including(path).read_file(path)

    def file_kind(self, path: str) -> Literal["file", "dir"] | None:
        return self._including(path).file_kind(path)

    def list_files(self, folder: str) -> Iterable[str]:
        return self._including(folder).list_files(folder)

    def left_out(self, folder: str) -> Iterable[str]:
        return self._including(folder).left_out(folder)

    def _including(self, path: str) -> BundleFiles:
        packer, absolute = self._packer, self._absolute(path)
        relative = posixpath.relpath(absolute, self.cwd)
        if not is_under(relative, packer.whole) and not is_under(self.cwd, [absolute]):
            if self._names and (self._at_root or is_under(absolute, self._named)):
                packer.allow(absolute)
            if packer.may_read(absolute):
                packer.add_whole(
                    absolute
                    if posixpath.isabs(path) and not path.startswith(self.cwd)
                    else relative
                )
        known = Bundle(
            packer.files,
            {},
            whole=tuple(packer.whole),
            left_out=tuple(packer.left_out),
            left_out_folders=tuple(packer.left_out_folders),
        )
        return BundleFiles(known, self.cwd, self.home)

    def _read_state(self, path: str, at_root: bool) -> None:
        """Only its outputs are kept."""
        if self._names and at_root:
            self._packer.allow(path)
        if self._packer.may_read(path) and (self._packer.root / path).is_file():
            with suppress(OSError, msgspec.MsgspecError):
                state = msgspec.json.decode((self._packer.root / path).read_bytes(), type=_State)
                self.states[path] = bytes(state.outputs)

    def _absolute(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.cwd, os.path.expanduser(path)))

    def _may_read(self, module: Found) -> bool:
        uses = uses_in(module.declared)
        return (uses.has_paths and self._in_folder) or any(map(_reads, uses.functions))

    def _spells_a_file(self, variables: Mapping[str, Val]) -> bool:
        """A provider or a provisioner may be given a plain relative path."""
        if not self._in_folder:
            return False
        declared = self._root.declared
        if any(one.provisioners for one in declared.resources.values()):
            return True
        trees = [tree for tree, _ in _expressions(declared)]
        texts = {as_string(one) or "" for tree in trees for one in walk(tree)}
        texts |= {text for value in variables.values() for text in _texts(value)}
        here = set(os.listdir(self.cwd))
        return any(text.removeprefix("./").partition("/")[0] in here for text in texts)

    def _visit(self, module: Found, variable: Callable[[str], Val]) -> None:
        at_root, scope = module is self._root, module.scope(variable, self)
        for tree, repetition in _expressions(module.declared):
            calls = [one for one in walk(tree) if isinstance(one, Call) and _reads(one.name)]
            has_path = any(
                isinstance(o, Traversal) and o.source.span.text == "path" for o in walk(tree)
            )
            for each in _instances(repetition, scope) if calls or has_path else ():
                self._at_root, scope.each = at_root, each
                # A condition that is not known yet may hide a call from the whole.
                for call in calls:
                    scope.value(call)
                for text in _texts(scope.value(tree)):
                    if has_path and self._in_folder and text.removeprefix("./").startswith("../"):
                        self._including(text)
        for resource in _remote_states(module):
            given = resource.body.just_attributes(Problems())
            for each in _instances(resource.repetition, scope):
                scope.each = each
                values = {
                    name: plain(to_typed(scope.value(one.expr)).value)
                    for name, one in given.items()
                }
                if values.get("backend") == "local" and isinstance(
                    config := values.get("config") or {}, dict
                ):
                    self._read_state(
                        state_path(config, values.get("workspace") or "default"), at_root
                    )
        for name, child in module.children.items():
            block = module.declared.calls[name]
            reading = any(self._may_read(one) or _remote_states(one) for _, one in child.all())
            for each in _instances(block.repetition, scope) if reading else ():
                self._at_root, scope.each = at_root, each
                for argument in block.arguments.values() if at_root else ():
                    texts = _texts(scope.value(argument))
                    self._named |= {self._absolute(one) for one in texts if "/" in one.strip("/")}
                self._visit(child, child.arguments(block, scope))


def _remote_states(module: Found) -> list[Resource]:
    resources = module.declared.resources.values()
    return [one for one in resources if one.address[:2] == ("data", "terraform_remote_state")]


def _reads(function: str) -> bool:
    return function.removeprefix("core::").startswith(("file", "templatefile", "templatestring"))


def _expressions(declared: Declared) -> Iterator[tuple[Expr, Repetition | None]]:
    yield from ((one.expr, None) for one in declared.locals.values())
    yield from ((one.value, None) for one in declared.outputs.values())
    for provider in declared.providers.values():
        yield from ((one, None) for one in _arguments(provider.body))
    for call in declared.calls.values():
        yield from ((one, call.repetition) for one in call.arguments.values())
    for resource in declared.resources.values():
        for body in (resource.body, *(one.body for one in resource.provisioners)):
            yield from ((one, resource.repetition) for one in _arguments(body))
        for condition in (*resource.preconditions, *resource.postconditions):
            yield condition.condition, resource.repetition
    repeated = [one.repetition for one in declared.calls.values()]
    repeated += [one.repetition for one in declared.resources.values()]
    yield from ((one.expression, None) for one in repeated if one)
    for variable in declared.variables.values():
        yield from ((one.condition, None) for one in variable.validations)


def _arguments(body: Body) -> Iterator[Expr]:
    for entry in body.entries():
        yield from [entry.expr] if isinstance(entry, Attribute) else _arguments(entry.body)


def _instances(repetition: Repetition | None, scope: EarlyScope) -> list[_Each]:
    scope.each = {}
    raw = scope.value(repetition.expression).raw if repetition else None
    found: Iterable[_Each] = [{}]
    if type(raw) is int:
        found = ({("count", "index"): count(index)} for index in range(raw))
    elif type(raw) is dict:
        found = ({("each", "key"): string(k), ("each", "value"): v} for k, v in raw.items())
    elif type(raw) is tuple:
        found = ({("each", "key"): one, ("each", "value"): one} for one in raw)
    return list(islice(found, _INSTANCES))


def _texts(value: Val) -> Iterator[str]:
    if type(value.raw) is str and len(value.raw) < 4096 and value.raw.isprintable():
        yield value.raw
    for member in value.members():
        yield from _texts(member)
