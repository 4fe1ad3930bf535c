"""The paths in one call to a provider: whether it may touch the stack's files, and may be made.

A provider must see what it would see under `tofu`. In a copy of the bundle it would not notice that
a file was left out of a folder, and would make a smaller archive, so such a call is refused.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from shadowplan.config.bundle import Bundle, BundleFiles, at_and_above, why_not_packed, within
from shadowplan.config.path_arguments import PLAIN_FILE_TYPES, Role, may_be_path, role_of
from shadowplan.language.functions.declare import FunctionError
from shadowplan.language.functions.text.patterns import glob_matcher
from shadowplan.language.problems import printable
from shadowplan.lifecycle.jobs import AnyJob, ProvisionJob, Subject
from shadowplan.recent import Recent
from shadowplan.values import exact_json
from shadowplan.values.schema import BlockSchema, Schema
from shadowplan.values.wire_value import WireValue, bare, children

_HAS_EXTENSION = re.compile(r".*\.[A-Za-z]\w{0,5}")


class GivenPath(NamedTuple):
    """A text in a provider's arguments that could be a path."""

    text: str
    argument: str
    role: Role | None

    @property
    def place(self) -> str:
        return posixpath.normpath(self.text.removeprefix("file://"))

    @property
    def is_relative(self) -> bool:
        return not self.text.removeprefix("file://").startswith(("/", "~"))


def has_path_arguments(schema: Schema, mode: str, type_: str) -> bool:
    key = schema.digest, mode, type_
    return _with_paths.get(
        key, lambda: _has_path_arguments(schema.block, mode, type_, nested=False)
    )


_with_paths: Recent[bool] = Recent(4096)


def paths_in_job(job: AnyJob, schema: Schema) -> list[GivenPath]:
    """Return what could be paths in a job's config and in the object that it starts from."""
    values = []
    if not isinstance(job, ProvisionJob) and job.config:
        values.append(schema.codec.decode(job.config.value))
    if job.stored and job.stored.attributes:
        values.append(exact_json.loads(job.stored.attributes))
    mode, type_ = job.subject.mode, job.subject.type
    return [path for value in values for path in paths_in(value, schema.block, mode, type_)]


def _has_path_arguments(block: BlockSchema, mode: str, type_: str, *, nested: bool) -> bool:
    if any(role_of(mode, type_, name, nested=nested) for name in block.attributes):
        return True
    inner = (member.block for member in block.nested.values())
    return any(_has_path_arguments(block, mode, type_, nested=True) for block in inner)


def paths_in(
    value: WireValue, block: BlockSchema, mode: str, type_: str, *, nested: bool = False
) -> Iterator[GivenPath]:
    """Yield each text of an object that could be a path, leaving out what its provider computes."""
    members = bare(value)
    if not isinstance(members, dict):
        return
    for name, member in members.items():
        if inner := block.nested.get(name):
            for _, inner_value in inner.objects(member):
                yield from paths_in(inner_value, inner.block, mode, type_, nested=True)
        elif (attribute := block.attributes.get(name)) and (
            attribute.required or attribute.optional
        ):
            role = role_of(mode, type_, name, nested=nested)
            for text in _texts(member):
                if may_be_path(text.removeprefix("file://")) and "\0" not in text:
                    yield GivenPath(text, name, role)


def paths_among(value: WireValue) -> list[GivenPath]:
    """Return each text that could be a path, in a value whose schema is not known."""
    return [GivenPath(text, "", None) for text in _texts(value) if may_be_path(text)]


def may_touch(path: GivenPath, given: Bundle, written: Collection[str]) -> bool:
    """Return whether a provider that is given this text may open a file of the stack's."""
    if not path.is_relative:
        return False
    if path.role in ("read", "write", "run") or path.text.startswith(("./", "../")):
        return True
    looks_like_a_file = path.text == "." or _HAS_EXTENSION.fullmatch(path.text)
    if path.role == "maybe" and path.argument not in ("source", "context") and looks_like_a_file:
        return True
    return path.place in written or given.holds(path.place)


def why_unreadable(
    subject: Subject,
    config: WireValue,
    schema: Schema,
    files: BundleFiles,
    written: Collection[str],
    *,
    trusted: bool,
) -> str | None:
    """Return why a provider would not read what it would under `tofu`, or None if it would.

    `written` are the places of the files that the stack's jobs wrote. Only a `trusted` stack's
    provider sees the rest of this machine's disk.
    """
    for path in paths_in(config, schema.block, subject.mode, subject.type):
        if path.role != "read" or path.text.startswith("~"):
            continue
        if path.is_relative:
            why = _why_not_in_folder(path, subject.type, config, files, written)
            why = why or _why_links_mislead(path, subject.type, config, files, written)
        else:
            why = _why_not_on_this_disk(path, files, trusted)
        if why:
            return printable(why)
    return None


def _why_not_in_folder(
    path: GivenPath, type_: str, config: WireValue, files: BundleFiles, written: Collection[str]
) -> str | None:
    given, place = files.bundle, files.place(path.place)
    if place in written or place in given.files:
        return None
    if entry := given.withheld_by(place):
        rebuilt = within(entry, written, files.cwd)
        return None if rebuilt else given.why_left_out(path.text, entry)
    if not given.covers(place):
        is_made_here = place not in given.folders and within(place, written, files.cwd)
        is_surely_a_file = type_ in PLAIN_FILE_TYPES or place in given.folders
        return why_not_packed(path.text) if is_surely_a_file and not is_made_here else None
    excludes = _excludes(config) if type_ == "archive_file" else []
    for entry, name in within(place, given.left_out, files.cwd).items():
        is_ours = posixpath.basename(entry) == ".shadowplan"
        is_rebuilt = entry in written or within(entry, written, files.cwd)
        if not is_ours and not is_rebuilt and not _is_excluded(name, excludes):
            cure = " Or name it in `excludes`." if type_ == "archive_file" else ""
            why = given.why_left_out(entry, entry)
            return f"The provider would miss a part of {path.argument}. {why}{cure}"
    return None


def _why_links_mislead(
    path: GivenPath, type_: str, config: WireValue, files: BundleFiles, written: Collection[str]
) -> str | None:
    """Check for the two ways in which a link differs from the copy that a provider gets."""
    given, place = files.bundle, files.place(path.place)
    if not given.links:
        return None
    excludes = _excludes(config) if type_ == "archive_file" else []
    members = bare(config)
    if isinstance(members, dict) and bare(members.get("exclude_symlink_directories")) is True:
        for link, name in within(place, given.links, files.cwd).items():
            if link in given.folders and not _is_excluded(name, excludes):
                return (
                    f"{link} is a link, but a worker has a copy of its folder, which "
                    "exclude_symlink_directories would not leave out. Name it in `excludes`."
                )
    unwritten = _other_names(given.links, written, files.cwd)
    inside = within(place, unwritten, files.cwd)
    missed = [other for other, name in inside.items() if not _is_excluded(name, excludes)]
    if other := (place if place in unwritten else min(missed, default=None)):
        return (
            f"The stack has written {unwritten[other]}, and a link makes that {other} too. A "
            "worker has copies in place of links, so the provider would miss it. Write and read "
            "that file by the same path."
        )
    return None


def _other_names(links: Mapping[str, str], written: Collection[str], cwd: str) -> dict[str, str]:
    """Return the places that links make the same as a written file, each with that file."""
    twins = defaultdict(list)
    for link, target in links.items():
        if target:
            twins[link].append(target)
            twins[target].append(link)
    found = {}
    for file in written:
        for place in filter(twins.__contains__, at_and_above(file)):
            name = posixpath.relpath(posixpath.join(cwd, file), posixpath.join(cwd, place))
            for twin in twins[place]:
                found[posixpath.normpath(f"{twin}/{name}")] = file
    return {other: file for other, file in found.items() if other not in written}


def _why_not_on_this_disk(path: GivenPath, files: BundleFiles, trusted: bool) -> str | None:
    """Check an absolute path into the checkout, which leads to this machine's own disk."""
    given, place = files.bundle, files.place(path.place)
    if posixpath.isabs(place) or path.place in given.absolute_outputs:
        return None
    sent = [place] if place in given.files else within(place, given.files, files.cwd)
    for file in sent:
        on_disk = Path(posixpath.normpath(posixpath.join(files.cwd, file)))
        if not (trusted and _holds(on_disk, given.files[file])):
            return (
                f"{path.argument} is an absolute path, and this worker's {on_disk} is not the file "
                "that was sent. Write the path with path.module, and without abspath or path.cwd."
            )
    return None


def _holds(file: Path, data: bytes) -> bool:
    with suppress(OSError):
        return file.is_file() and file.stat().st_size == len(data) and file.read_bytes() == data
    return False


def _excludes(config: WireValue) -> list[str]:
    members = bare(config)
    return list(_texts(members.get("excludes"))) if isinstance(members, dict) else []


def _is_excluded(name: str, patterns: Sequence[str]) -> bool:
    """Return whether a pattern matches the name, a folder above it, or all that is beneath it."""
    for pattern in patterns:
        try:
            matches = glob_matcher(posixpath.normpath(pattern))
        except FunctionError:
            continue
        if any(matches(folder) for folder in at_and_above(name) if folder.strip("./")):
            return True
        if matches(f"{name}/\x01"):
            return True
    return False


def _texts(value: WireValue) -> Iterator[str]:
    if isinstance(text := bare(value), str):
        yield text
    else:
        for _, child in children(value):
            yield from _texts(child)
