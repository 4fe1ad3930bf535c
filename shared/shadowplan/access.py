"""Reaching the journal that the settings name, or else the embedded default."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from shadowplan.embedded import EmbeddedFleet
from shadowplan.errors import InputError
from shadowplan.journal.failures import reaching
from shadowplan.journal.inspection import Inspector
from shadowplan.journal.store import Journal
from shadowplan.records.keyring import Keyring
from shadowplan.settings import Settings


class Access(NamedTuple):
    """An open journal, with the settings that reached it.

    `settings` has its three URLs and its key filled in.
    """

    settings: Settings
    journal: Journal
    embedded: EmbeddedFleet | None = None


@contextmanager
def open_journal(
    settings: Settings, *, writing: bool = False, worker: bool = False
) -> Iterator[Access]:
    """Inside the block, Redis's failures come out as InfrastructureError.

    `worker` says that the embedded default will be asked for one, so that it can load meanwhile.
    """
    with _joined(settings, worker=worker) as (joined, embedded):
        access = reach_journal(joined, writing=writing)
        with access.journal, reaching(joined.journal_url):
            yield access._replace(embedded=embedded)


@contextmanager
def open_redis(settings: Settings) -> Iterator[tuple[Settings, Inspector]]:
    """Reach Redis as `open_journal` does, even if the key is wrong or a restore is unfinished."""
    with _joined(settings, worker=False) as (joined, _):
        url = joined.journal_url
        with Inspector.connect(url) as inspector, reaching(url):
            yield _with_urls(joined), inspector


def on_embedded(settings: Settings, url: str, key: str) -> Settings:
    allowed = settings.allow_provisioners is not False
    return replace(settings, journal_url=url, key=key, broker_url="", allow_provisioners=allowed)


def keyring_of(settings: Settings) -> Keyring:
    if not settings.key:
        raise InputError(
            "SHADOWPLAN_KEY is not set, and a shared journal needs it. Set it to the journal's "
            "key; for a new journal, make one with `shadowplan keygen`."
        )
    return Keyring(settings.key)


def reach_journal(settings: Settings, *, writing: bool) -> Access:
    url, keyring = settings.journal_url, keyring_of(settings)
    journal = Journal.connect(url, keyring)
    with reaching(url):
        journal.check_key(writing=writing)
    return Access(_with_urls(settings), journal)


def _with_urls(settings: Settings) -> Settings:
    url = settings.journal_url
    return replace(
        settings, broker_url=settings.broker_url or url, findings_url=settings.findings_url or url
    )


@contextmanager
def _joined(settings: Settings, *, worker: bool) -> Iterator[tuple[Settings, EmbeddedFleet | None]]:
    if settings.url and not settings.journal_url:
        raise InputError(
            "This needs the journal itself, and only SHADOWPLAN_URL is set. Run it with "
            "SHADOWPLAN_JOURNAL_URL and SHADOWPLAN_KEY."
        )
    if not settings.embedded:
        yield settings, None
        return
    with closing(EmbeddedFleet(key=settings.key, worker=worker)) as embedded:
        yield on_embedded(settings, embedded.url, embedded.key), embedded
