"""`.terraform.lock.hcl`: the version of each provider, and the hashes of its packages."""

import json
from collections.abc import Mapping

from shadowplan.addresses.sources import short_source
from shadowplan.config.blocks.arguments import Arguments
from shadowplan.config.blocks.declared import parse_bytes
from shadowplan.config.bundle import LOCK_FILE
from shadowplan.config.model import Lock
from shadowplan.language.problems import Problems
from shadowplan.language.static import as_string
from shadowplan.language.syntax import BodySchema
from shadowplan.providers.versions import is_version

_FILE = BodySchema(blocks={"provider": ("source",)})
_PROVIDER = BodySchema(("version", "constraints", "hashes"), required=("version",))


def read_locks(data: bytes, shown: str, problems: Problems) -> dict[str, Lock]:
    """By short source."""
    body, locks = parse_bytes(LOCK_FILE, data, shown, problems), {}
    for block in body.take(_FILE, problems)[0].blocks if body else ():
        given = Arguments.of(block.body, _PROVIDER, problems)
        if not is_version(version := given.text("version")):
            given.refuse("version", "This is not a version. Run `shadowplan init --upgrade`.")
        hashes = tuple(filter(None, map(as_string, given.items("hashes"))))
        source = block.labels[0]
        locks[short_source(source)] = Lock(source, version, given.text("constraints"), hashes)
    return locks


def write_locks(locks: Mapping[str, Lock]) -> str:
    blocks = ['# Written by "shadowplan init". "tofu init" keeps it up as well.\n']
    for lock in sorted(locks.values()):
        lines = [f"provider {json.dumps(lock.source)} {{"]
        if lock.constraints:
            lines += [f'  version     = "{lock.version}"', f'  constraints = "{lock.constraints}"']
        else:
            lines.append(f'  version = "{lock.version}"')
        lines += [
            "  hashes = [",
            *(f"    {json.dumps(h)}," for h in sorted(lock.hashes)),
            "  ]",
            "}\n",
        ]
        blocks.append("\n".join(lines))
    return "\n".join(blocks)
