"""Compares us with OpenTofu on generated expressions.

python -m tests.language.differential.compare [COUNT [SEED]]
"""

import sys
import tempfile
from collections import Counter
from dataclasses import asdict
from fractions import Fraction

from shadowplan.language.failures import EvalError
from shadowplan.values import numbers
from shadowplan.values.bridge import from_wire, sensitive_paths, to_wire
from shadowplan.values.language_value import UNREFINED, Narrow, Val
from shadowplan.values.types import DYNAMIC, type_to_json
from tests.language.differential import grammar, judge
from tests.language.differential.world import Inputs

BATCH = 500


def _data(val):
    if isinstance(val.raw, dict):
        return {key: _data(one) for key, one in val.raw.items()}
    if isinstance(val.raw, tuple):
        return [_data(one) for one in val.raw]
    if not val.is_known:
        return (
            "?",
            *(f"{k}={v}" for k, v in asdict(val.raw).items() if v != getattr(UNREFINED, k)),
        )
    return numbers.shortest(val.raw) if isinstance(val.raw, Fraction) else val.raw


def _facts(answer):
    if not isinstance(answer, Val):
        return "error"
    return _data(answer), type_to_json(answer.type), sensitive_paths(answer)


def _has_infinity(val):
    return isinstance(val.raw, float) or any(map(_has_infinity, val.members()))


def _as_sent(val):
    """OpenTofu's plan holds a number as a float when it can."""
    if isinstance(val.raw, dict):
        return Val(val.type, {key: _as_sent(one) for key, one in val.raw.items()})
    if isinstance(val.raw, tuple):
        return Val(val.type, tuple(map(_as_sent, val.raw)))
    fits = isinstance(val.raw, Fraction) and float(val.raw) == val.raw
    return Narrow(val.raw, 53) if fits else val


def _ours(scope, source):
    """The source to ask OpenTofu, whose plan cannot hold infinity, and our answer to it."""
    try:
        val = scope.value(source)
    except EvalError as error:
        return source, error.message
    if _has_infinity(val):
        return _ours(scope, f"yamlencode({source})")
    return source, from_wire(DYNAMIC, to_wire(_as_sent(val), DYNAMIC), sensitive_paths(val))


def differences(folder, sources, tally=None):
    scope, tally, found = Inputs(), Counter() if tally is None else tally, []
    for name, source in grammar.INPUTS.items():
        scope.values[name] = scope.value(source)
    asked = [_ours(scope, source) for source in sources]
    judged = judge.answers(folder, grammar.INPUTS, [source for source, _ in asked])
    for (source, ours), theirs in zip(asked, judged, strict=True):
        tally.update(_kinds(theirs))
        if _facts(ours) == _facts(theirs):
            continue
        if isinstance(theirs, str) and "panic" in theirs.lower():
            tally["OpenTofu panics"] += 1
        else:
            shown = [_facts(one) if isinstance(one, Val) else one[:200] for one in (theirs, ours)]
            found.append(f"{source}\n  tofu: {shown[0]}\n  ours: {shown[1]}")
    return found


def _kinds(answer):
    if not isinstance(answer, Val):
        return ["errors"]
    return ["known" if answer.is_wholly_known else "unknown"] + ["sensitive"] * answer.has_sensitive


def main(count=20_000, seed=1):
    sources, tally = grammar.expressions(seed, count), Counter()
    with tempfile.TemporaryDirectory() as folder:
        for start in range(0, count, BATCH):
            for difference in differences(folder, sources[start : start + BATCH], tally):
                tally["differences"] += 1
                print(difference, flush=True)
    print(f"{count} expressions: {dict(tally)}")
    return bool(tally["differences"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
