"""Ways to spoil a file, and the loop that tries one seed after another."""

import copy
import json
import time
import traceback
from collections import Counter

import yaml

TOKENS = "${ } $${ %{ ~ [ ] { ( ) \" ' \\ : , . * &a *a <<: ! !!int !!binary | >- ? # --- - \\ud800"
ODDITIES = ["\n", "\t", "  ", "\r\n", "\x00", "\x1b", "\ufeff", "\u2028", "é", "e\u0301", "٣"]
PIECES = [*TOKENS.split(), *ODDITIES, "9" * 5000]
SCALARS = [None, True, 0, -1, 3, 0.5, 10**30, 1e308, "", "all", "0x1F", "yes", "any", "a.b", [], {}]


def nodes(tree):
    for step, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, step
        if isinstance(child, dict | list):
            yield from nodes(child)


def mutate_tree(rng, tree, words):
    """`words` makes a string to put in."""
    tree = copy.deepcopy(tree)
    for _ in range(rng.choice([1, 1, 2, 4])):
        places = list(nodes(tree))
        (parent, step), (other, other_step) = rng.choice(places), rng.choice(places)
        choice = rng.random()
        if choice < 0.45:
            parent[step] = words(rng)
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


def mutated_file(rng, tree, as_json, words):
    roughly = rng.random() < 0.3
    tree = tree if roughly else mutate_tree(rng, tree, words)
    if as_json:
        data = json.dumps(tree, indent=rng.choice([None, 1])).encode()
    else:
        data = yaml.dump(tree, Dumper=yaml.CSafeDumper, sort_keys=False).encode()
    return mutate_bytes(rng, data) if roughly else data


def fuzz(attempt, seconds, first_seed=0):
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
