"""The options that `replay`, `shadow` and `export` share. Each overrides the [shadow] table."""

import re
from typing import Any

import click
from msgspec.structs import replace

from shadowplan.errors import InputError
from shadowplan.settings import Settings
from shadowplan.shadow_settings import MAX_SKIPPED, IgnoreRule
from shadowplan_workers.cli.options import NumberRange, together

filter_options = together(
    click.argument("patterns", metavar="[STACK]...", nargs=-1),
    click.option("--stack", "stacks", metavar="PATTERN", multiple=True, help="Only these stacks."),
    click.option("--type", "types", metavar="PATTERN", multiple=True, help="Only these types."),
    click.option(
        "--sample",
        metavar="FRACTION",
        type=NumberRange(0, 1, min_open=True),
        help="Only this share of the instances, such as 0.1. Always the same ones.",
    ),
)
candidate_option = click.option(
    "--candidate", metavar="SOURCE@VERSION", multiple=True, help="Try this provider version."
)
comparison_options = together(
    candidate_option,
    click.option("--no-refresh", is_flag=True, help="Plan with the candidate without reading."),
    click.option(
        "--read-data", metavar="TYPE", multiple=True, help="Let it read this data source type."
    ),
    click.option(
        "--ignore", metavar="PATH=REASON", multiple=True, help="Ignore differences at this path."
    ),
    click.option(
        "--max-skipped", metavar="N|N%", help="Fail if more is not covered.  [default: 0]"
    ),
)


def with_options(settings: Settings, options: dict[str, Any]) -> Settings:
    given, shadow = dict(options), settings.shadow
    if (limit := given.get("max_skipped")) is not None and not re.match(MAX_SKIPPED, limit):
        raise InputError("--max-skipped takes a number, such as 0, or a share, such as 5%.")
    given["stacks"] = given.get("stacks", ()) + given.pop("patterns", ())
    given["ignore"] = shadow.ignore + tuple(map(_rule, given.get("ignore", ())))
    given["read_data"] = tuple(name.removeprefix("data.") for name in given.get("read_data", ()))
    refresh = not given.pop("no_refresh", False) and shadow.refresh
    chosen = {name: value for name, value in given.items() if value}
    return replace(settings, shadow=replace(shadow, **chosen, refresh=refresh))


def _rule(written: str) -> IgnoreRule:
    # A quoted key may hold an equals sign, and so may the reason.
    found = re.fullmatch(r'((?:"(?:[^"\\]|\\.)*"|[^="])+)=\s*(\S.*)', written, re.DOTALL)
    if not found:
        raise InputError(
            f"--ignore {written!r} gives no reason. Write it like 'tags.owner=set by hand'."
        )
    return IgnoreRule(path=found[1].strip(), reason=found[2])
