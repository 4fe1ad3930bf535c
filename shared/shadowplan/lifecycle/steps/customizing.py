"""Running an operator's customizers, then `replace_on` policies, over a provider's plan."""

from typing import NamedTuple

from shadowplan.errors import ShadowplanError
from shadowplan.lifecycle.checks.validity import plan_problems
from shadowplan.lifecycle.exchange import Exchange
from shadowplan.lifecycle.extensions.policies import Policy
from shadowplan.lifecycle.extensions.resource_diff import ResourceDiff
from shadowplan.lifecycle.extensions.rules import Customizer
from shadowplan.lifecycle.jobs import Customization
from shadowplan.lifecycle.replace_paths import changes_at
from shadowplan.lifecycle.sensitivity import public_path
from shadowplan.lifecycle.steps.ignore_changes import pattern_problem
from shadowplan.values.globs import matches
from shadowplan.values.paths import parse_pattern
from shadowplan.values.types import Path
from shadowplan.values.wire_value import WireValue


class Draft(NamedTuple):
    """A plan on its way through the customizers. `credits` say who changed what."""

    planned: WireValue
    replace_paths: tuple[Path, ...]
    credits: tuple[Customization, ...] = ()


def customize(
    exchange: Exchange, draft: Draft, *, prior: WireValue, config: WireValue, strict: bool
) -> Draft:
    """Run the customizers and then the `replace_on` policies over a provider's plan.

    With `strict`, the edited plan must still be one that the config allows.
    """
    subject, provided = exchange.subject, draft.planned
    for customizer in exchange.rules.customizers:
        if matches(subject.type, customizer.types):
            draft = _run(exchange, customizer, draft, prior)
    if strict and draft.planned is not provided:
        _check_edits(exchange, draft, prior=prior, config=config, provided=provided)
    for policy in exchange.rules.policies:
        if policy.replace_on and prior is not None and policy.covers(subject.stack, subject.type):
            draft = _replace_on(exchange, policy, draft, prior)
    return draft


def refusal(error: BaseException) -> str:
    """Return the message for an exception from a user's code.

    A deliberate refusal is shown as it is. A crash is shown with its class, or it would make no
    sense.
    """
    deliberate = type(error) in (ValueError, Exception) or isinstance(error, ShadowplanError)
    name, message = type(error).__name__, str(error)
    return message if message and deliberate else f"{name}: {message}".removesuffix(": ")


def _run(exchange: Exchange, customizer: Customizer, draft: Draft, prior: WireValue) -> Draft:
    subject = exchange.subject
    diff = ResourceDiff(
        exchange.block,
        prior=prior,
        planned=draft.planned,
        replace_paths=draft.replace_paths,
        stack=subject.stack,
        resource_type=subject.type,
        address=subject.address,
    )
    try:
        customizer.function(diff)
    except (Exception, SystemExit) as error:
        exchange.note(diff.edits().planned)
        detail = f"The customizer {customizer.name} stopped this plan."
        exchange.fail(exchange.scrub(refusal(error)), detail, "veto")
    edits = diff.edits()
    credits = tuple(
        Customization(by=customizer.name, method=method, path=public_path(path, exchange.seen))
        for method, path in edits.calls
        if prior is not None or method != "force_new"
    )
    return Draft(edits.planned, edits.replace_paths, draft.credits + credits)


def _check_edits(
    exchange: Exchange, draft: Draft, *, prior: WireValue, config: WireValue, provided: WireValue
) -> None:
    """End the job if the customizers made the plan invalid, and name the one that did."""
    block = exchange.block
    inherited = plan_problems(block, prior=prior, config=config, planned=provided)
    problems = plan_problems(block, prior=prior, config=config, planned=draft.planned)
    for problem in problems:
        if problem not in inherited:
            last = [credit for credit in draft.credits if credit.path[:1] == problem.path[:1]][-1]
            advice = f"The customizer {last.by} called {last.method} on a configured attribute."
            exchange.require([problem], "A customizer produced an invalid plan", advice, "veto")


def _replace_on(exchange: Exchange, policy: Policy, draft: Draft, prior: WireValue) -> Draft:
    # One policy may cover many types, so a path that this type lacks is no mistake.
    paths = tuple(
        path
        for pattern in map(parse_pattern, policy.replace_on)
        if not pattern_problem(pattern, exchange.block.type)
        for path in changes_at(pattern, prior=prior, planned=draft.planned)
    )
    credits = tuple(
        Customization(by=str(policy), method="replace_on", path=public_path(path, exchange.seen))
        for path in paths
    )
    return Draft(draft.planned, draft.replace_paths + paths, draft.credits + credits)
