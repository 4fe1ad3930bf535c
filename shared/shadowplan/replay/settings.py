"""The `[shadow]` table of the settings file."""

from typing import Annotated, Any, Literal

import msgspec

from shadowplan.setting_types import Seconds, Section

_Text = Annotated[str, msgspec.Meta(pattern=r"\S")]


class IgnoreRule(Section, frozen=True, kw_only=True):
    """Differences at or beneath `path` are not findings. `stack` and `type` are patterns."""

    path: _Text
    reason: _Text
    stack: str = "*"
    type: str = "*"


class ProviderOverride(Section, frozen=True, kw_only=True):
    """Settings for a candidate and its control, over the recorded ones. Later overrides win."""

    source: _Text
    stack: str = "*"
    alias: str = "*"
    settings: dict[str, Any] = {}
    from_environment: dict[str, str] = {}  # Setting -> the variable that holds it.
    unset: tuple[str, ...] = ()
    keep_identity: bool = False  # Take on production's role, profile and the like.


class ShadowSettings(Section, frozen=True, kw_only=True):
    group: str = ""  # Unset: "default", or the candidate's name.
    candidate: str = ""
    start: Literal["beginning", "now"] = "beginning"  # Where a new group starts.
    stacks: tuple[str, ...] = ()
    types: tuple[str, ...] = ()
    sample: Annotated[float, msgspec.Meta(gt=0, le=1)] = 1
    ignore: tuple[IgnoreRule, ...] = ()
    refresh: bool = True
    read_data: tuple[str, ...] = ()
    providers: tuple[ProviderOverride, ...] = ()
    max_lag_seconds: Seconds = 300
