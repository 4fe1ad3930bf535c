"""Reading `terraform` and `provider` blocks."""

from dataclasses import dataclass, field
from typing import NamedTuple

from shadowplan.addresses import NAME, ProviderRef
from shadowplan.addresses.sources import BUILTIN
from shadowplan.config.blocks.arguments import (
    INVALID_NAME,
    Arguments,
    check_provider_name,
    duplicate,
)
from shadowplan.config.model import ProviderBlock
from shadowplan.errors import InputError
from shadowplan.language.forms import as_keyword, as_map, as_string
from shadowplan.language.problems import Problems, Span
from shadowplan.language.references import references
from shadowplan.language.syntax import AttributeNode, BlockNode, Body, BodySchema, Content, Expr
from shadowplan.providers.mirror import checked_source, provider_name
from shadowplan.providers.versions import check_constraint

_TERRAFORM = BodySchema(
    ("required_version", "experiments", "language"),
    {
        "required_providers": (),
        "provider_meta": ("provider",),
        "backend": ("type",),
        "cloud": (),
        "encryption": (),
    },
)
_RESERVED = ("count", "depends_on", "source", "lifecycle", "locals")
_PROVIDER = BodySchema(
    ("alias", "version", "for_each", *_RESERVED[:3]), {"lifecycle": (), "locals": (), "_": ()}
)
_ENTRY = ("source", "version", "configuration_aliases")


class ProviderRequirement(NamedTuple):
    source: str
    constraint: str
    aliases: tuple[str, ...]
    span: Span


@dataclass(slots=True)
class TerraformSettings:
    """The settings that a module's `terraform` blocks make together."""

    required: dict[str, ProviderRequirement] = field(default_factory=dict)
    provider_meta: dict[str, Body] = field(default_factory=dict)
    backend: str = ""
    backend_block: BlockNode | None = None
    encryption_blocks: list[BlockNode] = field(default_factory=list)  # Overrides come last.
    required_versions: list[Expr] = field(default_factory=list)
    _listed: Span | None = None  # The last required_providers block.

    def source(self, name: str) -> str:
        """Return the source for a provider's local name. An undeclared one is under `hashicorp`."""
        if name in self.required:
            return self.required[name].source
        return BUILTIN if name == "terraform" else f"hashicorp/{name}"

    def read(self, block: BlockNode, problems: Problems, *, overriding: bool) -> None:
        """Add what one more `terraform` block says."""
        given = Arguments.of(block.body, _TERRAFORM, problems)
        if given.items("experiments"):
            given.refuse("experiments", "There are no language experiments. Remove this.")
        if (edition := given.expression("language")) and as_keyword(edition) != "TF2021":
            given.refuse("language", "The only edition of the language is TF2021. Remove this.")
        if required_version := given.expression("required_version"):
            if overriding:
                self.required_versions.clear()
            self.required_versions.append(required_version)
        for backend in (*given.content.of("backend"), *given.content.of("cloud")):
            self._read_backend(backend, problems, overriding)
        self.encryption_blocks += given.content.of("encryption")
        for meta in given.content.of("provider_meta"):
            self._read_provider_meta(meta, problems)
        for requirements in given.content.of("required_providers"):
            self._read_requirements(requirements, problems, overriding)

    def _read_backend(self, block: BlockNode, problems: Problems, overriding: bool) -> None:
        earlier = self.backend_block
        if earlier and (not overriding or block.span.source is earlier.span.source):
            problems.add(block.span, "A module has one backend or cloud block. Remove one.")
        self.backend_block = block
        self.backend = "".join(block.labels) or "cloud"

    def _read_provider_meta(self, block: BlockNode, problems: Problems) -> None:
        name = block.labels[0]
        if not _is_source(f"hashicorp/{name}") or "_" in name:
            problems.add(block.span, "This is not the name of a provider.")
        for used in references(block.body):
            problems.add(used.span, "provider_meta takes no reference. Write the value itself.")
        self.provider_meta[name] = block.body

    def _read_requirements(self, block: BlockNode, problems: Problems, overriding: bool) -> None:
        if self._listed and block.span.source.native and not overriding:
            problems.add(block.span, duplicate(self._listed))
        self._listed = block.span
        for name, entry in block.body.just_attributes(problems).items():
            if name in self.required and not overriding:
                problems.add(entry.span, duplicate(self.required[name].span))
            self.required[name] = self._requirement(name, entry, problems)

    def _requirement(
        self, name: str, entry: AttributeNode, problems: Problems
    ) -> ProviderRequirement:
        check_provider_name(name, entry.span, problems)
        pairs = as_map(entry.expr)
        members = {"version": entry} if pairs is None else {}
        for key, value in pairs or ():
            word = as_string(key) or ""
            if word not in (*_ENTRY, "//"):
                hint = problems.suggest(word, _ENTRY) or f" Use {', '.join(_ENTRY)}."
                problems.add(key.span, f'Unsupported argument "{word}".{hint}')
            members[word] = AttributeNode(word, value, key.span)
        given = Arguments(Content(members, []), problems)
        source = given.text("source").strip() or TerraformSettings().source(name)
        try:
            if provider_name(checked_source(source)).startswith("terraform-"):
                raise InputError('A provider\'s name has no "terraform-" before it. Remove that.')
        except InputError as error:
            problems.add(members.get("source", entry).span, str(error))
        aliases = [_alias(name, alias, given) for alias in given.items("configuration_aliases")]
        return ProviderRequirement(
            source, _constraint(given), tuple(filter(None, aliases)), entry.span
        )


def read_provider(block: BlockNode, problems: Problems) -> ProviderBlock:
    """Read a provider block. Its reference has only the alias yet."""
    content, rest = block.body.take(_PROVIDER, problems)
    given = Arguments(content, problems)
    check_provider_name(block.labels[0], block.span, problems)
    for name in _RESERVED:
        given.refuse(name, f'"{name}" is reserved in a provider block. Remove it.')
    alias, for_each = given.text("alias"), given.expression("for_each")
    if alias and not NAME.fullmatch(alias):
        given.refuse("alias", INVALID_NAME)
    if not alias:
        given.refuse("for_each", "A provider with for_each needs an alias. Add one.")
    return ProviderBlock(
        ProviderRef("", alias),
        block.span,
        given.escaped(rest),
        for_each,
        name=block.labels[0],
        version=_constraint(given),
    )


def alias_of(block: BlockNode) -> str:
    unheard = Problems()
    return Arguments(block.body.take(_PROVIDER, unheard)[0], unheard).text("alias")


def _constraint(given: Arguments) -> str:
    written = given.text("version").strip()
    try:
        check_constraint(written)
    except InputError as error:
        given.refuse("version", str(error))
        return ""
    return written


def _alias(name: str, written: Expr, given: Arguments) -> str:
    found = given.provider_name(written)
    if found and (found.name != name or found.key):
        given.problems.add(written.span, f"Write an alias of this provider, like {name}.west.")
    return found.alias if found else ""


def _is_source(source: str) -> bool:
    try:
        return bool(checked_source(source))
    except InputError:
        return False
