"""References to provider configurations."""

import json
from typing import NamedTuple

from shadowplan.addresses.modules import Key, key_text
from shadowplan.addresses.sources import short_source


class ProviderRef(NamedTuple):
    """One configuration of a provider. It is stored, so its fields are plain text.

    `source` is spelt as the files or the state file spelt it. `alias` ends in a key if the block
    has for_each, as in `by_region["eu"]`. `module` is where the block stands. It has no keys, since
    a module with count or for_each gives its provider no settings.
    """

    source: str
    alias: str = ""
    module: str = ""

    @property
    def identity(self) -> "ProviderRef":
        """The same reference with its source in the one spelling that is used for comparing."""
        return ProviderRef(short_source(self.source), self.alias, self.module)

    @property
    def block(self) -> "ProviderRef":
        """The identity of its block, which has no key."""
        return ProviderRef(short_source(self.source), self.alias.partition("[")[0], self.module)

    @property
    def key(self) -> Key:
        written = self.alias.partition("[")[2]
        return json.loads(written[:-1]) if written else None

    def with_key(self, key: Key) -> "ProviderRef":
        return ProviderRef(self.source, self.alias.partition("[")[0] + key_text(key), self.module)

    def __str__(self) -> str:
        local = short_source(self.source) + (f".{self.alias}" if self.alias else "")
        return f"{local} of {self.module}" if self.module else local
