"""The `[shadow]` table of the settings file."""

from typing import Annotated, Any, Literal

import msgspec

from shadowplan.setting_types import Seconds, Section

MAX_SKIPPED = r"^([0-9]{1,18}|[0-9]{1,3}(\.[0-9]{1,9})?%)\Z"

_Count = Annotated[int, msgspec.Meta(ge=0)]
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
    candidate: str | tuple[str, ...] = ""
    start: Literal["beginning", "now"] = "beginning"  # Where a new group starts.
    stacks: tuple[str, ...] = ()
    types: tuple[str, ...] = ()
    sample: Annotated[float, msgspec.Meta(gt=0, le=1)] = 1
    ignore: tuple[IgnoreRule, ...] = ()
    refresh: bool = True
    read_data: tuple[str, ...] = ()
    providers: tuple[ProviderOverride, ...] = ()
    max_lag_seconds: Seconds = 300
    max_skipped: _Count | Annotated[str, msgspec.Meta(pattern=MAX_SKIPPED)] = 0

    @property
    def candidates(self) -> tuple[str, ...]:
        written = self.candidate
        return (written,) if written and isinstance(written, str) else tuple(written)
