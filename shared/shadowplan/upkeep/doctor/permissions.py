"""What a Redis user may do, found out without doing any of it.

Redis checks the ACL before it runs a command. Each probe that writes has an argument that is not
valid, so it is refused either way: by the ACL, or else for that argument.
"""

from collections.abc import Iterator

import redis

from shadowplan.access import Access, connected
from shadowplan.journal import keys
from shadowplan.journal.connection import Redis
from shadowplan.journal.urls import locate, without_login
from shadowplan.upkeep.doctor.checks import Check

_ANY = keys.ALL_PARTITIONS[0]
_Probe = tuple[str, ...]

_PRODUCTION_ONLY: dict[str, _Probe] = {
    "write journals": ("XADD", _ANY.events("doctor", "probe"), "NOMKSTREAM", "0-0", "k", "v"),
    "write state": ("HSET", _ANY.states("doctor"), "field", "value", "field-with-no-value"),
    "write feeds": ("XADD", _ANY.feed, "NOMKSTREAM", "0-0", "k", "v"),
    "use the broker": ("LPOP", "apply", "-1"),
    "read runs": ("HGET", _ANY.stack_records, ""),
}
_SHADOWS_TOO: dict[str, _Probe] = {
    "read journals": ("XRANGE", _ANY.events("doctor", "probe"), "-", "-"),
    "read feeds": ("XRANGE", _ANY.feed, "-", "-"),
    "create its group": ("XGROUP", "CREATE", _ANY.feed, "doctor", "no-id"),
    "acknowledge jobs": ("XACK", _ANY.feed, "doctor", "no-id"),
}
_WRITE_FINDINGS = ("HINCRBY", f"{keys.SHADOW}group:doctor:counts", "field", "no-number")
_SEE_ACL = "See config/users.acl."


def may(client: Redis, probe: _Probe) -> bool:
    try:
        client.execute_command(*probe)
    except redis.exceptions.NoPermissionError:
        return False
    except redis.ResponseError:
        pass
    return True


def check_production_user(access: Access) -> Iterator[Check]:
    client = access.journal.redis
    if denied := [what for what, probe in _PRODUCTION_ONLY.items() if not may(client, probe)]:
        text = f"This Redis user may not {', '.join(denied)}."
        mend = f'Connect production as the user "production", and a shadow as "shadow". {_SEE_ACL}'
        yield Check("acl", "failed", text, mend)
    elif _is_open_to_anyone(access):
        text = "Redis takes commands with no password, so whoever reaches it can change state."
        yield Check("acl", "warning", text, f"Turn its default user off. {_SEE_ACL}")
    elif allowed := _allowed_to(client, "shadow"):
        text = f'The Redis user "shadow" may {", ".join(allowed)}.'
        yield Check("acl", "failed", text, f"Take that away from it. {_SEE_ACL}")
    else:
        yield Check("acl", "ok", "This user may do what a worker does, and strangers may not.")


def check_shadow_user(access: Access) -> Iterator[Check]:
    client = access.journal.redis
    allowed = [what for what, probe in _PRODUCTION_ONLY.items() if may(client, probe)]
    denied = [what for what, probe in _SHADOWS_TOO.items() if not may(client, probe)]
    if allowed:
        text = f"This Redis user is for a shadow, and it may {', '.join(allowed)}."
        yield Check("acl", "failed", text, f'Connect as the user "shadow". {_SEE_ACL}')
    if denied:
        yield Check("acl", "failed", f"This user may not {', '.join(denied)}.", _SEE_ACL)
    if not allowed and not denied:
        yield Check("acl", "ok", "This user can follow production, and cannot change it.")
    with connected(access, access.settings.findings_url) as findings:
        if not may(findings, _WRITE_FINDINGS):
            mend = 'Set SHADOWPLAN_FINDINGS_URL to staging\'s own Redis, as the user "findings".'
            yield Check("acl", "failed", "This user may not write findings.", mend)


def _is_open_to_anyone(access: Access) -> bool:
    url = access.settings.journal_url
    if "path" in locate(url).options:
        return False  # The socket's own permissions decide.
    try:
        with connected(access, without_login(url)) as stranger:
            return may(stranger, _PRODUCTION_ONLY["write state"])
    except redis.RedisError:
        return False


def _allowed_to(client: Redis, user: str) -> list[str]:
    """Empty also if there is no such user, or this one may not ask."""
    try:
        answers = {
            what: client.execute_command("ACL", "DRYRUN", user, *probe)
            for what, probe in _PRODUCTION_ONLY.items()
        }
    except redis.ResponseError:
        return []
    return [what for what, answer in answers.items() if answer in (b"OK", "OK", True)]
