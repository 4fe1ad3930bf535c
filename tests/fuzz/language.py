"""Spoils files in every syntax, reads and evaluates them, and lets only our own errors come out.

    python -m tests.fuzz.language SECONDS [SEED]

Each input comes from its seed alone, so a failure is repeated with `attempt(SEED)`.
"""

import json
import random
import re
import sys
import time

from shadowplan.language.constraints import read_type
from shadowplan.language.decode import decode
from shadowplan.language.evaluate import attempt as evaluated
from shadowplan.language.limits import Budget
from shadowplan.language.problems import ConfigError, Problems
from shadowplan.language.references import references
from shadowplan.language.static import literal
from shadowplan.language.syntax import AttributeNode, decode_text, parse_file
from shadowplan.values.bridge import from_wire, sensitive_paths, to_wire
from shadowplan.values.language_value import sensitive, string
from shadowplan.values.types import DYNAMIC
from tests.fuzz.mutations import fuzz, mutate_bytes, mutated_file
from tests.language.differential import grammar
from tests.language.differential.world import CASES, Inputs
from tests.support.toy_stack import THING

SECRET = "hunter2hunter2"
SLOW_SECONDS = 5
TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|[\w.]+|\s+|.')

FILES = [case["text"] for case in json.loads((CASES / "syntax.json").read_text())]
EXPRESSIONS = [case["expr"] for case in json.loads((CASES / "expressions.json").read_text())]
EXPRESSIONS += grammar.expressions(seed=0, count=2000)
TYPE = 'map(object({n = optional(number, 2), more = optional(list(any), ["x", 1])}))'
ODD = 'local.secret [local.secret] {(local.secret)=1} 1e3999 -1e-3999 (1/0) [[]] [null] "" {} null'
WORDS = [word for one in (*EXPRESSIONS[:600], TYPE) for word in TOKEN.findall(one)]
BODY = """
text = <<-E
  a %{{ if {0} }}b%{{~ endif }}
  E
any = {1} # Why.
zones = {2}
rule {{ port = 1 }}
dynamic "rule" {{
  for_each = {1}
  iterator = one
  content {{ port = one.value }}
}}
"""


def expression(rng):
    """Often with its words changed, so that functions get what they were not made for."""
    words = TOKEN.findall(rng.choice(EXPRESSIONS))
    for _ in range(rng.choice([0, 1, 1, 2])):
        at = rng.randrange(len(words))
        is_value = words[at][0] in '"0123456789'
        whole = rng.choice([rng.choice(ODD.split()), f"({rng.choice(EXPRESSIONS)})"])
        words[at] = whole if is_value else rng.choice(WORDS)
    return "".join(words)


def document(rng):
    def template(rng):
        return f"${{{expression(rng)}}}"

    rule = {"for_each": template(rng), "content": {"port": "${rule.value}"}}
    tree = {"text": template(rng), "any": [1, {"k": "no"}], "type": TYPE, "dynamic": {"rule": rule}}
    as_json = rng.random() < 0.5
    return "a.tf.json" if as_json else "a.tf.yaml", mutated_file(rng, tree, as_json, template)


def file(rng):
    roll = rng.random()
    if roll < 0.2:
        return document(rng)
    if roll < 0.7:
        return "a.tf", f"any = {expression(rng)}\n".encode()
    body = BODY.format(*(expression(rng) for _ in range(3)))
    text = rng.choice([body, body, rng.choice(FILES), f"type = {TYPE}\n"]).encode()
    return "a.tf", mutate_bytes(rng, text) if rng.random() < 0.7 else text


def inputs():
    scope = Inputs(secret=sensitive(string(SECRET)))
    for name, source in grammar.INPUTS.items():
        scope.values[name] = scope.value(source)
    return scope


SCOPE = inputs()


def read(name, data, problems):
    body = parse_file(name, decode_text(data, name), problems)
    references(body, problems)
    for entry in body.entries():
        if isinstance(entry, AttributeNode) and entry.name == "type":
            read_type(entry.expr, problems, literal)
        elif isinstance(entry, AttributeNode) and (val := evaluated(entry.expr, SCOPE, problems)):
            from_wire(DYNAMIC, to_wire(val, DYNAMIC), sensitive_paths(val))
    to_wire(decode(body, THING, SCOPE, problems), THING.type)


def attempt(seed):
    """Whether the input was accepted."""
    name, data = file(random.Random(seed))
    SCOPE.budget, problems, start = Budget(300_000), Problems(), time.process_time()
    try:
        read(name, data, problems)
        problems.raise_any()
    except ConfigError as error:
        text = str(error)
        assert text.replace("\n", "").isprintable() and name in text, text
        assert SECRET not in text or b"nonsensitive" in data, text
        return False
    finally:
        assert time.process_time() - start < SLOW_SECONDS, data
    return True


if __name__ == "__main__":
    sys.exit(fuzz(attempt, *map(int, sys.argv[1:])))
