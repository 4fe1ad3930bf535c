"""`doctor`."""

import click

from shadowplan.errors import InputError
from shadowplan.settings import load_settings
from shadowplan_workers.cli.options import json_option
from shadowplan_workers.doctor import check_health, examine
from shadowplan_workers.terminal import print_json, say

_STYLES = {"ok": "create", "note": "plain", "warning": "warning", "failed": "error"}


@click.command("doctor")
@json_option
@click.option(
    "--health",
    type=click.Choice(["worker", "scheduler", "shadow"]),
    help="Only check that such a process is alive, for a container's health check.",
)
@click.option("--shadow", is_flag=True, help="Fail if this set-up could change production.")
def doctor(as_json: bool, health: str | None, shadow: bool) -> int:
    """Check Redis, the ACL, the key, providers, workers and Sentry, and say how to mend each.

    With a shadow's Redis user, or with --shadow, it checks a shadow's set-up. It exits with 1 if a
    check fails.
    """
    if health and shadow:
        raise InputError(
            "--shadow does not go with --health. Use --health shadow, or leave one out."
        )
    settings = load_settings()
    found = list(check_health(settings, health) if health else examine(settings, shadow))
    failed = any(check.level == "failed" for check in found)
    if as_json:
        print_json({"ok": not failed, "checks": [check._asdict() for check in found]})
        return int(failed)
    for check in found:
        say(f"{check.level:<8}{check.name:<13}{check.text}", _STYLES[check.level])
        if check.mend:
            say(f"{'':<21}{check.mend}")
    return int(failed)
