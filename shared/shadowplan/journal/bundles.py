"""Bundles in the journal, stored by content, so that a new one costs only what has changed.

A bundle is a blob that lists its files, and each file is a blob of its own. Both are named by a
keyed digest of their content. A small bundle, and any of formats 1 and 2, holds its files itself.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from shadowplan.config.bundle import Bundle
from shadowplan.config.inputs import Sources
from shadowplan.errors import RecordError
from shadowplan.journal import keys
from shadowplan.journal.connection import Script, redis_of
from shadowplan.journal.store import Journal, pages
from shadowplan.recent import Recent

if TYPE_CHECKING:
    from shadowplan.config.model import Config

PREFIX = "bundle:"
FILE_PREFIX = "file:"

_SMALL_BUNDLE_BYTES = 32 << 10
_BATCH_BYTES = 4 << 20
_CACHED_BYTES = 128 << 20
_PARSED_BYTES = 4 << 20  # A guess at what a configuration takes, besides its files.
_TOUCH = Script(Path(__file__).with_name("lua") / "touch_blob.lua")
_GONE = "The journal no longer has this run's files. Give them again."


class _StoredBundle(Bundle, frozen=True, omit_defaults=True, dict=True):
    contents: dict[str, str] = {}  # The name of each file's blob, by place.


def put_bundle(journal: Journal, bundle: Bundle) -> str:
    """Store a bundle and return its name. Retention spares it for a while, cited or not."""
    keyring = journal.keyring
    name = PREFIX + keyring.digest(bundle.digest.encode())
    fields = msgspec.structs.asdict(bundle)
    if bundle.size > _SMALL_BUNDLE_BYTES:
        contents = {}
        for place, digest in bundle.digests.items():
            contents[place] = FILE_PREFIX + keyring.digest(digest.encode())
        _put_contents(journal, {contents[place]: data for place, data in bundle.files.items()})
        fields |= {"files": {}, "contents": contents}
    if not touch_bundle(journal, name):
        journal.durability.put_blob(name, keyring.seal(_StoredBundle(**fields), name))
    return name


def touch_bundle(journal: Journal, name: str) -> bool:
    """Note that a bundle is in use now, and return whether the journal has it."""
    arguments = {"uses": keys.BLOB_USES, "blobs": keys.BLOBS, "name": name}
    return bool(_TOUCH(redis_of(journal), keys.BLOBS, arguments))


def get_bundle(journal: Journal, name: str) -> Bundle:
    sealed = redis_of(journal).hget(keys.BLOBS, name)
    if sealed is None:
        raise RecordError(_GONE)
    fields = msgspec.structs.asdict(journal.keyring.open(sealed, name, _StoredBundle))
    if contents := fields.pop("contents"):
        found = _get_contents(journal, set(contents.values()))
        fields["files"] = {place: found[blob] for place, blob in contents.items()}
    return Bundle(**fields)


def bundle_of(journal: Journal, sources: Sources) -> Bundle:
    return get_bundle(journal, sources.bundle) if sources.bundle else sources.inline_bundle()


def _put_contents(journal: Journal, contents: Mapping[str, bytes]) -> None:
    """Store the files that the journal lacks. They become durable with the bundle that follows."""
    pipeline = redis_of(journal).pipeline(transaction=False)
    # The time comes first, or retention could drop a file between the look and the bundle.
    pipeline.zadd(keys.BLOB_USES, dict.fromkeys(contents, journal.now()))
    for name in contents:
        pipeline.hexists(keys.BLOBS, name)
    waiting = 0
    for name, exists in zip(contents, pipeline.execute()[1:], strict=True):
        if not exists:
            pipeline.hsetnx(keys.BLOBS, name, journal.keyring.seal(contents[name], name))
            waiting += len(contents[name])
        if waiting > _BATCH_BYTES:
            pipeline.execute()
            waiting = 0
    pipeline.execute()


def _get_contents(journal: Journal, names: set[str]) -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    for page in pages(names, 200):
        for name, sealed in zip(page, redis_of(journal).hmget(keys.BLOBS, page), strict=True):
            if sealed is None:
                raise RecordError(_GONE)
            found[name] = journal.keyring.open(sealed, name, bytes)
    return found


class Configs:
    """Parsed configurations, which stacks of one template share. The cache is bounded by bytes."""

    def __init__(self, bundle: Callable[[str], Bundle]) -> None:
        self._bundle = bundle
        self._recent: Recent[Config] = Recent(_CACHED_BYTES, _weight_of)

    def bundle(self, sources: Sources) -> Bundle:
        return self._bundle(sources.bundle) if sources.bundle else sources.inline_bundle()

    def of(self, sources: Sources) -> "Config":
        from shadowplan.config.load import load_config

        key = sources.bundle or sources.inline_bundle().digest, sources.folder
        return self._recent.get(key, lambda: load_config(self.bundle(sources), sources.folder))


def _weight_of(config: "Config") -> int:
    return config.bundle.size + _PARSED_BYTES
