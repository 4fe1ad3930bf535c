"""Which instances a shadow looks at, and which of their differences it ignores."""

import hashlib
from collections.abc import Iterable
from itertools import zip_longest
from typing import cast

from shadowplan.addresses import parse_address
from shadowplan.addresses.sources import short_source
from shadowplan.errors import InputError
from shadowplan.journal.keys import split_instance_id
from shadowplan.lifecycle.jobs import Subject
from shadowplan.providers.mirror import checked_source
from shadowplan.providers.versions import is_version
from shadowplan.records.events import RUNS
from shadowplan.shadow_settings import ShadowSettings
from shadowplan.values.globs import matches
from shadowplan.values.paths import covers, parse_pattern
from shadowplan.values.types import Path


class Filters:
    def __init__(self, settings: ShadowSettings) -> None:
        self._settings = settings
        try:
            self._ignored = [(parse_pattern(rule.path), rule) for rule in settings.ignore]
        except InputError as error:
            raise InputError(f"shadow.ignore: {error}") from None

    def __str__(self) -> str:
        stacks, types, sample = self._settings.stacks, self._settings.types, self._settings.sample
        parts = [f"stacks {', '.join(stacks)}"] if stacks else []
        parts += [f"types {', '.join(types)}"] if types else []
        parts += [f"a sample of {sample * 100:g}%"] if sample < 1 else []
        return "; ".join(parts)

    def has_stack(self, stack: str) -> bool:
        return not self._settings.stacks or matches(stack, self._settings.stacks)

    def has(self, instance: str) -> bool:
        """Whether the shadow looks at an instance.

        That is decided by its id alone, so every shadow agrees, and no record need be opened.
        """
        stack, address = split_instance_id(instance)
        types, sample = self._settings.types, self._settings.sample
        if address == RUNS:  # A run has every type, so it is left out when only some are wanted.
            return self.has_stack(stack) and not types and sample >= 1
        if not self.has_stack(stack) or (types and not matches(type_of(address), types)):
            return False
        return sample >= 1 or _lot(instance) < sample

    def ignores_all(self, stack: str, type_: str, paths: Iterable[str]) -> bool:
        subject = Subject(stack=stack, address="", type=type_, source="", version="", build="")
        steps = [parse_pattern(path) for path in paths if path]
        return bool(steps) and all(self.ignoring(subject, cast(Path, path)) for path in steps)

    def ignoring(self, subject: Subject, path: Path) -> str:
        """Describe the rule that ignores a difference at this path, or return "" if none does."""
        for pattern, rule in self._ignored:
            here = matches(subject.stack, rule.stack) and matches(subject.type, rule.type)
            if here and covers(pattern, path):
                return f"{rule.path}: {rule.reason}"
        return ""


def parse_candidate(written: str) -> tuple[str, str]:
    source, _, version = written.strip().partition("@")
    if not is_version(version):
        raise InputError(
            f"{written!r} does not name a candidate. Write it like hashicorp/random@3.9.0."
        )
    return checked_source(source), version


def line_ups(candidates: Iterable[str]) -> list[tuple[str, ...]]:
    """Group candidates into those that can be tried together.

    A stack runs one version of a provider, so each further version of one needs a group of its own.
    """
    versions: dict[str, list[str]] = {}
    for source, version in dict.fromkeys(map(parse_candidate, candidates)):
        versions.setdefault(short_source(source), []).append(f"{source}@{version}")
    return [tuple(sorted(filter(None, turn))) for turn in zip_longest(*versions.values())]


def type_of(address: str) -> str:
    try:
        return parse_address(address).type
    except InputError:
        return ""


def _lot(instance: str) -> float:
    return int.from_bytes(hashlib.sha256(instance.encode()).digest()[:6]) / 2**48
