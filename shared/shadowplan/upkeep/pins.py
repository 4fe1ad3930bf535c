"""What shadows need retention to keep: jobs that they have yet to read, and open findings.

A group's findings may be in a Redis that production is not given, or cannot reach just now. Any job
that such a group has read may then be behind a finding, so it is treated as having read nothing.
That protects its findings up to the limits of retention, and no further.
"""

import logging
from typing import NamedTuple

import redis

from shadowplan.access import Access, connected
from shadowplan.errors import InputError
from shadowplan.journal.connection import explain
from shadowplan.journal.feeds import Feeds
from shadowplan.journal.urls import shown_url
from shadowplan.replay.findings.store import Findings

log = logging.getLogger(__name__)


class Holds(NamedTuple):
    read_through: dict[int, int]  # Partition -> the last entry that every group is done with.
    pinned: dict[str, set[int]]  # Instance id -> numbers of events.
    unseen: list[str]  # Groups whose findings could not be read.
    interrupted: bool  # Theirs may be in a Redis that is given, and did not answer.


def read_holds(access: Access) -> Holds:
    # Positions first: a shadow stores a finding before it acknowledges the job.
    positions = Feeds(access.journal.redis).positions()
    settings, seen, failed = access.settings, set[str](), False
    pinned: dict[str, set[int]] = {}
    for url in dict.fromkeys((settings.findings_url, *settings.staging_findings_urls)):
        try:
            with connected(access, url) as client:
                findings = Findings(client, access.journal.keyring)
                for instance, numbers in findings.pinned().items():
                    pinned.setdefault(instance, set()).update(numbers)
                seen.update(status.group.name for status in findings.groups())
        except redis.RedisError as error:
            log.warning("The findings Redis at %s %s", shown_url(url), explain(error))
            failed = True
        except InputError as error:
            log.warning("%s", error)
            failed = True
    read_through: dict[int, int] = {}
    for group, by_partition in positions.items():
        for partition, position in by_partition.items():
            done = position.consumed if group in seen else 0
            read_through[partition] = min(done, read_through.get(partition, done))
    unseen = sorted(positions.keys() - seen)
    return Holds(read_through, pinned, unseen, failed and bool(unseen))
