"""Checking that each Redis user may do what its role needs, and no more."""

from collections.abc import Iterator

from shadowplan.access import Access
from shadowplan.journal.failures import RedisError
from shadowplan.journal.inspection import Inspector
from shadowplan.journal.urls import locate, without_login
from shadowplan.upkeep.doctor.checks import Check

_PRODUCTION_ONLY = ("write journals", "write state", "write feeds", "use the broker", "read runs")
_SHADOWS_TOO = ("read journals", "read feeds", "create its group", "acknowledge jobs")
_SEE_ACL = "See config/users.acl."


def check_production_user(access: Access) -> Iterator[Check]:
    user = Inspector.of(access.journal)
    if denied := [action for action in _PRODUCTION_ONLY if not user.may(action)]:
        text = f"This Redis user may not {', '.join(denied)}."
        mend = f'Connect production as the user "production", and a shadow as "shadow". {_SEE_ACL}'
        yield Check("acl", "failed", text, mend)
    elif _is_open_to_anyone(access):
        text = "Redis takes commands with no password, so whoever reaches it can change state."
        yield Check("acl", "warning", text, f"Turn its default user off. {_SEE_ACL}")
    elif allowed := [action for action in _PRODUCTION_ONLY if user.lets("shadow", action)]:
        text = f'The Redis user "shadow" may {", ".join(allowed)}.'
        yield Check("acl", "failed", text, f"Take that away from it. {_SEE_ACL}")
    else:
        yield Check("acl", "ok", "This user may do what a worker does, and strangers may not.")


def check_shadow_user(access: Access) -> Iterator[Check]:
    user = Inspector.of(access.journal)
    allowed = [action for action in _PRODUCTION_ONLY if user.may(action)]
    denied = [action for action in _SHADOWS_TOO if not user.may(action)]
    if allowed:
        text = f"This Redis user is for a shadow, and it may {', '.join(allowed)}."
        yield Check("acl", "failed", text, f'Connect as the user "shadow". {_SEE_ACL}')
    if denied:
        yield Check("acl", "failed", f"This user may not {', '.join(denied)}.", _SEE_ACL)
    if not allowed and not denied:
        yield Check("acl", "ok", "This user can follow production, and cannot change it.")
    with Inspector.connect(access.settings.findings_url) as findings:
        if not findings.may("write findings"):
            mend = 'Set SHADOWPLAN_FINDINGS_URL to staging\'s own Redis, as the user "findings".'
            yield Check("acl", "failed", "This user may not write findings.", mend)


def _is_open_to_anyone(access: Access) -> bool:
    url = access.settings.journal_url
    if "path" in locate(url).options:
        return False  # The socket's own permissions decide.
    try:
        with Inspector.connect(without_login(url)) as stranger:
            return stranger.may("write state")
    except RedisError:
        return False
