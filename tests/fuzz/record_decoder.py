"""Mutates the records of the format 1 journal, and lets only our own errors come out.

    python -m tests.fuzz.record_decoder SECONDS [SEED]

A record is mutated as sealed bytes, as plain bytes before sealing, or as a tree, down into the
values that are encoded inside it. Whatever still opens is folded, sealed again and replayed.
Each input comes from its seed alone, so a failure is repeated with `attempt(SEED)`.
"""

import json
import random
import sys
import time
import traceback
from collections import Counter
from functools import cache

import msgpack

from shadowplan.errors import RecordError, ShadowplanError
from shadowplan.journal.keys import instance_id
from shadowplan.journal.store import read_entry
from shadowplan.lifecycle.extensions.rules import NO_RULES
from shadowplan.records.events import InstanceState, ProviderSetup
from shadowplan.records.fold import EMPTY, fold
from shadowplan.records.keyring import Keyring
from shadowplan.replay.engine.jobs import EngineReplay
from shadowplan.replay.filters import Filters
from shadowplan.replay.findings.report import ReplayReport
from shadowplan.replay.records import is_job
from shadowplan.shadow_settings import ShadowSettings
from shadowplan.values.schema import Schema
from tests.support import format_1

KEYRING = Keyring(format_1.KEY)
ODD = [
    *(None, True, False, 0, -1, 2**64 - 1, -(2**63), 1.5, float("nan"), float("inf")),
    *("", "é\x00\x1b[2J", "*", "create", "delete", "error", "string", "dynamic", "x" * 5000),
    *(b"", b"\xc0", b"\xff", b"{}", b"null", b"\xd4\x00\x00", b"\x91" * 3000, b"[" * 3000),
    *([], {}, [[]], [None], {"": None}, {1: 2}, ["list", "string"], ["object", {"a": 1}]),
    *(msgpack.ExtType(0, b"\x00"), msgpack.ExtType(12, b"\x81\x02\x01"), msgpack.ExtType(9, b"")),
]


@cache
def corpus():
    frames = format_1.frames()
    streams = [
        [read_entry(instance_id(one.stack, one.address), raw) for raw in one.entries]
        for frame in frames
        for one in frame.instances
    ]
    return streams, {digest: one for frame in frames for digest, one in frame.blobs.items()}


class Blobs:
    """As much of a journal as replaying one job needs."""

    keyring = KEYRING

    def __init__(self, sealed):
        self._sealed = sealed

    def schema(self, digest):
        return self._open(digest, Schema)

    def provider_setup(self, digest):
        return self._open(digest, ProviderSetup)

    def sealed_states(self, stack):
        return ()

    def entries_after(self, stack, seen):
        return ()

    def sealed_files(self, stack):
        return None

    def bundle(self, name):
        raise RecordError("The journal lacks a bundle that a record cites.")

    def _open(self, digest, type_):
        if digest not in self._sealed:
            raise RecordError("The journal lacks a blob that a record cites.")
        return KEYRING.open(self._sealed[digest], digest, type_)


def mutate_bytes(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 1, 2, 5))):
        at, size = rng.randrange(len(data) + 1), rng.choice((1, 1, 1, 2, 8, 64))
        source = rng.randrange(len(data) + 1)
        data[at : at + rng.choice((0, size, size, size, len(data)))] = rng.choice(
            (rng.randbytes(size), rng.randbytes(size), b"", b"\xff" * size, data[source:][:size])
        )
    return bytes(data)


def places(tree):
    """Each container in the tree, with each of its keys."""
    keys = list(tree) if isinstance(tree, dict) else range(len(tree) * isinstance(tree, list))
    for key in keys:
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


def mutate_tree(tree, rng):
    root = [tree]
    found = list(places(root))
    parent, key = rng.choice(found)
    value, move = parent[key], rng.random()
    if isinstance(value, bytes) and move < 0.8:
        parent[key] = mutate_encoded(value, rng)
    elif move < 0.2 and parent is not root:
        del parent[key]
    elif move < 0.6:
        alike = [p[k] for p, k in found if type(p[k]) is type(value)]
        parent[key] = unpack(msgpack.packb(rng.choice(alike)))
    else:
        alike = [one for one in ODD if type(one) is type(value)]
        parent[key] = rng.choice(alike if alike and move < 0.85 else ODD)
    return root[0]


def mutate_encoded(data, rng):
    """Values are msgpack inside msgpack, and stored objects are JSON."""
    try:
        if data.startswith(b"{"):
            return json.dumps(mutate_tree(json.loads(data), rng)).encode()
        return msgpack.packb(mutate_tree(unpack(data), rng))
    except (ValueError, TypeError, RecursionError):
        return mutate_bytes(data, rng)


def unpack(data):
    return msgpack.unpackb(data, strict_map_key=False)


def mutate_record(sealed, place, rng):
    way = rng.random()
    if way < 0.1:
        return mutate_bytes(sealed, rng)
    plain = KEYRING.plain(sealed, place)
    for _ in range(rng.choice((1, 1, 1, 2, 4))):
        plain = mutate_bytes(plain, rng) if way < 0.3 else mutate_encoded(plain, rng)
    return KEYRING._encrypt(plain, place, flag=0)


def attempt(seed):
    """How far the input got."""
    rng, (streams, blobs) = random.Random(seed), corpus()
    entries = list(rng.choice(streams))
    number = rng.randrange(len(entries))
    entry = entries[number]
    if is_job(entry) and (digests := cited(entry, blobs)) and rng.random() < 0.3:
        digest = rng.choice(digests)
        blobs = blobs | {digest: mutate_record(blobs[digest], digest, rng)}
    else:
        entry = entry._replace(sealed=mutate_record(entry.sealed, entry.instance, rng))
        entries[number] = entry
    outcome = "folded"
    try:
        state = EMPTY
        for one in entries:
            state = fold(state, one.open(KEYRING), one.number)
        KEYRING.open(KEYRING.seal(state, "state"), "state", InstanceState)
    except ShadowplanError:
        outcome = "refused"
    if not is_job(entry):
        return outcome
    # A shadow goes on to its next job whatever this one holds, so here nothing may be raised.
    verdict = EngineReplay(Blobs(blobs), NO_RULES, Filters(ShadowSettings())).verdict(entry)
    report = ReplayReport("")
    report.add(verdict)
    "".join(line for _, line in report.lines())
    KEYRING.seal(verdict, verdict.id)
    return verdict.outcome if outcome == "folded" else outcome


def cited(entry, blobs):
    event = entry.open(KEYRING)
    if not event.provider_setup:
        return []
    setup = Blobs(blobs).provider_setup(event.provider_setup)
    return [event.schema, event.provider_setup, setup.schema]


def main(seconds, seed):
    deadline, outcomes, faults = time.monotonic() + seconds, Counter(), set()
    while time.monotonic() < deadline:
        try:
            outcomes[attempt(seed)] += 1
        except Exception as error:
            outcomes["FAULT"] += 1
            where = (type(error), traceback.extract_tb(error.__traceback__)[-1][:2])
            if where not in faults:
                faults.add(where)
                print(f"Seed {seed}:\n{traceback.format_exc(-4)}", flush=True)
        seed += 1
    print(f"{outcomes.total():,} inputs: {dict(outcomes)}")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 0))
