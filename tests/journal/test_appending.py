import threading

import pytest
import redis
from msgspec.structs import replace

from shadowplan.access import reach_journal
from shadowplan.errors import InputError, RecordError, WrongKeyError
from shadowplan.journal.alerts import Alert
from shadowplan.journal.connection import redis_of
from shadowplan.journal.keys import partition_of
from shadowplan.journal.store import Append, Head
from shadowplan.records.events import EditEvent, Effect, Intent
from shadowplan.records.fold import EMPTY, fold
from shadowplan.records.keyring import Keyring, new_key
from shadowplan.settings import Settings
from tests.support.journals import (
    ADDRESS,
    STACK,
    answer,
    everything_in,
    intent,
    kinds,
    look,
    stored,
)
from tests.support.shadow_keys import shadow_key_of

PARTITION = partition_of(STACK)


def edit(effect, address=ADDRESS):
    return Append(stack=STACK, address=address, event=EditEvent(reason="test", effect=effect))


def test_state_is_the_fold_of_the_events_and_only_ended_jobs_are_announced(journal):
    journal.append([intent(), answer("one"), look(), edit(Effect(objects={"old": stored("two")}))])

    state = EMPTY
    for entry in journal.history(STACK, ADDRESS):
        state = fold(state, entry.open(journal.keyring), entry.number)
    assert journal.head(STACK, ADDRESS) == Head(4, state)
    assert (state.current, state.deposed, state.version) == (
        stored("one"),
        {"old": stored("two")},
        4,
    )
    assert kinds(journal) == [(1, "intent"), (2, "job"), (3, "look"), (4, "edit")]
    announced = [(id_, fields[b"n"]) for id_, fields in redis_of(journal).xrange(PARTITION.feed)]
    assert announced == [(b"0-1", b"2"), (b"0-2", b"3")]
    assert journal.serial(STACK) == 2


def test_an_append_that_is_sent_again_lands_once_however_much_came_between(journal):
    alert = Alert(kind="apply-failed", stack=STACK, address=ADDRESS)
    first = replace(answer("one"), alert=alert)
    journal.append([first])
    journal.append([answer("two")])
    before = everything_in(redis_of(journal))

    journal.append([first])
    assert journal.append_after(Head(), first)

    assert everything_in(redis_of(journal)) == before
    assert redis_of(journal).xlen(PARTITION.alerts) == 1


def test_an_append_after_an_old_head_is_refused_and_writes_nothing(journal):
    journal.append([answer("one")])
    before = everything_in(redis_of(journal))

    assert not journal.append_after(Head(), answer("two"))
    assert everything_in(redis_of(journal)) == before


def test_appends_from_many_threads_lose_nothing(journal):
    def add(name):
        for number in range(10):
            journal.append([edit(Effect(objects={f"{name}{number}": stored(name)}))])

    threads = [threading.Thread(target=add, args=(name,)) for name in "abcd"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()

    head = journal.head(STACK, ADDRESS)
    assert (head.number, len(head.state.objects)) == (40, 40)


def test_a_full_redis_refuses_a_whole_batch(journal):
    journal.append([answer("one")])
    before = everything_in(redis_of(journal))
    redis_of(journal).config_set("maxmemory", 1)

    with pytest.raises(redis.OutOfMemoryError):
        journal.append([answer(None), answer("b", address="random_pet.b")])
    assert everything_in(redis_of(journal)) == before


def test_an_unknown_outcome_is_listed_until_its_intent_closes(journal):
    doubted = Intent(run="run", job="job", step="create", unknown=True)
    journal.append([intent(), edit(Effect(intents={"token": doubted}))])
    assert journal.outcome_unknown() == [f"{STACK}/{ADDRESS}"]

    journal.append([edit(Effect(intents={"token": None}))])
    assert (journal.outcome_unknown(), list(journal.states(STACK))) == ([], [])
    assert journal.addresses(STACK) == [ADDRESS]


@pytest.mark.parametrize("stack", ["a*[b]?", "{3} two words", "é:events:"])
def test_any_name_and_key_is_only_text(journal, stack):
    address = 'random_pet.a["x/y{0}\\n*é"]'
    journal.append([answer("one", address=address, stack=stack)])

    assert journal.stacks(stack) == [stack]
    assert dict(journal.states(stack))[address].current == stored("one")


def test_a_shadow_key_opens_nothing_new_and_is_refused_with_what_to_do(redis_url):
    key = new_key()
    journal = reach_journal(Settings(journal_url=redis_url, key=key), writing=True).journal
    journal.append([answer("plain")])

    (entry,) = journal.history(STACK, ADDRESS)
    with pytest.raises(WrongKeyError, match="A shadow key does not open"):
        entry.open(Keyring(shadow_key_of(key)))
    for keys in (shadow_key_of(key), f"{new_key()},{shadow_key_of(key)}"):
        with pytest.raises(WrongKeyError, match="Give a shadow the main key"):
            reach_journal(Settings(journal_url=redis_url, key=keys), writing=False)


def test_a_new_key_in_front_of_the_old_one_seals_and_both_open(redis_url):
    def reach(key):
        return reach_journal(Settings(journal_url=redis_url, key=key), writing=True).journal

    old, new = new_key(), new_key()
    reach(old).append([answer("one")])
    reach(f"{new}, {old}").append([answer("two", address="random_pet.b")])

    assert len(dict(reach(f"{old},{new}").states(STACK))) == 2
    with pytest.raises(WrongKeyError, match="Add that key"):
        dict(reach(new).states(STACK))


@pytest.mark.parametrize(
    ("key", "error", "said"),
    [
        ("", InputError, "SHADOWPLAN_KEY is not set"),
        (new_key(), WrongKeyError, "was written with key"),
        (new_key()[:-4], InputError, "not a whole key"),
    ],
    ids=["missing", "wrong", "cut short"],
)
def test_a_bad_key_never_looks_like_an_empty_state(journal, redis_url, key, error, said):
    journal.check_key(writing=True)
    journal.append([answer("one")])

    with pytest.raises(error, match=said):
        reach_journal(Settings(journal_url=redis_url, key=key), writing=False)


def test_a_record_of_a_newer_format_is_refused_by_name(journal):
    journal.append([answer("one")])
    sealed = redis_of(journal).hget(PARTITION.states(STACK), ADDRESS)
    redis_of(journal).hset(PARTITION.states(STACK), ADDRESS, b"\x04" + sealed[1:])

    with pytest.raises(RecordError, match=r"shop/random_pet.a has format 4.*Upgrade"):
        journal.head(STACK, ADDRESS)
