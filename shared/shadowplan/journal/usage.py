"""What fills a journal's Redis."""

import re
from collections import Counter
from collections.abc import Iterator

from shadowplan.journal import keys
from shadowplan.journal.blobs import (
    BUNDLE,
    CONTENT,
    VALUE,
    BlobNames,
    blob_sizes,
    lasting_records,
)
from shadowplan.journal.connection import redis_of
from shadowplan.journal.paging import key_sizes
from shadowplan.journal.sealed import run_records
from shadowplan.journal.store import Journal, pages

FILES, RUNS = "files of stacks and plans", "runs and saved plans"

# The first pattern that matches the start of a key's name says what the key holds.
_KINDS_OF_KEYS = [
    (re.compile(r"sp:journal:\{\d+\}:events:|sp:secret:\{\d+\}:versions:"), "history"),
    (re.compile(r"sp:journal:\{\d+\}:|sp:secret:\{\d+\}:stacks"), "state"),
    (re.compile(r"sp:run:|sp:secret:\{\d+\}:run:"), RUNS),
    (re.compile(r"sp:feed:"), "feeds for shadows"),
    (re.compile(r"sp:shadow:"), "findings and alerts"),
    (re.compile(r"sp:"), "the fleet's other records"),
    (re.compile(r""), "queues, and keys that are not shadowplan's"),
]
_KINDS_OF_BLOBS = {BUNDLE: FILES, CONTENT: FILES, VALUE: "large values in plans", "stack:": "state"}


def usage_by_kind(journal: Journal) -> list[tuple[str, int]]:
    """Return each kind of thing that Redis holds, with its bytes, the largest first."""
    usage: Counter[str] = Counter()
    names = {key.decode(errors="replace") for key in redis_of(journal).scan_iter(count=2000)}
    for page in pages(names - {keys.BLOBS}):
        for key, size in zip(page, key_sizes(redis_of(journal), page), strict=True):
            kind = next(kind for pattern, kind in _KINDS_OF_KEYS if pattern.match(key))
            usage[kind] += size
    for name, size in blob_sizes(journal).items():
        prefix = name.partition(":")[0] + ":"
        usage[_KINDS_OF_BLOBS.get(prefix, "schemas and templates")] += size
    return usage.most_common()


def usage_by_run(journal: Journal, runs: list[str]) -> Iterator[tuple[str, int]]:
    """Yield each run with the bytes that it holds, leaving out files that a stack has too."""
    finder, sizes = BlobNames(journal), blob_sizes(journal)
    lasting = finder.in_records(lasting_records(journal))
    for page in pages(runs, 100):
        own: Counter[str] = Counter()
        named: dict[str, set[str]] = {run: set() for run in page}
        for record in run_records(journal, page):
            own[record.place] += len(record.sealed)
            named[record.place] |= finder.in_records([record])
        for run in page:
            yield run, own[run] + sum(sizes.get(name, 0) for name in named[run] - lasting)
