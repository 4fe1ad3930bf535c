"""From a prior object and a config to a change.

The order is: validate, ignore_changes, the pre hook, the provider's plan, customizers and policies,
the choice of action, a second plan if that is a replacement, and the post hook.
"""

from dataclasses import dataclass

from shadowplan.errors import InputError
from shadowplan.lifecycle.checks.validity import ValueProblem, plan_problems
from shadowplan.lifecycle.checks.write_only import write_only_problems
from shadowplan.lifecycle.exchange import PROVIDER_BUG, Exchange
from shadowplan.lifecycle.jobs import Action, Change, Lifecycle, Marked
from shadowplan.lifecycle.objects import Live
from shadowplan.lifecycle.provider import PLAN, POST_DIFF, PRE_DIFF, VALIDATE, Message
from shadowplan.lifecycle.replace_paths import filter_replace_paths
from shadowplan.lifecycle.steps.customizing import Draft, customize
from shadowplan.lifecycle.steps.ignore_changes import check_pattern, ignore_changes, restore_ignored
from shadowplan.lifecycle.steps.proposed import proposed_new
from shadowplan.values.codec import NULL
from shadowplan.values.types import Path
from shadowplan.values.wire_value import Typed, WireValue

_INVALID = "The provider produced an invalid plan"


@dataclass(frozen=True, slots=True)
class PlannedValue:
    change: Change
    after: Typed


@dataclass(frozen=True, slots=True)
class _Answer:
    draft: Draft
    after: Typed
    replace_paths: tuple[Path, ...]
    private: bytes
    identity: bytes


def plan(
    exchange: Exchange,
    lifecycle: Lifecycle,
    *,
    prior: Live,
    config: Marked,
    tainted: bool = False,
    replace_reason: str = "",
    validate: bool = True,
    hooks: bool = False,
) -> PlannedValue:
    """Plan one configured instance, in the order that this module's docstring gives."""
    block = exchange.block
    original = _checked_config(exchange, lifecycle, config, validate=validate)
    before = exchange.pack(prior.typed)
    if tainted and prior.value is not None:
        prior = exchange.absent()
        if replace_reason != "replace_by_triggers":
            replace_reason = "replace_because_tainted"
    elif prior.value is None:
        replace_reason = ""
    edited = ignore_changes(block, lifecycle, prior=prior.typed, config=original)
    proposed = exchange.encode(proposed_new(block, prior=prior.value, config=edited.value))
    if hooks:
        call_hook(exchange, PRE_DIFF, before, proposed_new_state=proposed)
    request = {
        "prior_state": NULL if prior.value is None else before.value,
        "proposed_new_state": proposed,
        "config": config.value if edited is original else exchange.encode(edited.value),
    }
    first = final = _ask(exchange, lifecycle, request, prior=prior, config=edited)
    action = _action(lifecycle, prior.typed, first, forced=bool(replace_reason))
    if prior.value is not None and action not in ("no-op", "update"):
        # With a null prior, the proposal is the config itself.
        request = {"prior_state": NULL, "proposed_new_state": config.value, "config": config.value}
        fresh = exchange.absent(first.private)
        final = _ask(exchange, lifecycle, request, prior=fresh, config=original, again=True)
    change = Change(
        action=action,
        reason=replace_reason or ("replace_because_cannot_update" if first.replace_paths else ""),
        before=before,
        after=exchange.pack(final.after),
        replace_paths=first.replace_paths,
        private=final.private,
        identity=final.identity,
        customizations=tuple(dict.fromkeys(first.draft.credits + final.draft.credits)),
    )
    if hooks:
        after = change.after.value
        call_hook(exchange, POST_DIFF, before, action=action, planned_state=after)
    return PlannedValue(change, final.after)


def plan_destroy(
    exchange: Exchange, prior: Live, *, reason: str = "", hooks: bool = False
) -> Change:
    before, private = exchange.pack(prior.typed), prior.private
    if hooks:
        call_hook(exchange, PRE_DIFF, before, proposed_new_state=NULL)
    if exchange.schema.plan_destroy:
        response = exchange.ask(
            PLAN,
            prior_state=before.value,
            proposed_new_state=NULL,
            config=NULL,
            prior_private=private,
            prior_identity=exchange.encode_identity(prior.identity),
        )
        if exchange.decode(response, "planned_state") is not None:
            exchange.fail(_INVALID, f"It planned an object for a destroy. {PROVIDER_BUG}")
        private = response.get("planned_private", b"")
    if hooks:
        call_hook(exchange, POST_DIFF, before, action="delete", planned_state=NULL)
    return Change(action="delete", reason=reason, before=before, private=private)


def plan_forget(exchange: Exchange, prior: Live, *, reason: str, hooks: bool) -> Change:
    before = exchange.pack(prior.typed)
    if hooks:
        call_hook(exchange, PRE_DIFF, before, proposed_new_state=NULL)
        call_hook(exchange, POST_DIFF, before, action="forget", planned_state=NULL)
    return Change(action="forget", reason=reason, before=before)


def _checked_config(
    exchange: Exchange, lifecycle: Lifecycle, config: Marked, *, validate: bool
) -> Typed:
    original = exchange.unpack(config)
    if not isinstance(original.value, dict):
        exchange.fail("The config is not an object", origin="input")
    try:
        for written in lifecycle.ignore_changes:
            check_pattern(written, exchange.block.type)
    except InputError as error:
        exchange.fail(str(error), origin="input")
    if validate:
        exchange.ask(VALIDATE, config=config.value)
    return original


def _ask(
    exchange: Exchange,
    lifecycle: Lifecycle,
    request: Message,
    *,
    prior: Live,
    config: Typed,
    again: bool = False,
) -> _Answer:
    """Have the provider plan once, and customize its answer.

    `again` marks the second plan of a replacement, which is only checked for its types.
    """
    block = exchange.block
    response = exchange.ask(
        PLAN,
        warn=not again,
        prior_private=prior.private,
        prior_identity=exchange.encode_identity(prior.identity),
        **request,
    )
    planned = exchange.decode(response, "planned_state")
    if planned is None:
        exchange.fail(_INVALID, f"It planned no object for a configured one. {PROVIDER_BUG}")
    exchange.require(write_only_problems(block, planned), _INVALID, PROVIDER_BUG)
    legacy = response.get("legacy_type_system", False)
    if legacy:
        planned = restore_ignored(block, lifecycle, prior=prior.value, planned=planned)
    elif not again:
        problems = plan_problems(block, prior=prior.value, config=config.value, planned=planned)
        exchange.require(problems, _INVALID, PROVIDER_BUG)
    after = exchange.note(planned, config.sensitive)
    draft = Draft(planned, tuple(map(tuple, response.get("requires_replace", ()))))
    draft = customize(exchange, draft, prior=prior.value, config=config.value, strict=not legacy)
    if draft.planned is not planned:
        after = exchange.note(draft.planned, config.sensitive)
    identity = exchange.encode_identity(exchange.decode_identity(response.get("planned_identity")))
    paths = _replace_paths(exchange, draft, prior.value)
    return _Answer(draft, after, paths, response.get("planned_private", b""), identity)


def _replace_paths(exchange: Exchange, draft: Draft, prior: WireValue) -> tuple[Path, ...]:
    kept, absent = filter_replace_paths(
        exchange.block, draft.replace_paths, prior=prior, planned=draft.planned
    )
    problems = [ValueProblem(path, "requires replacement, but does not exist") for path in absent]
    exchange.require(problems, _INVALID, PROVIDER_BUG)
    return kept


def _action(lifecycle: Lifecycle, prior: Typed, answer: _Answer, *, forced: bool) -> Action:
    if forced or answer.replace_paths:
        return "create-delete" if lifecycle.create_before_destroy else "delete-create"
    if prior.value is None:
        return "create"
    # Sensitivity is part of the comparison: a change in it alone is an update.
    return "no-op" if answer.after == prior else "update"


def call_hook(exchange: Exchange, method: str, before: Marked, **fields: object) -> None:
    subject = exchange.subject
    request = {"stack": subject.stack, "address": subject.address, "type_name": subject.type}
    exchange.call(method, {**request, "prior_state": before.value, **fields}, "veto")
