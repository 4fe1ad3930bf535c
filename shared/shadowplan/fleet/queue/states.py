"""A job's states, and what moves it between them. The scripts in lua/ get this same table.

    waiting ─▶ ready ─▶ claimed ─▶ intended ─▶ done, failed or dropped

Until it is intended a job has changed nothing, so it can be handed back or abandoned at any time.
From then on a call with a side effect may be under way, and must be heard out.
"""

from typing import Literal

State = Literal["waiting", "ready", "claimed", "intended", "done", "failed", "dropped"]
# How an attempt ends.
JobStatus = Literal[
    "done",
    "failed",
    "held",  # This and the next are failures that a person can settle, and that do not stop the
    "unknown",  # rest of a plan from being applied.
    "retry",
    "postponed",  # The worker has no thread to spare for it.
    "declined",  # The worker cannot run it, and leaves it to another.
    "cancelled",
]
Move = Literal["open", "claim", "intend", "take_over", "abandon"] | JobStatus

MOVES: dict[State, dict[Move, State]] = {
    "waiting": {"open": "ready"},
    "ready": {"claim": "claimed"},
    "claimed": {
        "intend": "intended",
        "take_over": "claimed",
        "abandon": "dropped",
        "done": "done",
        "failed": "failed",
        "held": "failed",
        "unknown": "failed",  # It found an earlier attempt's create unanswered.
        "retry": "ready",
        "postponed": "ready",
        "declined": "ready",
        "cancelled": "dropped",
    },
    "intended": {
        "intend": "intended",  # A destroy provisioner, then the delete.
        "take_over": "intended",
        "done": "done",
        "failed": "failed",
        "unknown": "failed",
        "retry": "ready",
        "cancelled": "dropped",
    },
    "done": {},
    "failed": {},
    "dropped": {},
}


def as_lua() -> str:
    rows = (
        f"{state} = {{{', '.join(f'{move} = {after!r}' for move, after in moves.items())}}}"
        for state, moves in MOVES.items()
    )
    return f"local MOVES = {{{', '.join(rows)}}}"
