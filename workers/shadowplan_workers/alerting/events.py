"""Building Sentry's events for a tally and a check-in. The SDK cuts nothing to fit, so we do."""

import hashlib
import re
from importlib.metadata import version
from typing import Any

from shadowplan.language.problems import printable
from shadowplan.settings import Settings
from shadowplan_workers.alerting.causes import Raised, Tally

_MAX_TAG, _MAX_TITLE, _MAX_TEXT = 200, 400, 2000


def tally_event(tally: Tally) -> dict[str, Any]:
    notice, cause = tally.notice, tally.notice.cause
    tags = {
        "kind": cause.kind,
        "provider": cause.provider,
        "control": cause.control,
        "candidate": cause.candidate,
        "resource_type": cause.type,
        "path": cause.path,
        "group": cause.group,
    }
    console = notice.console_url and cause.link and notice.console_url.rstrip("/") + cause.link
    texts = {"command": cause.command, "console": console}
    event: dict[str, Any] = {
        # Sentry drops a repeated id, so resending after a lost answer shows no second event.
        "event_id": _hash(f"{tally.id} {tally.first_milliseconds} {tally.total}", 32),
        "logger": "shadowplan",
        "level": cause.level,
        "message": _fit(cause.title, _MAX_TITLE),
        "fingerprint": ["shadowplan", *(_fit_unique(part) for part in cause.fingerprint)],
        "tags": {name: _fit(text, _MAX_TAG) for name, text in tags.items() if text},
        "extra": {
            "count": tally.total,
            "new": tally.new,
            "examples": [_fit(example, _MAX_TEXT) for example in tally.examples],
            **{name: _fit(text, _MAX_TEXT) for name, text in texts.items() if text},
        },
        **_origin(notice.environment, notice.release),
    }
    if cause.raised:
        event["exception"] = {"values": [_exception(raised) for raised in cause.raised]}
    return event


def monitor_slug(group: str) -> str:
    slug = f"shadowplan-{group}"
    plain = re.sub(r"[^a-z0-9_-]+", "-", slug.lower())
    return slug if plain == slug and len(slug) <= 50 else f"{plain[:41]}-{_hash(group, 8)}"


def check_in_event(
    check_in_id: str, group: str, healthy: bool, settings: Settings
) -> dict[str, Any]:
    """Build a check-in. It carries its monitor's schedule, so the monitor needs no setting up."""
    return {
        "type": "check_in",
        "check_in_id": check_in_id,
        "monitor_slug": monitor_slug(group),
        "status": "ok" if healthy else "error",
        "monitor_config": {
            "schedule": {"type": "interval", "value": 1, "unit": "minute"},
            "checkin_margin": 3,
            "failure_issue_threshold": 1,
            "recovery_threshold": 1,
        },
        **_origin(settings.environment, settings.release),
    }


def _origin(environment: str, release: str) -> dict[str, str]:
    return {
        "environment": _fit(environment or "production", 64),
        "release": _fit(release or f"shadowplan@{version('shadowplan')}", _MAX_TAG),
    }


def _exception(raised: Raised) -> dict[str, Any]:
    frames = [
        {
            "module": _fit(frame.module, _MAX_TAG),
            "function": _fit(frame.function, _MAX_TAG),
            "lineno": frame.line,
            "in_app": frame.module.startswith("shadowplan"),
        }
        for frame in raised.frames
    ]
    exception = {"type": _fit(raised.type, _MAX_TAG), "module": _fit(raised.module, _MAX_TAG)}
    return {**exception, "stacktrace": {"frames": frames}} if frames else exception


def _fit(text: str, limit: int) -> str:
    text = printable(text)
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def _fit_unique(part: str) -> str:
    """Fit one part of a fingerprint, adding a hash if it had to be changed.

    Braces are replaced, because Sentry reads {{ … }} in a fingerprint as a variable.
    """
    fitted = _fit(part, _MAX_TAG - 9).replace("{", "(")
    return (part or "-") if fitted == part else f"{fitted}#{_hash(part, 8)}"


def _hash(text: str, length: int) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:length]
