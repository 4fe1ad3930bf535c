import base64
import os

import pytest
from msgspec.structs import replace

from shadowplan.errors import InputError, RecordError, WrongKeyError
from shadowplan.records.events import (
    CURRENT,
    EditEvent,
    Effect,
    InstanceState,
    Intent,
    JobEvent,
    SnapshotEvent,
)
from shadowplan.records.fold import EMPTY, fold
from shadowplan.records.keyring import Keyring, new_key
from tests.support.journals import stored
from tests.support.shadow_keys import shadow_key_of

A, B = stored("a"), stored("b")
CREATING = Intent(run="run", job="job", step="create")
HAS_A = InstanceState(objects={CURRENT: A}, version=3)


@pytest.mark.parametrize(
    ("before", "effect", "after"),
    [
        (EMPTY, Effect(intents={"t": CREATING}), InstanceState(intents={"t": CREATING})),
        (InstanceState(intents={"t": CREATING}), Effect(intents={"t": None}), EMPTY),
        (HAS_A, Effect(objects={CURRENT: A}), HAS_A),
        (HAS_A, Effect(objects={CURRENT: B}), InstanceState(objects={CURRENT: B}, version=9)),
        (HAS_A, Effect(objects={CURRENT: B}, quiet=True), replace(HAS_A, objects={CURRENT: B})),
        (
            HAS_A,
            Effect(objects={"old": B}),
            InstanceState(objects={CURRENT: A, "old": B}, version=9),
        ),
        (HAS_A, Effect(objects={CURRENT: None}), EMPTY),
    ],
)
def test_an_effect_folds_into_state(before, effect, after):
    assert fold(before, EditEvent(reason="test", effect=effect), 9) == after


def test_a_snapshot_stands_for_all_before_it_and_a_job_with_no_effect_for_nothing():
    assert fold(InstanceState(objects={"old": B}), SnapshotEvent(state=HAS_A), 9) == HAS_A
    assert fold(HAS_A, JobEvent(), 9) == HAS_A


@pytest.mark.parametrize("size", [0, 100, 100_000])
def test_a_record_opens_only_in_its_place_and_lasts_through_a_rotation(size):
    old, new, record = new_key(), new_key(), os.urandom(size // 2) * 2
    sealed = Keyring(old).seal(record, "here")
    resealed = Keyring(f"{new},{old}").reseal(sealed, "here")

    assert Keyring(new).open(resealed, "here", bytes) == record
    with pytest.raises(RecordError, match="damaged"):
        Keyring(old).open(sealed, "there", bytes)


def test_no_bit_of_a_record_can_be_changed_and_none_can_be_cut():
    keyring = Keyring(new_key())
    sealed = keyring.seal("text", "here")
    flipped = [
        sealed[:place] + bytes([sealed[place] ^ 1 << bit]) + sealed[place + 1 :]
        for place in range(len(sealed))
        for bit in range(8)
    ]
    for altered in (*flipped, *(sealed[:end] for end in range(len(sealed)))):
        with pytest.raises((RecordError, WrongKeyError)):
            keyring.open(altered, "here", str)


def test_giving_a_record_an_old_header_does_not_open_it_to_a_shadow_key():
    key = new_key()
    shadow, sealed = Keyring(shadow_key_of(key)), Keyring(key).seal("text", "here")

    with pytest.raises(WrongKeyError):
        shadow.open(sealed, "here", str)
    with pytest.raises(RecordError):
        shadow.open(b"\x01\x00" + sealed[2:], "here", str)


@pytest.mark.parametrize(
    "damage", [str.lower, lambda key: key[1:], lambda key: f"{key},é", "".join]
)
def test_a_mistyped_key_is_refused_without_being_shown(damage):
    key = new_key()
    written = damage(key) if damage(key) != key else ""
    with pytest.raises(InputError, match="not a whole key") as raised:
        Keyring(written)
    assert key[10:20].lower() not in str(raised.value).lower()


@pytest.mark.parametrize("size", [3_000, 40_000, 600_000])
def test_a_value_that_a_record_repeats_is_stored_once_under_any_key(size):
    value, old, new = base64.b64encode(os.urandom(size)), new_key(), new_key()
    sealed = Keyring(old).seal([value] * 10, "s/a")
    resealed = Keyring(f"{new},{old}").reseal(sealed, "s/a")

    assert len(resealed) == len(sealed) < 2 * size
    assert Keyring(new).open(resealed, "s/a", list[bytes]) == [value] * 10
