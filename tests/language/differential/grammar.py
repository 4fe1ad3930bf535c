"""A seeded generator of expressions, most of them well typed."""

import random
import re
from pathlib import Path

_TYPED = {
    "s": '"a"',
    "n": "1",
    "b": "true",
    "ls": 'tolist(["a"])',
    "ln": "tolist([1])",
    "ss": 'toset(["a"])',
    "ms": 'tomap({a = "x"})',
    "o": '{a = "x", b = 1}',
    "lo": 'tolist([{a = "x", b = 1}])',
}

# The locals: an unknown and a null of each type, and unknowns of which something is known.
INPUTS = {
    "at": "tonumber(terraform_data.later.id)",
    **{f"unknown_{kind}": f"tolist([{one}])[local.at]" for kind, one in _TYPED.items()},
    **{f"null_{kind}": f"false ? {one} : null" for kind, one in _TYPED.items()},
    "unknown_any": "jsondecode(local.unknown_s)",
    "prefixed": '"arn:aws:${local.unknown_s}"',
    "bounded": "local.unknown_b ? 2 : 5",
    "short": 'local.unknown_b ? tolist(["a"]) : tolist(["a", "b", "c"])',
}


def _sections(title):
    found = {}
    for section in Path(__file__).with_suffix(".txt").read_text().split("\n== ")[1:]:
        head, *lines = section.strip().splitlines()
        forms = [one for line in lines for one in line.split(" ¦ ")]
        if head.startswith(title):
            found[head.split()[1]] = [one.replace("∅", "").replace("␣", " ") for one in forms]
    return found


_RULES, _LEAVES = _sections("rules"), _sections("leaves")
_UNIONS = {
    "any": ["s", "n", "b", "ls", "ln", "ss", "ms", "o", "lo"],
    "seq": ["ls", "ls", "ln", "ss", "lo"],
    "each": ["ls", "ln", "ss", "ms"],
}
_SPECIAL = {"s": ["local.prefixed"], "n": ["local.bounded"], "ls": ["local.short"]}
_AROUND = ["(«b» ? «@» : «@»)"] * 3 + ["try(«@», «@»)", "sensitive(«@»)", "nonsensitive(«@»)"]
_HOLE = re.compile(r"«(\w+)»")


def expressions(seed, count):
    chance = random.Random(seed)
    rules = [rule for listed in _RULES.values() for rule in listed] + ["(«b» ? «any» : «any»)"] * 8
    return [_filled(chance, chance.choice(rules), chance.randint(0, 2)) for _ in range(count)]


def _filled(chance, rule, depth):
    return _HOLE.sub(lambda hole: _one(chance, hole[1], depth), rule)


def _one(chance, kind, depth):
    roll = chance.random()
    if kind in _UNIONS and (kind not in _RULES or depth <= 0 or roll < 0.6):
        return _one(chance, chance.choice(_UNIONS[kind]), depth)
    if depth > 0 and kind in _RULES and roll > 0.35:
        rule = chance.choice(_AROUND if chance.random() < 0.25 else _RULES[kind])
        return _filled(chance, rule.replace("@", kind), depth - 1)
    leaf, typed = chance.choice(_LEAVES[kind]), {"i": "n", "key": "s"}.get(kind, kind)
    odd = chance.random() if typed in _TYPED else 1
    if odd < 0.09:
        return chance.choice([f"local.unknown_{typed}", *_SPECIAL.get(typed, [])])
    if odd < 0.17:
        return f"sensitive({leaf})"
    if odd < 0.22:
        nulls = [f"local.null_{typed}", "(null)", f"sensitive(local.null_{typed})"]
        unknowns = ["local.unknown_any", f"sensitive(local.unknown_{typed})"]
        return chance.choice([*nulls, *unknowns, f"({_one(chance, 'any', 0)})"])
    return leaf
