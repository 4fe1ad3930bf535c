"""The `[shadow]` table of the settings file."""

import msgspec


class ShadowSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    group: str = "default"
