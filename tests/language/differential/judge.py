"""OpenTofu's answers to many expressions at once.

Each is a local. A first plan tells which fail. The others go into one `terraform_data`. We read
them from the saved plan itself, since its JSON drops unknowns' types and refinements.
"""

import json
import zipfile

import msgpack
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from shadowplan.values.bridge import from_wire
from shadowplan.values.codec import Codec
from shadowplan.values.types import DYNAMIC, STRING, object_of
from tests.support.tofu import Tofu

_DATA = object_of({"id": STRING, "input": DYNAMIC, "output": DYNAMIC, "triggers_replace": DYNAMIC})


def answers(folder, inputs, expressions):
    """For each expression on one line, a Val or the text of its error."""
    tofu = Tofu(folder, folder)
    named = "".join(f"{name} = {source}\n" for name, source in inputs.items())
    (tofu.folder / "inputs.tf").write_text(
        f'resource "terraform_data" "later" {{}}\nlocals {{\n{named}}}\n'
    )
    errors = {}
    while failed := _plan(tofu, expressions, errors):
        if None in failed and len(expressions) == 1:
            return [failed[None]]
        if None in failed:
            halves = expressions[: len(expressions) // 2], expressions[len(expressions) // 2 :]
            return [one for half in halves for one in answers(folder, inputs, half)]
        errors |= failed
    found = _planned(tofu.folder / "saved.tfplan").raw
    return [errors.get(at) or found[f"e{at}"] for at in range(len(expressions))]


def _plan(tofu, expressions, errors):
    """The new errors, by position. One with no place, such as a crash, is under None."""
    lines = [f"e{at} = {'0' if at in errors else one}\n" for at, one in enumerate(expressions)]
    members = "".join(f"e{at} = local.e{at}\n" for at in range(len(expressions)))
    (tofu.folder / "main.tf").write_text(
        f"locals {{\n{''.join(lines)}}}\n"
        f'resource "terraform_data" "all" {{\ninput = {{\n{members}}}\n}}\n'
    )
    done = tofu.run("plan", "-json", "-out=saved.tfplan", check=False)
    failed = {}
    for line in done.stdout.splitlines():
        said = json.loads(line).get("diagnostic", {})
        if said.get("severity") == "error":
            place = said.get("range", {})
            at = place.get("start", {}).get("line", 0) - 2
            placed = place.get("filename") == "main.tf" and at < len(expressions)
            failed[at if placed else None] = f"{said['summary']}: {said['detail']}"
    return failed or ({None: done.stderr} if done.returncode else {})


def _fields(message, number):
    parsed = UnknownFieldSet(Empty.FromString(message))
    return [field.data for field in parsed if field.field_number == number]


def _planned(path):
    with zipfile.ZipFile(path) as archive:
        plan = archive.read("tfplan")
    (instance,) = [one for one in _fields(plan, 3) if _fields(one, 13) == [b"terraform_data.all"]]
    (change,) = _fields(instance, 9)
    (packed,) = _fields(_fields(change, 2)[0], 1)
    paths = frozenset(tuple(map(_step, _fields(one, 1))) for one in _fields(change, 4))
    return from_wire(_DATA, Codec(_DATA).decode(packed), paths).raw["input"]


def _step(step):
    if names := _fields(step, 1):
        return names[0].decode()
    return msgpack.unpackb(_fields(_fields(step, 2)[0], 1)[0])
