"""Which providers a stack needs, and what its local names for them stand for."""

import re
from collections.abc import Callable

from shadowplan.addresses import NAME, ProviderRef
from shadowplan.errors import InputError
from shadowplan.providers.mirror import checked_source
from shadowplan.providers.versions import check_constraint
from shadowplan.stack.documents import COMMENT
from shadowplan.stack.problems import Problems, Where, unsupported
from shadowplan.stack.sections import Section, duplicate
from shadowplan.values.sources import short_source

_PROVIDER = re.compile(rf"({NAME.pattern})(?:\.({NAME.pattern}))?")
_REFUSED = {
    "backend": "Backends (state is kept in the journal; see `shadowplan state push`)",
    "cloud": '"cloud" blocks',
    "encryption": '"encryption" blocks',
    "experiments": "Language experiments",
    "provider_meta": '"provider_meta" blocks',
}


class Requirements:
    def __init__(self, sections: list[Section], problems: Problems) -> None:
        self.constraints: dict[str, str] = {}
        self._problems = problems
        self._sources: dict[str, str] = {}
        self._places: dict[str, Where] = {}
        for section in sections:
            section.allow(("required_providers", "required_version"), problems, _REFUSED)
            for listed in section.blocks("required_providers", 0, problems):
                for name in listed.body:
                    if name != COMMENT:
                        self._require(name, listed)

    def _require(self, name: str, listed: Section) -> None:
        where, problems = listed.where.at(name), self._problems
        if name in self._places:
            problems.add(where, duplicate(self._places[name]))
        self._places[name] = where
        written = listed.body[name]
        entry = Section((), written if isinstance(written, dict) else {"version": written}, where)
        entry.allow(("source", "version"), problems, {"configuration_aliases": "Modules"})
        source = entry.word("source", problems).strip() or f"hashicorp/{name}"
        if objection := _objection(checked_source, source):
            problems.add(where.at("source"), objection)
        self._sources[name] = source
        self.constrain(source, entry)

    def constrain(self, source: str, section: Section) -> None:
        """Take in the section's `version`."""
        written = section.word("version", self._problems).strip()
        if objection := _objection(check_constraint, written):
            self._problems.add(section.where.at("version"), objection)
        short = short_source(source)
        earlier = self.constraints.get(short, "")
        self.constraints[short] = ", ".join(dict.fromkeys(filter(None, (earlier, written))))

    def source(self, name: str, where: Where) -> str:
        """An undeclared name means the provider of that name under `hashicorp`."""
        source = self._sources.get(name)
        if source is None:
            source = f"hashicorp/{name}"
            if name == "terraform":
                self._problems.add(where, unsupported("Terraform's built-in types"))
            elif _objection(checked_source, source):
                self._problems.add(where, "This does not start with the name of a provider.")
            else:
                self._sources[name] = source
                self.constraints.setdefault(short_source(source), "")
        return source

    def provider_of(self, section: Section) -> ProviderRef:
        """The configuration that a resource names, or that the prefix of its type implies."""
        written = section.word("provider", self._problems) if "provider" in section.body else ""
        if not written:
            return ProviderRef(self.source(section.labels[0].partition("_")[0], section.where))
        where = section.where.at("provider")
        found = _PROVIDER.fullmatch(written.removeprefix("${").removesuffix("}"))
        if not found:
            self._problems.add(where, "Name a provider like aws, or with its alias like aws.west.")
            return ProviderRef("")
        return ProviderRef(self.source(found[1], where), found[2] or "")


def _objection(check: Callable[[str], object], written: str) -> str:
    try:
        check(written)
    except InputError as error:
        return str(error)
    return ""
