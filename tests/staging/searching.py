"""Planting secrets in a stack, and searching all that a key opens for them."""

import base64
import hashlib
import json
from contextlib import suppress
from urllib.parse import quote

import msgspec

from shadowplan.errors import WrongKeyError
from shadowplan.journal.keys import BLOBS, instance_id
from shadowplan.journal.store import Journal
from shadowplan.records.keyring import Keyring
from tests.support.replayed import replay_everything
from tests.support.tofu import Tofu


def spellings(secret):
    raw = secret.encode()
    digests = [hashlib.new(name, raw).digest() for name in ("md5", "sha1", "sha256", "sha512")]
    for data in (raw, *digests):
        yield from (data.hex().encode(), base64.b64encode(data).rstrip(b"="))
    # Inside longer base64, at each of the three alignments.
    yield from (base64.b64encode(raw[skip:])[:12] for skip in range(3))
    yield from (raw, quote(secret).encode())


def all_that_opens(staging):
    """And every other key of Redis that the shadow's ACL lets it read, as it is."""
    opened = []

    def note(sealed, place):
        with suppress(WrongKeyError):
            opened.append(msgspec.msgpack.encode(staging.keyring.open(sealed, place, object)))

    for name, sealed in staging.redis.hgetall(BLOBS).items():
        note(sealed, name.decode())
    for stack in staging.stacks():
        for address, sealed in staging.sealed_states(stack):
            note(sealed, instance_id(stack, address))
        for address in staging.addresses(stack):
            for entry in staging.history(stack, address):
                note(entry.sealed, entry.instance)
    return b"".join([*opened, *staging.redis.keys("sp:journal:*")])


def run_shop(fleet, files, variables, recorded):
    """Applies them as the stack `shop`, and looks at it again. Returns what was printed."""
    for name, text in files.items():
        fleet.write(text, f"shop/{name}")
    fleet.write(json.dumps(variables), "shop/terraform.tfvars.json")
    if recorded:
        tool = Tofu(fleet.folder / "shop", fleet.plugin_dir).init()
        for verb in (["apply", "-auto-approve"], ["plan"]):
            command = (tool.binary, "-chdir=shop", *verb)
            fleet.run("record", "--stack", "shop", "--", *command, env=tool.env | fleet.env)
        return ""
    fleet.serving = fleet.worker(env={"SHADOWPLAN_ALLOW_PROVISIONERS": "true"})
    verbs = (["apply", "--auto-approve"], ["plan"], ["refresh"], ["plan", "--destroy"])
    return "".join(fleet.run(*verb, "shop", "--stack", "shop").text for verb in verbs)


def attributes(fleet):
    resources = fleet.client.state("shop")["resources"]
    return {f"{one['type']}.{one['name']}": one["instances"][0]["attributes"] for one in resources}


def staging_of(fleet, planted):
    """What the shadow key opens, which holds none of the planted secrets, and its replay."""
    with fleet.journal() as journal:
        staging = Journal(journal.redis, Keyring(journal.keyring.shadow_keys()))
        opened, real = all_that_opens(staging), all_that_opens(journal)
        assert [secret for secret in planted if secret.encode() not in real] == []
        assert [s for s in planted if any(one in opened for one in spellings(s))] == []
        return opened, replay_everything(staging)
