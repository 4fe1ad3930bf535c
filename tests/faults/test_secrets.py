"""A planted secret goes down every path, and is found nowhere that it should not be."""

import base64
import json
import re
import zlib
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote
from urllib.request import urlopen

import pytest

from shadowplan.errors import RecordError, WrongKeyError
from shadowplan.journal.connection import redis_of
from shadowplan.lifecycle.sensitivity import HIDDEN, hide
from shadowplan.records.events import RUNS
from shadowplan.records.keyring import FORMAT
from shadowplan.replay.findings.store import Findings
from shadowplan.secrets.digests import texts_at
from tests.support.project import Fleet
from tests.support.redis_server import RedisServer
from tests.support.waiting import until

MARK = "hunter2hunter2"  # Every planted secret holds it.
ORDINARY = "an-ordinary-value"
MOODS = ("calm", "generous", "warning", "error", "customizer", "hook")
SETTINGS = """
python_providers = { "acme/leaky" = "tests.faults.leaky:provider" }
customizers = ["tests.faults.leaky:customizer"]
pre_diff_hooks = ["tests.faults.leaky:hook"]
allow_provisioners = true
log_level = "debug"
"""
ENVIRONMENT = {"PYTHONPATH": str(Path(__file__).parents[2]), "MADE_BY_PROVIDER": f"{MARK}-made"}


def stack_of(safes, region="here"):
    return {
        "terraform": {"required_providers": {"leaky": {"source": "acme/leaky"}}},
        "variable": {"secret": {"sensitive": True, "default": f'{MARK}-"vär"\n<2>'}},
        "provider": {
            "leaky": {
                "marked": f"{MARK}-marked",
                "api_key": f"{MARK}-named",
                "endpoint": f"https://user:{MARK}-url@api.invalid/",
                "derived": "${var.secret}",
                "region": region,
            }
        },
        "resource": {"leaky_safe": safes},
        "output": {"secret": {"value": "${var.secret}", "sensitive": True}},
    }


def safe(mood):
    return {"mood": mood, "token": f"{MARK}-token", "note": "a ${var.secret}", "pin": f"{MARK}-pin"}


def provisioned(command, **members):
    return {**members, "provisioner": [{"local-exec": {"command": command}}]}


def everything():
    safes = {mood: safe(mood) for mood in MOODS}
    safes["ordinary"] = {"note": ORDINARY}
    safes["write_only"] = {"mood": "warning", "pin": f"{MARK}-pin"}
    safes["made"] = {"mood": "generous"}
    safes["copy"] = {"note": "${leaky_safe.made.made}"}
    safes["says"] = provisioned("echo '${var.secret}'")
    safes["fails"] = provisioned("echo '${self.token}'; false", token=f"{MARK}-token")
    return stack_of(safes)


def pushed_state():
    attributes = {"id": "safe", "mood": "calm", "token": f"{MARK}-pushed", "note": f"{MARK}-note"}
    instance = {
        "schema_version": 0,
        "attributes": attributes,
        "sensitive_attributes": [[{"type": "get_attr", "value": "note"}]],
    }
    resource = {"mode": "managed", "type": "leaky_safe", "name": "old", "instances": [instance]}
    resource["provider"] = 'provider["registry.opentofu.org/acme/leaky"]'
    outputs = {"old": {"value": f"{MARK}-output", "type": "string", "sensitive": True}}
    return {"version": 4, "serial": 1, "lineage": "l", "outputs": outputs, "resources": [resource]}


def holds(data, text=MARK):
    """As it is, in hex, in base64 at any offset, or compressed."""
    data, raw = data if isinstance(data, bytes) else data.encode(), text.encode()
    forms = [raw, raw.hex().encode(), *(base64.b64encode(raw[n:])[:12] for n in range(3))]
    inflated = []
    for start in re.finditer(rb"\x78[\x01\x5e\x9c\xda]|\x1f\x8b\x08", data):
        with suppress(zlib.error):
            inflated.append(zlib.decompressobj(47).decompress(data[start.start() :]))
    return any(form in one for form in forms for one in (data, *inflated))


def opened_by(keyring, redis):
    """The plain text of every sealed value in Redis that the key opens, wherever it is kept."""
    values, places = [], set()
    for key in redis.scan_iter():
        kind, name = redis.type(key), key.decode()
        places |= {name.partition(":events:")[2], *re.findall(r"run-\w+", name)}
        if kind == b"hash":
            for field, value in redis.hgetall(key).items():
                values.append(value)
                field = field.decode(errors="replace")
                places |= {field, f"{name.partition(':state:')[2]}/{field}"}
        elif kind == b"stream":
            values += [value for _, fields in redis.xrange(key) for value in fields.values()]
        elif kind == b"list":
            values += redis.lrange(key, 0, -1)
    opened, key_id = [], bytes.fromhex(keyring.ids[0])
    for value in (one for one in values if one[:1] == bytes([FORMAT]) and one[2:6] == key_id):
        before = len(opened)
        for place in places:
            with suppress(RecordError, WrongKeyError):
                opened.append(keyring.plain(value, place))
        assert len(opened) > before, "the search misses a kind of record"
    return b"\n".join(opened)


def test_the_search_finds_what_it_is_looking_for():
    for offset in range(3):
        plain = b"." * offset + MARK.encode() + b"..."
        assert holds(b"x" + base64.b64encode(plain)) and holds(b"x" + zlib.compress(plain * 9))
    assert not holds(ORDINARY)


def test_a_planted_secret_is_found_nowhere(rig, sentry, tmp_path):
    rig.replays_clean = False  # The shadows below replay it, with the workers' rules.
    rig.write(SETTINGS, "shadowplan.toml")
    keyring, client = rig.store.keyring, rig.client
    with RedisServer(tmp_path / "broker", durable=True) as broker:
        rig.env |= ENVIRONMENT | {"SHADOWPLAN_BROKER_URL": broker.url}
        rig.worker()
        rig.start("shadow", "--group", "staging")
        rig.start("shadow", "--group", "trial", customizers="tests.faults.leaky:new_customizer")
        web = rig.start("web", "--port", "0")

        files = everything()
        rig.write(files)
        said = [rig.command("apply", "--auto-approve", "--stack", "s", code=1)]
        for vetoed in ("customizer", "hook"):
            del files["resource"]["leaky_safe"][vetoed]
        rig.write(files)
        said.append(rig.command("apply", "--auto-approve", "--stack", "s", code=1))
        said.append(rig.command("refresh", "--stack", "s"))
        rig.write(pushed_state(), "pushed.json")
        said.append(rig.command("state", "push", "pushed.json", "--stack", "pushed"))
        rig.write(stack_of({"new": safe("crash")}))
        said.append(rig.command("apply", "--auto-approve", "--stack", "pushed", code=1))
        said.append(rig.command("history", "pushed/leaky_safe.new"))
        rig.write(stack_of({"a": {}}, region="nowhere"))
        said.append(rig.command("plan", "--stack", "refused", code=1))
        said.append(rig.command("replay", customizers="tests.faults.leaky:new_customizer", code=2))
        # Vetoes and warnings; warnings and the error; the crash, twice; the configuration.
        assert [n for n, text in enumerate(said[:-1]) if "I was given" in text] == [0, 1, 4, 5, 6]

        findings = Findings(redis_of(rig.store), keyring)
        until(lambda: all(one.counts["skipped"] for one in findings.groups() if one.alive))
        assert not findings.causes("staging") and until(lambda: findings.causes("trial"))
        for kind in ("apply-failed", "outcome-unknown", "unreplayed-call"):
            sentry.wait_for(
                lambda kind=kind: kind in {one["tags"]["kind"] for one in sentry.events}
            )
        url = until(lambda: re.search(r"http://\S+", web.log.read_text()))[0]
        metrics = urlopen(f"{url}metrics").read()
        assert b"shadowplan_" in metrics
        for server in (rig.redis, broker):
            server.client.save()

    stored = [path for name in ("redis", "broker") for path in (tmp_path / name).rglob("*.*")]
    places = {str(path): path.read_bytes() for path in stored}
    places |= {"logs and terminals": rig.logs(), "metrics": metrics, "Sentry": sentry.text}
    assert [name for name, data in places.items() if holds(data) or holds(data, rig.key[8:])] == []
    assert not any(holds(places[str(path)], ORDINARY) for path in stored)
    opened = opened_by(keyring, redis_of(rig.store))
    assert holds(opened) and holds(opened, ORDINARY) and b"I was given" in opened
    assert MARK in json.dumps(client.state("s"))
    for address in set(rig.store.addresses("s")) - {RUNS}:  # No job's record holds these.
        journal = repr(rig.events("s", address))
        assert not any(f"{MARK}-{one}" in journal for one in ("pin", "marked", "named", "url"))


def test_a_crash_does_not_show_one_job_the_secret_of_another(rig):
    rig.write(SETTINGS, "shadowplan.toml")
    rig.replays_clean = False
    waiting = rig.folder / "patient-is-waiting"
    rig.worker(env=ENVIRONMENT | {"TELL_WAITING": str(waiting)})
    rig.client.apply(stack_of({"a": safe("patient")}), stack="theirs")
    until(waiting.exists)
    rig.outcome(rig.client.apply(stack_of({"a": {"mood": "crash"}}), stack="ours"))
    history = rig.command("history", "ours/leaky_safe.a")
    assert "'mood': 'crash'" in history and "patient" not in history  # It has its own process.
    assert not holds(history)

    waiting.unlink()
    rig.outcome(
        rig.client.apply(stack_of({"a": {"mood": "crash"}, "b": safe("patient")}), stack="both")
    )
    history = rig.command("history", "both/leaky_safe.a")
    assert "'mood': 'patient'" in history
    assert not holds(history)


def test_the_embedded_default_leaves_no_secret_in_its_folder(project):
    project.replays_clean = False
    project.env |= ENVIRONMENT
    project.write(SETTINGS, "shadowplan.toml")
    crash = safe("crash") | {"depends_on": ["leaky_safe.warning"]}
    project.write(stack_of({"warning": safe("warning"), "crash": crash}))
    text = project.run("apply", "--auto-approve", code=1).text
    assert text.count("I was given") == 2 and not holds(text)
    files = [path for path in project.folder.glob(".shadowplan/**/*") if path.is_file()]
    assert {"worker.log", "redis.log"} <= {path.name for path in files}
    assert [path for path in files if holds(path.read_bytes())] == []


@pytest.mark.usefixtures("new_interpreters")
def test_providers_and_provisioners_can_see_neither_the_key_nor_the_password(tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        server.client.config_set("requirepass", MARK)
        fleet = Fleet(tmp_path / "fleet", server.url.replace("//", f"//:{MARK}@"))
        fleet.env |= {"PYTHONPATH": ENVIRONMENT["PYTHONPATH"], "PLAIN": ORDINARY}
        fleet.env["TELL_ENVIRONMENT"] = str(fleet.folder / "provider-environment")
        fleet.write(SETTINGS, "shadowplan.toml")
        # What `ps e` shows of the worker and of each of its children.
        looking = """env; for pid in $PPID $(grep -ls "^PPid:.$PPID$" /proc/*/status | cut -d/ -f3)
            do cat /proc/$pid/cmdline /proc/$pid/environ; done"""
        files = stack_of({"a": provisioned(f"({looking}) > {fleet.folder}/seen")})
        files["provider"] = {"leaky": {"region": "here"}}
        try:
            worker = fleet.worker()
            fleet.client.apply(files, stack="s").wait()
        finally:
            fleet.close()
    seen = (fleet.folder / "seen").read_bytes()
    assert all(part in seen for part in (b"SHADOWPLAN_KEY=", b"sdk.serve", b"watchdog"))
    inherited = (fleet.folder / "provider-environment").read_text()
    assert ORDINARY in inherited and "SHADOWPLAN_" not in inherited
    for data in (seen, inherited.encode(), worker.log.read_bytes()):
        assert not holds(data) and fleet.key.encode() not in data


AWKWARD = 'pä ss/"<w>"\n'


@pytest.mark.parametrize(
    ("secret", "written"),
    [
        (AWKWARD, AWKWARD),
        (AWKWARD, AWKWARD.strip()),
        (AWKWARD, repr(AWKWARD)[1:-1]),
        (AWKWARD, json.dumps(AWKWARD)[1:-1]),
        (AWKWARD, r"pä ss/\"\u003cw\u003e\"\n"),
        (AWKWARD, quote(AWKWARD, safe="")),
        (AWKWARD, base64.b64encode(AWKWARD.encode()).decode()),
        ("https://user:s3cret@host/", "s3cret"),
        ("https://host/?page=1&api_key=s3cret&x=1", "s3cret"),
        ("Bearer s3cret", "s3cret"),
        ("value", "value"),
        ("abc", "abc"),
    ],
)
def test_a_secret_is_hidden_however_it_is_quoted_and_only_once(secret, written):
    secrets = texts_at(secret, [()])
    assert hide(hide(f"bad [{written}] said", secrets), secrets) == f"bad [{HIDDEN}] said"
