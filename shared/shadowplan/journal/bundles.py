"""Bundles, each stored once among the journal's blobs, under a keyed digest of its content."""

from collections.abc import Callable

from shadowplan.config.bundle import Bundle
from shadowplan.config.inputs import Sources
from shadowplan.config.load import load_config
from shadowplan.config.model import Config
from shadowplan.errors import RecordError
from shadowplan.journal import keys
from shadowplan.journal.server import now_milliseconds
from shadowplan.journal.store import Journal
from shadowplan.recent import Recent

PREFIX = "bundle:"


def put_bundle(journal: Journal, bundle: Bundle) -> str:
    """Its name. Retention spares it for a while, also if nothing cites it yet."""
    name = PREFIX + journal.keyring.digest(bundle.digest.encode())
    touch_bundle(journal, name)
    if not journal.redis.hexists(keys.BLOBS, name):
        journal.durability.put_blob(name, journal.keyring.seal(bundle, name))
    return name


def touch_bundle(journal: Journal, name: str) -> None:
    journal.redis.zadd(keys.BLOB_USES, {name: now_milliseconds(journal.redis)})


def get_bundle(journal: Journal, name: str) -> Bundle:
    sealed = journal.redis.hget(keys.BLOBS, name)
    if sealed is None:
        raise RecordError("The journal no longer has this run's files. Give them again.")
    return journal.keyring.open(sealed, name, Bundle)


def bundle_of(journal: Journal, sources: Sources) -> Bundle:
    return get_bundle(journal, sources.bundle) if sources.bundle else sources.inline_bundle()


class Configs:
    """Stacks of one template share one parsed configuration."""

    def __init__(self, bundle: Callable[[str], Bundle]) -> None:
        self._bundle = bundle
        self._recent: Recent[Config] = Recent(32)

    def bundle(self, sources: Sources) -> Bundle:
        return self._bundle(sources.bundle) if sources.bundle else sources.inline_bundle()

    def of(self, sources: Sources) -> Config:
        key = sources.bundle or sources.inline_bundle().digest, sources.folder
        return self._recent.get(key, lambda: load_config(self.bundle(sources), sources.folder))
