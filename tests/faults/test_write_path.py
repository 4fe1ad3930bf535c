"""Nothing that can fail on a user's data stands between a provider's answer and the journal."""

import base64
import json
import random

import msgpack
import pytest

from shadowplan import RunFailedError
from shadowplan.lifecycle.sensitivity import HIDDEN
from shadowplan.records.events import JobEvent
from shadowplan.records.keyring import Keyring
from shadowplan.secrets.known import Secrets
from shadowplan.secrets.mask import Mask
from shadowplan.values.schema import BlockSchema
from tests.support.project import attributes

SECRET = "planted-tulip-77"
ODD_JSON = ["NaN", "1e999", "-1e99999", "1e-999", "Infinity", '"\\ud800"', '"\\udfff\\u0000"']
ODD_JSON += ["9" * 5000, "[" * 3000 + "]" * 3000, '{"a":' * 900 + "1" + "}" * 900, "0.5", '""']
ODD_NUMBERS = [float("nan"), float("inf"), -0.0, 1e308, "1e999", "1e-99999", "NaN", "", 2**64 - 1]
SURROGATE = b"\xa3\xed\xa0\x80"  # As msgpack, which cannot hold one.
SEAL = Keyring.seal


def odd_document(chance):
    members = (f'"{name}": {chance.choice(ODD_JSON)}' for name in ("limit", "password"))
    return "{" + ", ".join(members) + "}"


def test_secrets_that_are_odd_documents_are_created_stored_and_hidden(client, stack):
    chance = random.Random(24)
    contents = {str(number): odd_document(chance) for number in range(40)}
    contents["computed"] = '{"limit": ${random_integer.n.result}e999}'
    files = {
        "random_integer": {"n": {"min": 1, "max": 9}},
        "local_sensitive_file": {
            f"f{name}": {"filename": f"out/{name}", "content": content}
            for name, content in contents.items()
        },
    }
    client.apply({"resource": files}, stack=stack).wait()

    stored = attributes(client.state(stack))
    assert stored["local_sensitive_file.fcomputed"]["content"].endswith("e999}")
    del contents["computed"]
    for name, content in contents.items():
        assert stored[f"local_sensitive_file.f{name}"]["content"] == content
    shown = str(client.plan(stack=stack, destroy=True).wait().plan)
    assert "out/7" in shown and "limit" not in shown


def test_an_object_is_saved_whatever_odd_values_its_provider_answers_with(fleet):
    chance, things = random.Random(24), {}
    for number in range(40):
        text = chance.choice([msgpack.packb(odd_document(chance)), SURROGATE, b"\x91" * 900 + b"1"])
        members = b"\xa4text" + text + b"\xa6number" + msgpack.packb(chance.choice(ODD_NUMBERS))
        things[f"t{number}"] = {"answer": base64.b64encode(members).decode()}
    fleet.write('[python_providers]\n"acme/odd" = "tests.faults.odd:provider"', "shadowplan.toml")
    fleet.worker(env={"PYTHONPATH": __file__.rpartition("/tests/")[0]})
    files = {
        "terraform": {"required_providers": {"odd": {"source": "acme/odd"}}},
        "resource": {"odd_thing": things},
    }
    with pytest.raises(RunFailedError, match="inconsistent result"):
        fleet.client.apply(files, stack="s").wait()

    stored = attributes(fleet.client.state("s"))
    assert {name: stored[f"odd_thing.{name}"]["id"] for name in things} == dict.fromkeys(
        things, "made"
    )
    with fleet.journal() as journal:
        assert journal.outcome_unknown() == []


def broken(*_, **__):
    raise RuntimeError(f"It quotes {SECRET}")


def broken_for_answers(call, *_):
    return broken() if call.response else call


def broken_seal(keyring, record, place, **options):
    has_answer = isinstance(record, JobEvent) and record.job and record.effect
    return broken() if has_answer else SEAL(keyring, record, place, **options)


FAULTS = {
    "lifecycle.sensitivity._hide": broken,
    "lifecycle.sensitivity.secrets_in": broken,
    "secrets.known._forms_of": broken,
    "secrets.packed.runs_in": broken,
    "secrets.stored.secret_values": broken,
    "journal.stack_secrets.copied_secrets": broken,
    "fleet.jobs.attempt.job_secrets": broken,
    "secrets.digests.journal_call": broken_for_answers,
    "secrets.digests.journal_config": broken,
    "lifecycle.steps.outcome._broken_promises": broken,
    "fleet.jobs.applies.noting_divergence": broken,
    "records.keyring.Keyring.seal": broken_seal,
}


@pytest.mark.parametrize("function", FAULTS)
def test_a_create_is_stored_though_a_function_on_its_way_raises(rig, function):
    rig.replays_clean = False
    rig.worker(constants={f"shadowplan.{function}": FAULTS[function]})
    files = rig.api.stack(a={"password": "${var.password}"}, refused={})
    files["resource"]["restapi_object"]["a"]["data"] = '{"name": "a", "word": "${var.password}"}'
    files["variable"] = {"password": {"sensitive": True, "default": SECRET}}
    rig.api.fail("create", "refused", status=400, says=f"not with {SECRET}")
    run = rig.client.apply(files, stack="a")

    assert rig.outcome(run) == ("failed", "in state", 1)
    assert rig.store.outcome_unknown() == []
    with pytest.raises(RunFailedError) as raised:
        run.wait()
    assert SECRET not in str(raised.value) + rig.logs() and "Redis" not in rig.logs()


@pytest.mark.parametrize("function", ["known._forms_of", "known.hide", "mask.secrets_in"])
def test_if_masking_fails_nothing_of_the_value_is_shown(monkeypatch, function):
    mask = Mask(BlockSchema(), of_stack=Secrets([SECRET]))
    mask.note({})
    monkeypatch.setattr(f"shadowplan.secrets.{function}", broken)
    value = {"note": f"it is {SECRET}"}

    assert mask.text(value["note"]) == HIDDEN
    assert "it is" not in mask.show(value, ()) + json.dumps(list(mask.leaves(value).values()))


def test_if_the_secrets_cannot_be_listed_every_text_is_hidden():
    assert Secrets(map(broken, [1])).hidden("anything") == HIDDEN
