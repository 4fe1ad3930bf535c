"""Mutates stacks, var files and state files, and lets only our own errors come out.

    python -m tests.fuzz.stack_reader SECONDS [SEED]

Each input comes from its seed alone, so a failure is repeated with `attempt(SEED)`.
"""

import copy
import json
import random
import sys
import time
import traceback
from collections import Counter

import yaml

from shadowplan.errors import InputError
from shadowplan.formats.plan_json import plan_json
from shadowplan.formats.plan_text import plan_lines
from shadowplan.formats.plan_view import PlannedChange, PlanView
from shadowplan.formats.state_file import (
    output_from_state,
    output_to_state,
    read_state,
    write_state,
)
from shadowplan.lifecycle.jobs import Change, Marked
from shadowplan.stack.check import check_stack
from shadowplan.stack.documents import decode_text
from shadowplan.stack.evaluate import Evaluator
from shadowplan.stack.parse import parse_stack
from shadowplan.stack.sources import Given, Sources
from shadowplan.values import exact_json
from shadowplan.values.schema import Schema
from shadowplan.values.value import Typed
from tests.support.toy_stack import SETTINGS, THING, ToySchemas

SECRET = "hunter2hunter2"
# In a file of its own, so that no mutation makes it an ordinary variable.
SECRET_FILE = {"secret.tf.json": '{"variable": {"secret": {"type": "string", "sensitive": true}}}'}
STACK = yaml.safe_load("""
terraform: {required_providers: {toy: {source: acme/toy, version: "~> 1.2"}}}
provider: {toy: [{region: "${var.name}"}, {alias: west, retries: 3}]}
variable:
  name: {default: shop}
  zones: {type: set(string), default: [b, a]}
  sizes:
    type: 'map(object({n = optional(number, 2), more = optional(list(any), ["x", 1])}))'
    default: {s: {}, l: {n: 9}}
locals:
  tags: {team: "${var.name}-ops", "${var.name}": 1.5}
  ids: ${toy_thing.b[*].text}
resource:
  toy_thing:
    a:
      text: "line\\nlines\\n$${x} ${local.tags[\\"team\\"]}"
      token: ${var.secret}
      any: {k: [1, true, null, "${var.secret}"]}
      anys: [1, two]
      pair: {a: x, b: 1}
      ports: [{port: 1}]
      rule: [{port: 80, note: "${var.secret}"}]
      grant: {port: 1}
      named: {x: {port: 2}}
      loose: [{any: 1}, {any: [x]}]
      timeouts: {create: 5m}
      provisioner: [{local-exec: {command: "echo ${self.id}", when: destroy}}]
    b:
      count: 2
      provider: toy.west
      text: '{"n": ${count.index}}'
      tags: ${local.tags}
      zones: ${var.zones}
      lifecycle: {ignore_changes: ['tags["a*"]', "rule[*].note"], create_before_destroy: true}
    c:
      for_each: ${var.sizes}
      size: ${each.value.n}
      names: ${local.ids}
      any: ${toy_thing.a.rule.*.port}
      lifecycle: {replace_triggered_by: ["toy_thing.b[0].text", toy_thing.a]}
data: {toy_facts: {d: {text: "${toy_thing.a.id}", depends_on: [toy_thing.c]}}}
output: {all: {value: "${toy_thing.a}", sensitive: true}, ids: {value: "${local.ids}"}}
moved: [{from: toy_thing.z, to: "toy_thing.b[0]"}]
""")
STATE = yaml.safe_load("""
{version: 4, serial: 3, lineage: x, outputs: {o: {value: [a], type: [list, string]}}, resources: [
  {module: 'module.m["k"]', mode: managed, type: toy_thing, name: a,
   provider: 'provider["acme/toy"].west', instances: [
    {index_key: 0, schema_version: 1, attributes: {id: x, size: 1.5}, private: eA==,
     identity: {a: 1},
     dependencies: [toy_thing.b], sensitive_attributes: [[{type: get_attr, value: id}]]},
    {index_key: 0, deposed: abcd1234, status: tainted, attributes_flat: {id: y}}]}]}
""")
TERMS = (
    "var.name var.secret var.zones var.sizes local.tags local.ids toy_thing.a toy_thing.b self "
    "toy_thing.c toy_thing.a.any toy_thing.a.loose toy_thing.a.grant toy_thing.a.ports each.key "
    'data.toy_facts.d each.value count.index path.module null true 1 -1 1.5 1e400 "s" [] {}'
)
STEPS = '.id .text .any .port .k .s .n [0] [1] [*] .* .0 ["team"] [var.secret] [toy_thing.a.id]'
TOKENS = "${ } $${ %{ ~ [ ] { ( ) \" ' \\ : , . * &a *a <<: ! !!int !!binary | >- ? # --- - \\ud800"
ODDITIES = ["\n", "\t", "  ", "\r\n", "\x00", "\x1b", "\ufeff", "\u2028", "é", "e\u0301", "٣"]
PIECES = [*TOKENS.split(), *ODDITIES, "9" * 5000]
SCALARS = [None, True, 0, -1, 3, 0.5, 10**30, 1e308, "", "all", "0x1F", "yes", "any", "a.b", [], {}]


def nodes(tree):
    for step, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, step
        if isinstance(child, dict | list):
            yield from nodes(child)


def expression(rng, depth=0):
    if depth < 2 and rng.random() < 0.25:
        one, other = expression(rng, depth + 1), expression(rng, depth + 1)
        term = rng.choice(
            [f"[{one}, {other}]", f"{{({one}) = {other}}}", f'"${{{one}}}x"', f"({one})"]
        )
    else:
        term = rng.choice(TERMS.split())
    return term + "".join(rng.choices(STEPS.split(), k=rng.choice([0, 0, 1, 1, 2])))


def mutate_tree(rng, tree):
    tree = copy.deepcopy(tree)
    if "resource" in tree and rng.random() < 0.4:
        # Where any type will do, far more of the expressions get as far as a plan.
        body = tree["resource"]["toy_thing"]["c"]
        body[rng.choice(["any", "any", "anys", "zones", "tags"])] = f"${{{expression(rng)}}}"
        return tree
    for _ in range(rng.choice([1, 1, 2, 4])):
        places = list(nodes(tree))
        (parent, step), (other, other_step) = rng.choice(places), rng.choice(places)
        choice = rng.random()
        if choice < 0.45:
            parent[step] = rng.choice(["${%s}", "${%s}", "a${%s}", "%s"]) % expression(rng)
        elif choice < 0.65:
            parent[step] = copy.deepcopy(rng.choice(SCALARS))
        elif choice < 0.75:
            parent[step] = copy.deepcopy(other[other_step])
        elif choice < 0.8:
            parent[step] = [parent[step]] * rng.choice([1, 2])
        elif choice < 0.9 and isinstance(parent, dict):
            parent[str(other_step)] = parent.pop(step)
        elif len(tree) > 1:
            del parent[step]
    return tree


def mutate_bytes(rng, data):
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, span = rng.randrange(len(data) + 1), rng.choice([0, 0, 1, 3, 40])
        piece = rng.choice(PIECES).encode() * rng.choice([1, 1, 1, 2, 200])
        data = data[:at] + rng.choice([piece, piece, b"", rng.randbytes(1)]) + data[at + span :]
    return data


def mutated_file(rng, tree, as_json):
    roughly = rng.random() < 0.3
    tree = tree if roughly else mutate_tree(rng, tree)
    if as_json:
        data = json.dumps(tree, indent=rng.choice([None, 1])).encode()
    else:
        data = yaml.dump(tree, Dumper=yaml.CSafeDumper, sort_keys=False).encode()
    return mutate_bytes(rng, data) if roughly else data


def use_stack(rng):
    name = rng.choice(["main.tf.json", "main.tf.yaml"])
    given = [Given("--var", SECRET, "secret")]
    if rng.random() < 0.1:
        values = mutated_file(
            rng, {"sizes": {"m": {"n": 1, "more": [[1], ["a"]]}}, "name": "x"}, False
        )
        given.append(Given("more.yaml", decode_text(values, "more.yaml")))
    elif rng.random() < 0.1:
        given.append(Given("--var", expression(rng), rng.choice(["zones", "sizes", "name"])))
    data = json.dumps(STACK).encode() if given[1:] else mutated_file(rng, STACK, "json" in name)
    stack = parse_stack(Sources(SECRET_FILE | {name: decode_text(data, name)}, tuple(given)))
    check_stack(stack, ToySchemas)
    known, changes, last = {}, [], Marked()
    evaluator = Evaluator(stack, known.get)
    for address, resource in stack.resources.items():
        evaluator.provider_config(resource.provider, SETTINGS)
        known[address] = {}
        for key in evaluator.keys(resource)[:5]:
            config = evaluator.config(resource, key, THING)
            own = Typed(THING.type, THING.codec.decode(config.value), frozenset(config.sensitive))
            known[address][key] = own
            evaluator.triggers(resource, key)
            evaluator.provisioners(resource, key, rng.choice(["create", "destroy"]), own)
            change = Change(action="update", before=last, after=config, replace_paths=(("any",),))
            changes.append(
                PlannedChange(resource.address, resource.provider, Schema(block=THING), change)
            )
            last = config
    outputs = evaluator.outputs()
    before = {name: output_from_state(output_to_state(one)) for name, one in outputs.items()}
    view = PlanView(changes, [], before, outputs)
    exact_json.dumps(plan_json(view))
    for _, line in plan_lines(view):
        assert line.isprintable() and SECRET not in line, line


def use_state(rng):
    written = write_state(read_state(mutated_file(rng, STATE, True), "state"))
    assert write_state(read_state(written, "state")) == written


def attempt(seed):
    """Whether the input was accepted."""
    rng = random.Random(seed)
    try:
        (use_state if rng.random() < 0.15 else use_stack)(rng)
    except InputError as error:
        message = str(error)
        assert message and SECRET not in message and message.replace("\n", "").isprintable(), (
            message
        )
        return False
    return True


def main(seconds, first_seed=0):
    deadline, seed = time.monotonic() + seconds, first_seed
    counts, seen = Counter(), set()
    while time.monotonic() < deadline:
        try:
            counts["accepted" if attempt(seed) else "refused"] += 1
        except Exception as error:
            counts["failed"] += 1
            frame = traceback.extract_tb(error.__traceback__)[-1]
            if (frame.filename, frame.lineno) not in seen:
                seen.add((frame.filename, frame.lineno))
                print(f"seed {seed}: {traceback.format_exc(limit=-4)[-1500:]}", flush=True)
        seed += 1
    print(f"{counts.total():,} inputs: {dict(counts)}")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
