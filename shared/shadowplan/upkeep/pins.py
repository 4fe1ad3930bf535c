"""What shadows need retention to keep: jobs that they have yet to read, and open findings.

A group's findings may be in a Redis that production is not given, or cannot reach just now. Any job
that such a group has read may then be behind a finding, so it is treated as having read nothing.
That protects its findings up to the limits of retention, and no further.
"""

import logging
from contextlib import suppress
from typing import NamedTuple

import msgspec

from shadowplan.access import Access
from shadowplan.errors import InfrastructureError, InputError, RecordError, WrongKeyError
from shadowplan.journal.feeds import Feeds
from shadowplan.journal.keys import instance_id
from shadowplan.journal.store import Journal
from shadowplan.planning.records import PhaseRecord
from shadowplan.records.events import RUNS, RunEvent
from shadowplan.replay.findings.store import open_findings

_EVENTS_OF_A_RUN = 8  # Of one instance, with its intents and a replacement's two steps.

log = logging.getLogger(__name__)


class Pins(NamedTuple):
    read_through: dict[int, int]  # Partition -> the last entry that every group is done with.
    pinned: dict[str, set[int]]  # Instance id -> numbers of events.
    unseen: list[str]  # Groups whose findings could not be read.
    interrupted: bool  # Theirs may be in a Redis that is given, and did not answer.


def read_pins(access: Access) -> Pins:
    """Ask the feeds and every findings Redis what retention must keep."""
    # Positions first: a shadow stores a finding before it acknowledges the job.
    positions = Feeds(access.journal).positions()
    settings, seen, failed = access.settings, set[str](), False
    pinned: dict[str, set[int]] = {}
    for url in dict.fromkeys((settings.findings_url, *settings.staging_findings_urls)):
        try:
            with open_findings(access, url) as findings:
                for instance, numbers in findings.pinned().items():
                    pinned.setdefault(instance, set()).update(numbers)
                seen.update(status.group.name for status in findings.groups())
        except (InfrastructureError, InputError) as error:
            log.warning("The findings cannot be read. %s", error)
            failed = True
    read_through: dict[int, int] = {}
    for group, by_partition in positions.items():
        for partition, position in by_partition.items():
            done = position.consumed if group in seen else 0
            read_through[partition] = min(done, read_through.get(partition, done))
    unseen = sorted(positions.keys() - seen)
    _pin_runs(access.journal, pinned)
    return Pins(read_through, pinned, unseen, failed and bool(unseen))


def _pin_runs(journal: Journal, pinned: dict[str, set[int]]) -> None:
    """Pin what each pinned run is replayed from, too: its plan's record and its jobs' events."""
    pending: list[tuple[str, int]] = []
    for instance, numbers in pinned.items():
        if instance.endswith(f"/{RUNS}"):
            pending += [(instance, number) for number in numbers]
    while pending:
        (entry,) = journal.entries([pending.pop()])
        with suppress(RecordError, WrongKeyError):
            if not (entry and isinstance(event := entry.open(journal.keyring), RunEvent)):
                continue
            record = msgspec.msgpack.decode(event.record, type=PhaseRecord)
            if record.plan:
                pinned[entry.instance].add(record.plan)
                pending.append((entry.instance, record.plan))
            for address, head in record.heads.items():
                own = pinned.setdefault(instance_id(record.goal.stack, address), set())
                own.update(range(max(1, head - _EVENTS_OF_A_RUN), head + 1))
