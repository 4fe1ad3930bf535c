"""Small hand-made events, and ways to look at a journal and to age it."""

import json
import time

from shadowplan.access import Access
from shadowplan.journal.keys import ALL_PARTITIONS, partition_of_id
from shadowplan.journal.store import Append
from shadowplan.lifecycle.jobs import StoredObject
from shadowplan.records.events import CURRENT, Call, Effect, Intent, IntentEvent, JobEvent
from shadowplan.settings import Settings

STACK, ADDRESS = "shop", "random_pet.a"
DAY_MS = 86_400_000


def stored(name):
    return StoredObject(attributes=json.dumps({"id": name}).encode())


def intent(step="create", token="token", address=ADDRESS, stack=STACK):
    opened = Intent(run="run", job=f"{step}::{address}", step=step)
    event = IntentEvent(effect=Effect(intents={token: opened}), call=Call(method="M", request={}))
    return Append(stack=stack, address=address, event=event)


def answer(name, token="token", address=ADDRESS, stack=STACK):
    """With no name, the object was deleted."""
    objects = {CURRENT: name and stored(name)}
    event = JobEvent(effect=Effect(objects=objects, intents={token: None}))
    return Append(stack=stack, address=address, event=event)


def look(address=ADDRESS, stack=STACK):
    return Append(stack=stack, address=address, event=JobEvent())


def kinds(journal, address=ADDRESS, stack=STACK):
    return [(entry.number, entry.kind) for entry in journal.history(stack, address)]


def access_to(journal, url="journal", **settings):
    time.sleep(0.003)  # Retention spares the events of the very millisecond in which it starts.
    urls = {"journal_url": url, "broker_url": url, "findings_url": url}
    return Access(Settings(**urls | settings), journal)


def everything_in(redis):
    """Every key and its content. DUMP would not do: a mere read can reorder a hash's fields."""
    readers = {
        b"stream": redis.xrange,
        b"hash": redis.hgetall,
        b"set": redis.smembers,
        b"string": redis.get,
        b"list": lambda key: redis.lrange(key, 0, -1),
        b"zset": lambda key: redis.zrange(key, 0, -1, withscores=True),
    }
    return {key: readers[redis.type(key)](key) for key in redis.scan_iter(count=1000)}


def age(redis, days):
    """Make all events, feeds, versions and ended runs older. Groups must be created afterwards."""
    shift = int(days * DAY_MS)
    for key in set(redis.scan_iter("sp:*", _type="stream")):
        entries = redis.xrange(key)
        if entries and b"t" in entries[0][1]:
            redis.delete(key)
            for entry_id, fields in entries:
                redis.xadd(key, fields | {b"t": int(fields[b"t"]) - shift}, entry_id)
    for ended in (f"{partition.runs}ended" for partition in ALL_PARTITIONS):
        for run in redis.zrange(ended, 0, -1):
            redis.zincrby(ended, -shift, run)
            redis.hincrby(partition_of_id(run.decode()).run(run.decode()), "ended", -shift)
    for key in set(redis.scan_iter("sp:secret:*:versions:*")):
        versions = redis.hgetall(key)
        redis.delete(key)
        for field, record in versions.items():
            time, rest = field.split(b" ", 1)
            redis.hset(key, b"%d %s" % (int(time) - shift, rest), record)
    for partition in ALL_PARTITIONS:
        for key in (partition.horizons, partition.deleted):
            for stack in redis.hkeys(key):
                redis.hincrby(key, stack, -shift)


def random_strings(count):
    return {
        "terraform": {"required_providers": {"random": {"source": "hashicorp/random"}}},
        "resource": {"random_string": {"name": {"count": count, "length": 12}}},
    }
