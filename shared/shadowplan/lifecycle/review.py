"""Putting a saved change to today's policies, hooks and customizers, with no provider.

Rules may have changed since the plan was saved, and a refusal in the middle of an apply can leave
another object deleted and not yet made again. So all changes are reviewed before the first.

Weak spot: a plan keeps only the provider's last answer, so the proposal that a pre-diff hook and a
customizer see is rebuilt from it. A replacement's delete asks them again, with the real one.
"""

from contextlib import suppress

from shadowplan.lifecycle.exchange import Exchange, Halt
from shadowplan.lifecycle.extensions.rules import Rules
from shadowplan.lifecycle.hooks import Hooks
from shadowplan.lifecycle.jobs import REPLACEMENTS, Change, Job, Result, Subject
from shadowplan.lifecycle.provider import POST_DIFF, PRE_DIFF, Message
from shadowplan.lifecycle.steps.customizing import Draft, customize
from shadowplan.lifecycle.steps.guards import check_denied
from shadowplan.lifecycle.steps.planning import call_hook
from shadowplan.values.schema import BlockSchema, Schema
from shadowplan.values.wire_value import WireValue, is_known


def review(subject: Subject, change: Change, schema: Schema, rules: Rules, hooks: Hooks) -> Result:
    """Put a saved change to the rules and hooks. Only the result's diagnostics mean anything."""
    exchange = Exchange(Job(subject=subject), schema, _OnlyHooks(hooks, schema), rules)
    with suppress(Halt):
        check_denied(exchange, change.action)
        prior = exchange.unpack(change.before, "saved plan").value
        after = exchange.unpack(change.after, "saved plan").value
        proposed = _proposal(exchange.block, prior=prior, after=after)
        call_hook(exchange, PRE_DIFF, change.before, proposed_new_state=exchange.encode(proposed))
        # A customizer must not be shown edited values as if the provider had planned them.
        if after is not None and not change.has_edited_values:
            draft = Draft(proposed, change.replace_paths)
            customize(exchange, draft, prior=prior, config=None, strict=False)
            if change.action in REPLACEMENTS:
                customize(exchange, Draft(after, ()), prior=None, config=None, strict=False)
        planned = change.after.value
        call_hook(exchange, POST_DIFF, change.before, action=change.action, planned_state=planned)
    return exchange.result()


def _proposal(block: BlockSchema, *, prior: WireValue, after: WireValue) -> WireValue:
    """Rebuild the proposal, in which each attribute that is yet to be computed stays as it is."""
    if not isinstance(prior, dict) or not isinstance(after, dict):
        return after
    computed = (name for name, attribute in block.attributes.items() if attribute.computed)
    return after | {name: prior[name] for name in computed if not is_known(after[name])}


class _OnlyHooks:
    def __init__(self, hooks: Hooks, schema: Schema) -> None:
        self._hooks = hooks
        self._schema = schema

    def call(self, method: str, request: Message) -> Message:
        return self._hooks.answer(method, request, self._schema)
