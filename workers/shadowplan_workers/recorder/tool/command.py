"""What a terraform or tofu command line asks for."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

RECORDED = ("plan", "apply", "destroy", "refresh", "import")
# It names the TF_VAR_ variables that Terragrunt was given, as against those of its `inputs`.
OUTER_VARIABLES = "RECORDED_OUTER_VARIABLES"

# These may be followed by their value as a separate word.
_WITH_VALUE = re.compile(
    r"backup|config|deprecation|generate-config-out|invoke|json-into|lock-timeout|out|parallelism"
    r"|replace|state|state-out|(exclude|target|var)(-file)?"
)


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...]
    folder: Path  # Where the tool works: the current folder, or that of -chdir.
    prefix: tuple[str, ...]  # The program and its global options.
    verb: str
    options: tuple[tuple[str, str], ...]
    operands: tuple[str, ...]

    def values(self, name: str) -> list[str]:
        return [value for option, value in self.options if option == name]

    def value(self, name: str) -> str:
        return "".join(self.values(name)[-1:])

    def flag(self, name: str) -> bool:
        values = self.values(name)
        return bool(values) and values[-1].lower() not in ("0", "f", "false")

    @property
    def calls_providers(self) -> bool:
        asks = {"-h", "-help", "--help", "-v", "-version", "--version"} & set(self.words)
        return self.verb in RECORDED and not asks

    @property
    def destroys(self) -> bool:
        return self.verb == "destroy" or self.flag("destroy")

    @property
    def only_reads(self) -> bool:
        """Whether it refreshes or imports, and leaves aside what the files would change."""
        return self.verb in ("refresh", "import") or self.flag("refresh-only")

    @property
    def saved_plan(self) -> str:
        """The plan that this command applies."""
        return "".join(self.operands[:1]) if self.verb == "apply" else ""

    def with_option(self, option: str) -> tuple[str, ...]:
        after_verb = len(self.prefix) + 1
        return (*self.words[:after_verb], option, *self.words[after_verb:])


def parse_command(words: Sequence[str], environment: Mapping[str, str]) -> Command:
    position = 1
    while position < len(words) and words[position].startswith("-"):
        position += 1
    prefix, verb = tuple(words[:position]), "".join(words[position : position + 1])
    chdir = [word.partition("=")[2] for word in prefix if word.startswith("-chdir=")]
    added = [environment.get(name, "") for name in (f"TF_CLI_ARGS_{verb}", "TF_CLI_ARGS")]
    rest = [word for text in added for word in _split(text)] + list(words[position + 1 :])
    options = []
    while rest and rest[0].startswith("-") and (word := rest.pop(0)) != "--":
        name, equals, value = word.lstrip("-").partition("=")
        separate = not equals and _WITH_VALUE.fullmatch(name) and rest
        options.append((name, rest.pop(0) if separate else value))
    folder = Path(os.path.realpath("".join(chdir[-1:])))
    return Command(tuple(words), folder, prefix, verb, tuple(options), tuple(rest))


def _split(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        return []  # The tool will say what is wrong with it.
