"""Ordering by dependencies without recursion, which a long chain of resources would exhaust."""

from collections.abc import Hashable, Iterable, Mapping
from typing import TypeVar

from shadowplan.language.problems import SHOWN

Node = TypeVar("Node", bound=Hashable)


def order(needs: Mapping[Node, Iterable[Node]]) -> tuple[list[Node], list[list[Node]]]:
    """Return the nodes, each after what it needs and otherwise as given, and the cycles.

    graphlib would report only one cycle at a time.
    """
    done: dict[Node, None] = {}
    cycles: list[list[Node]] = []
    for start in needs:
        if start in done:
            continue
        trail = {start: iter(needs[start])}
        while trail:
            node = next(reversed(trail))
            for needed in trail[node]:
                if needed in trail:
                    if len(cycles) < SHOWN:
                        walked = list(trail)
                        cycles.append(walked[walked.index(needed) :])
                elif needed not in done:
                    trail[needed] = iter(needs[needed])
                    break
            else:
                trail.popitem()
                done[node] = None
    return list(done), cycles
