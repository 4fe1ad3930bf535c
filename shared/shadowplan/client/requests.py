"""Checking what a caller asks for, before anything is queued."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from shadowplan.addresses import parse_address, parse_endpoint
from shadowplan.client.session import Session
from shadowplan.errors import InputError
from shadowplan.fleet.queue.model import Request
from shadowplan.formats.state_file import read_state

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_DURATION = r"([0-9]++(?:\.[0-9]++)?)([smhd]|$)"


def addresses(written: Iterable[str] | str) -> tuple[str, ...]:
    several = [written] if isinstance(written, str) else written
    return tuple(str(parse_address(one)) for one in several)


def targets(written: Iterable[str] | str | None) -> tuple[str, ...]:
    """Resources, instances or modules."""
    several = [written] if isinstance(written, str) else written or ()
    found = tuple(str(parse_endpoint(one)) for one in several)
    if written is not None and not found:
        raise InputError(
            "targets is empty, and a run with no target covers the whole stack. Leave it out if "
            "you mean that."
        )
    return found


def seconds(age: float | str) -> float:
    """From a number of them, or from text such as "90s", "15m" or "1h30m"."""
    parts = re.findall(_DURATION, str(age))
    if not re.fullmatch(f"(?:{_DURATION})+", str(age)):
        raise InputError(f"{age!r} is no age. Write one such as 90s, 15m, 2h or 1d.")
    return sum(float(number) * _UNITS[unit] for number, unit in parts)


def saved_plan_request(session: Session, plan_id: str, stack: str | None) -> Request:
    with session.reading() as runs:
        planned_for = runs.progress(runs.run_of_plan(plan_id)).stack
    if stack not in (None, planned_for):
        raise InputError(f"The plan {plan_id} is for the stack {planned_for}, not {stack}.")
    return Request(kind="apply", stack=planned_for, plan_id=plan_id)


def resolve_request(stack: str, address: str, object_id: str | None, absent: bool) -> Request:
    if (object_id is not None) == absent:
        raise InputError(
            f"Say what became of {address}: give its object's id, or say that it is absent."
        )
    return Request(kind="resolve", stack=stack, targets=addresses(address), import_id=object_id)


def push_request(
    stack: str, data: bytes, name: str, *, force: bool, sources: bytes = b""
) -> Request:
    read_state(data, name)
    return Request(
        kind="push",
        stack=stack,
        state_file=data,
        state_file_name=name,
        force=force,
        sources=sources,
    )


def read_file(path: str | os.PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from None
