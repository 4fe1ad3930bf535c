"""Paths, files and templates. Only the host reads."""

import posixpath
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import takewhile

from shadowplan.language.failures import EvalError, UnreachableFile
from shadowplan.language.functions.declare import TEXT, FunctionError, Param, function
from shadowplan.language.functions.encoding.bytes_text import to_base64
from shadowplan.language.functions.host import Host
from shadowplan.language.functions.text.patterns import glob_matcher
from shadowplan.language.problems import NOWHERE, ConfigError
from shadowplan.values.language_value import Val, set_val, string
from shadowplan.values.types import BOOL, DYNAMIC, STRING, set_of

_SECRETIVE = Param(STRING, sees_marks=True)
_WILD = re.compile(r"[*?\[{\\]")


def _clean(path: str) -> str:
    return re.sub("^//", "/", posixpath.normpath(path))


@function("basename", TEXT)
def basename(path: str) -> str:
    return posixpath.basename(path.rstrip("/")) or path[:1] or "."


@function("dirname", TEXT)
def dirname(path: str) -> str:
    return _clean(posixpath.dirname(path))


@function("abspath", TEXT, hosted=True)
def abspath(host: Host, path: str) -> str:
    return _clean(posixpath.join(host.files.cwd, path))


@function("pathexpand", TEXT, hosted=True)
def pathexpand(host: Host, path: str) -> str:
    if not path.startswith("~"):
        return path
    if path[1:2] not in ("", "/", "\\"):
        raise FunctionError("Only your own home folder can be written with ~.", 0)
    return _clean(f"{host.files.home}/{path[1:]}")


@contextmanager
def _worded(*paths: Val) -> Iterator[None]:
    """Turn a failure to read a file into an error of the language that quotes no sensitive path."""
    try:
        yield
    except OSError as error:
        message = error.strerror or str(error)
        if any(path.marks for path in paths):
            message = "Nothing can be read at this sensitive path."
        if isinstance(error, PermissionError):
            raise UnreachableFile(NOWHERE, message) from None
        raise FunctionError(message, 0) from None


def _read(host: Host, path: Val) -> bytes:
    with _worded(path):
        data = host.files.read_file(_clean(pathexpand(host, path.raw)))
    host.spend(len(data) >> 4)
    return data


def _text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise FunctionError("The file {it} is not UTF-8. Read it with filebase64.", 0) from None


def reading(name: str, spell: Callable[[bytes], str]) -> None:
    """Declare a function of one file's bytes."""

    @function(name, _SECRETIVE, hosted=True)
    def read(host: Host, path: Val) -> str:
        return spell(_read(host, path))


reading("file", _text)
reading("filebase64", to_base64)


@function("fileexists", _SECRETIVE, returns=BOOL, hosted=True)
def fileexists(host: Host, path: Val) -> bool:
    with _worded(path):
        kind = host.files.file_kind(_clean(pathexpand(host, path.raw)))
    if kind == "dir":
        raise FunctionError("{it} is a folder, not a file.", 0)
    return kind == "file"


@function("fileset", _SECRETIVE, _SECRETIVE, returns=set_of(STRING), hosted=True)
def fileset(host: Host, folder: Val, pattern: Val) -> Val:
    *steps, last = _clean(f"./{pattern.raw}").split("/")
    fixed = list(takewhile(lambda step: not _WILD.search(step), steps))
    wild = "/".join([*steps[len(fixed) :], last])
    matches = glob_matcher(wild)
    start = _clean(posixpath.join(folder.raw, *fixed))
    with _worded(folder, pattern):
        names = list(host.files.list_files(start)) if host.files.file_kind(start) == "dir" else []
        for withheld in host.files.left_out(start):
            wanted = _may_enter(wild, withheld) if withheld.endswith("/") else matches(withheld)
            # `file_kind` raises an error that says why a file is out of reach.
            if wanted and host.files.file_kind(posixpath.join(start, withheld)) is None:
                raise FileNotFoundError(f"{withheld} is a link that leads to nothing.")
    host.spend(len(names) * (2 + (len(pattern.raw) >> 4)))
    root = abspath(host, folder.raw)
    found = [
        posixpath.relpath(posixpath.join(root, *fixed, name), root)
        for name in names
        if matches(name)
    ]
    return set_val(map(string, found), STRING)


def _may_enter(pattern: str, folder: str) -> bool:
    """Whether the pattern could match a file under the folder."""
    if re.search(r"[{\[][^}\]]*/", pattern):
        return True
    steps, names = pattern.split("/"), folder.rstrip("/").split("/")
    for step, name in zip(steps, names, strict=False):
        if "**" in step:
            return True
        if not glob_matcher(step)(name):
            return False
    return len(steps) > len(names)


def _render(host: Host, source: str, name: str, given: Val, variables: Val) -> Val:
    if variables.type.kind not in ("map", "object"):
        raise FunctionError("The variables must be a map or an object.", 1)
    if not all(key.replace("-", "_").isidentifier() and key[0] != "-" for key in variables.raw):
        raise FunctionError("A variable's name must be letters, digits, _ and -.", 1)
    try:
        return host.render(source, name, variables.raw).marked(variables.marks)
    except UnreachableFile as error:
        raise error.concealed() if given.marks or variables.marks else error from None
    except (EvalError, ConfigError, FunctionError):
        if not given.marks and not variables.marks:
            raise
    raise FunctionError("The template failed, and is sensitive, so no more is shown.", 0)


@function("templatefile", _SECRETIVE, Param(sees_marks=True), returns=DYNAMIC, hosted=True)
def templatefile(host: Host, path: Val, variables: Val) -> Val:
    source = string(_text(_read(host, path))).raw
    return _render(host, source, "(sensitive path)" if path.marks else path.raw, path, variables)


@function("templatestring", _SECRETIVE, Param(lifts="none"), returns=DYNAMIC, hosted=True)
def templatestring(host: Host, source: Val, variables: Val) -> Val:
    return _render(host, source.raw, "", source, variables)
