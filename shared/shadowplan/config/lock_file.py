"""`.terraform.lock.hcl`: the version of each provider, and the hashes of its packages."""

import json
from collections.abc import Iterable

from shadowplan.addresses.sources import short_source
from shadowplan.config.blocks.arguments import Arguments
from shadowplan.config.blocks.declared import parse_bytes
from shadowplan.config.bundle import LOCK_FILE
from shadowplan.config.model import Lock
from shadowplan.language.forms import as_string
from shadowplan.language.problems import Problems
from shadowplan.language.syntax import BodySchema
from shadowplan.providers.versions import is_version

_FILE = BodySchema(blocks={"provider": ("source",)})
_PROVIDER = BodySchema(("version", "constraints", "hashes"), required=("version",))


def read_locks(data: bytes, shown: str, problems: Problems) -> dict[str, Lock]:
    """Return what a run must use, by short source.

    A team that uses both tools may have a provider under both public hosts. OpenTofu's entry then
    picks the version, and either registry's build of that version will do.
    """
    locks: dict[str, Lock] = {}
    for entry in sorted(read_entries(data, shown, problems)):
        source = short_source(entry.source)
        first = locks.setdefault(source, entry)
        if first is not entry and first.version == entry.version:
            locks[source] = first._replace(hashes=first.hashes + entry.hashes)
    return locks


def read_entries(data: bytes, shown: str, problems: Problems) -> list[Lock]:
    body = parse_bytes(LOCK_FILE, data, shown, problems)
    if not body:
        return []
    entries = []
    for block in body.take(_FILE, problems)[0].blocks:
        given = Arguments.of(block.body, _PROVIDER, problems)
        version = given.text("version")
        if not is_version(version):
            given.refuse("version", "This is not a version. Run `shadowplan init --upgrade`.")
        hashes = tuple(filter(None, map(as_string, given.items("hashes"))))
        entries.append(Lock(block.labels[0], version, given.text("constraints"), hashes))
    return entries


def write_entries(entries: Iterable[Lock]) -> str:
    blocks = ['# Written by "shadowplan init". "tofu init" keeps it up as well.\n']
    for lock in sorted(entries):
        lines = [f"provider {json.dumps(lock.source)} {{"]
        if lock.constraints:
            lines += [f'  version     = "{lock.version}"', f'  constraints = "{lock.constraints}"']
        else:
            lines.append(f'  version = "{lock.version}"')
        lines.append("  hashes = [")
        lines += [f"    {json.dumps(text)}," for text in sorted(lock.hashes)]
        lines += ["  ]", "}\n"]
        blocks.append("\n".join(lines))
    return "\n".join(blocks)
