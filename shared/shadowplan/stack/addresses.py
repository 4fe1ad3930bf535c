"""Addresses of instances, and references to provider configurations."""

import json
import re
from functools import lru_cache
from typing import NamedTuple

from shadowplan.errors import InputError
from shadowplan.lifecycle.jobs import Mode
from shadowplan.values.sources import short_source
from shadowplan.values.value import text

Key = str | int | None

_NAME = r"[^\W\d][\w-]*"
NAME = re.compile(_NAME)
_KEY = r'(?:[0-9]{1,18}|"(?:[^"\\]|\\.)*")'
_ADDRESS = re.compile(
    rf"(?P<module>(?:module\.{_NAME}(?:\[{_KEY}\])?\.)*)(?P<data>data\.)?"
    rf"(?P<type>{_NAME})\.(?P<name>{_NAME})(?:\[(?P<key>{_KEY})\])?"
)


class Address(NamedTuple):
    mode: Mode
    type: str
    name: str
    key: Key = None
    module: str = ""  # Such as `module.users["a"]`. Only recorded instances have one.

    @property
    def resource(self) -> str:
        """The address of the block, without the key."""
        module = f"{self.module}." if self.module else ""
        return f"{module}{'data.' if self.mode == 'data' else ''}{self.type}.{self.name}"

    @property
    def order(self) -> tuple[str, bool, bool, str | int]:
        key = self.key
        return (self.resource, key is not None, isinstance(key, str), 0 if key is None else key)

    def with_key(self, key: Key) -> "Address":
        return Address(self.mode, self.type, self.name, key, self.module)

    def __str__(self) -> str:
        if self.key is None:
            return self.resource
        key = json.dumps(self.key, ensure_ascii=False) if isinstance(self.key, str) else self.key
        return f"{self.resource}[{key}]"


@lru_cache(maxsize=1024)
def parse_address(written: str) -> Address:
    found = _ADDRESS.fullmatch(written)
    try:
        key = json.loads(found["key"]) if found and found["key"] else None
    except ValueError:
        found = None
    if not found:
        raise InputError(
            f"{written!r} is not an address. Write it like random_pet.name, random_pet.web[0] "
            "or 'random_pet.web[\"a\"]', with quotes that your shell keeps."
        )
    mode: Mode = "data" if found["data"] else "managed"
    key = text(key) if isinstance(key, str) else key
    return Address(mode, found["type"], found["name"], key, found["module"].removesuffix("."))


class ProviderRef(NamedTuple):
    """A provider configuration. `source` is spelt as the stack or state file spelt it."""

    source: str
    alias: str = ""
    module: str = ""

    @property
    def identity(self) -> tuple[str, str]:
        return (short_source(self.source), self.alias)

    def __str__(self) -> str:
        return short_source(self.source) + (f".{self.alias}" if self.alias else "")
