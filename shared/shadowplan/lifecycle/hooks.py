"""Users' functions that run before and after a diff, and stop it by raising.

The engine reaches them as calls, so a shadow takes their recorded outcome and never runs them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from shadowplan.lifecycle.extensions.entries import load_function
from shadowplan.lifecycle.objects import typed
from shadowplan.lifecycle.provider import PRE_DIFF, Message
from shadowplan.lifecycle.sensitivity import scrub
from shadowplan.lifecycle.steps.customizing import refusal
from shadowplan.values.schema import Schema
from shadowplan.values.wire_value import plain


@dataclass(frozen=True, slots=True)
class DiffEvent:
    """What a hook is told about one instance's diff.

    `prior` is the object in the state, or None if there is none. Before the diff, `new` is the
    proposed value and `action` is empty. After it, `new` is the planned value, and `action` is one
    such as "create" or "update". `new` is None for a delete.
    """

    stack: str
    address: str
    resource_type: str
    action: str
    # Left out of repr, so that logging an event leaks nothing.
    prior: dict[str, Any] | None = field(repr=False)
    new: dict[str, Any] | None = field(repr=False)


Hook = tuple[str, Callable[[DiffEvent], object]]


@dataclass(frozen=True, slots=True)
class Hooks:
    pre: tuple[Hook, ...] = ()
    post: tuple[Hook, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.pre or self.post)

    def answer(self, method: str, request: Message, schema: Schema) -> Message:
        """Run the hooks for one call, and answer as a provider would.

        The first to raise ends it.
        """
        before = method == PRE_DIFF
        prior = schema.codec.decode(request.get("prior_state"))
        new = schema.codec.decode(request.get("proposed_new_state" if before else "planned_state"))
        subject = request["stack"], request["address"], request["type_name"]
        hooks = self.pre if before else self.post
        for name, function in hooks:
            try:
                function(DiffEvent(*subject, request.get("action", ""), plain(prior), plain(new)))
            except (Exception, SystemExit) as error:
                values = [typed(schema.block, prior), typed(schema.block, new)]
                diagnostic = {
                    "severity": "error",
                    "summary": scrub(refusal(error), schema.block, values),
                    "detail": f"The hook {name} stopped this plan.",
                }
                return {"diagnostics": [diagnostic]}
        return {}


def load_hooks(pre: Sequence[str], post: Sequence[str]) -> Hooks:
    return Hooks(_load(pre), _load(post))


def _load(entries: Sequence[str]) -> tuple[Hook, ...]:
    return tuple((entry, load_function(entry, "hook")) for entry in entries)
