"""Reading all that one folder's files declare. Every call of that folder shares the result."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache

from shadowplan.addresses import NAME
from shadowplan.addresses.resources import MODES
from shadowplan.config.blocks import calls, refactoring, resources, values
from shadowplan.config.blocks.arguments import INVALID_NAME, Arguments, duplicate, has_valid_labels
from shadowplan.config.blocks.settings import TerraformSettings, alias_of, read_provider
from shadowplan.config.model import (
    CheckBlock,
    Import,
    ModuleCall,
    Move,
    Name,
    OutputBlock,
    ProviderBlock,
    Removed,
    ResourceBlock,
    VariableBlock,
)
from shadowplan.language.problems import ConfigError, Problems, Span
from shadowplan.language.syntax import (
    AttributeNode,
    BlockNode,
    Body,
    BodySchema,
    decode_text,
    overridden,
    parse_file,
)

_NAMED, _TYPED = ("name",), ("type", "name")
FILE = BodySchema(
    blocks={
        **dict.fromkeys(("terraform", "locals", "moved", "removed", "import"), ()),
        **dict.fromkeys(("provider", "variable", "output", "module", "check"), _NAMED),
        **dict.fromkeys(("resource", "data", "ephemeral", "action"), _TYPED),
    }
)
_CHECK = BodySchema(blocks={"data": _TYPED, "assert": ()})
_PREFIXES = {"variable": "var.", "resource": ""}
_RESERVED = {
    "variable": (*calls.META, "lifecycle", "locals", "provider", "_"),
    "resource": ("local", "var", "data", "module"),
}


@dataclass(eq=False, repr=False)
class Declarations:
    problems: Problems = field(default_factory=Problems)
    readable: bool = True  # False if a file does not parse, so that its blocks are not known.
    settings: TerraformSettings = field(default_factory=TerraformSettings)
    variables: dict[str, VariableBlock] = field(default_factory=dict)
    locals: dict[str, AttributeNode] = field(default_factory=dict)
    outputs: dict[str, OutputBlock] = field(default_factory=dict)
    calls: dict[str, ModuleCall] = field(default_factory=dict)
    resources: dict[Name, ResourceBlock] = field(default_factory=dict)
    providers: dict[tuple[str, str], ProviderBlock] = field(
        default_factory=dict
    )  # By name and alias.
    checks: dict[str, CheckBlock] = field(default_factory=dict)
    actions: dict[str, Span] = field(default_factory=dict)  # By address. They are not read.
    moves: list[Move] = field(default_factory=list)
    removed: list[Removed] = field(default_factory=list)
    imports: list[Import] = field(default_factory=list)


def read_folder(files: Mapping[str, bytes], names: Iterable[str], shown: str) -> Declarations:
    """Read the named files as one module. `shown` goes before each file's name in messages."""
    return _read(tuple((name, files[name]) for name in names), shown)


def parse_bytes(name: str, data: bytes, shown: str, problems: Problems) -> Body | None:
    """Parse one file, or return None if it is not text."""
    found = Problems()
    try:
        body = parse_file(name, decode_text(data, name), found)
        body.span.source.folder = shown
    except ConfigError as error:
        body = None
        found.extend(error.problems)
    for problem in found.errors:
        problem.span.source.folder = shown if problem.file else ""
    # Nothing is known yet of what is secret, and YAML can hold one anywhere.
    problems.extend(replace(problem, quoted=problem.span.source.native) for problem in found.errors)
    return body


def label_of(block: BlockNode) -> str:
    """Return a block's address within its module, such as `var.size`."""
    return _PREFIXES.get(block.type, f"{block.type}.") + ".".join(block.labels)


@lru_cache(maxsize=64)
def _read(files: tuple[tuple[str, bytes], ...], shown: str) -> Declarations:
    found = Declarations()
    problems = found.problems
    bodies = []
    for name, data in files:
        if body := parse_bytes(name, data, shown, problems):
            bodies.append((is_override(name), body))
    if problems:
        found.readable = False
        return found
    labelled: dict[tuple[str, ...], BlockNode] = {}
    for overriding, body in sorted(bodies, key=lambda pair: pair[0]):
        for block in body.content(FILE, problems).blocks:
            if block.type in ("terraform", "locals"):
                _merge_at_once(found, block, overriding)
            elif block.labels:
                with problems.about(label_of(block)):
                    _merge(labelled, block, overriding, problems)
            elif overriding:
                problems.add(block.span, f"An override file cannot hold {block.type} blocks.")
            else:
                _add_refactoring(found, block)
    for block in labelled.values():
        with problems.about(label_of(block)):
            _add(found, block)
    return found


def is_override(name: str) -> bool:
    stem = name.rpartition("/")[2]
    for ending in (".json", ".yaml", ".yml", ".tf", ".tofu"):
        stem = stem.removesuffix(ending)
    return f"_{stem}".endswith("_override")


def _merge_at_once(found: Declarations, block: BlockNode, overriding: bool) -> None:
    """Add a `terraform` or `locals` block, whose overrides work argument by argument."""
    problems = found.problems
    if block.type == "terraform":
        found.settings.read(block, problems, overriding=overriding)
        return
    for name, local in block.body.just_attributes(problems).items():
        if not NAME.fullmatch(name):
            problems.add(local.span, INVALID_NAME)
        elif overriding and name not in found.locals:
            problems.add(local.span, _NO_BASE, f"local.{name}")
        elif name in found.locals and not overriding:
            problems.add(local.span, duplicate(found.locals[name].span), f"local.{name}")
        else:
            found.locals[name] = local


_NO_BASE = "There is nothing of this name to override. Declare it in an ordinary file."


def _merge(
    labelled: dict[tuple[str, ...], BlockNode],
    block: BlockNode,
    overriding: bool,
    problems: Problems,
) -> None:
    """Add a labelled block to those found so far, or lay it over the block that it overrides."""
    if not has_valid_labels(block, problems, _RESERVED.get(block.type, ())):
        return
    alias = alias_of(block) if block.type == "provider" else ""
    key = (block.type, *block.labels, alias)
    base = labelled.get(key)
    if base and not overriding:
        hint = " A second one needs its own alias." if block.type == "provider" else ""
        problems.add(block.span, duplicate(base.span) + hint)
    elif base:
        schema = BodySchema(("depends_on",))
        given = Arguments(block.body.take(schema, problems)[0], problems)
        given.refuse("depends_on", "depends_on cannot be overridden. Change it where it stands.")
        body = block.body
        if block.type == "provider":  # As in OpenTofu, an override's for_each has no effect.
            body = body.take(BodySchema(("for_each",)), problems)[1]
        labelled[key] = replace(base, body=overridden(base.body, body, ("lifecycle",)))
    elif overriding and (alias or block.type != "provider"):
        problems.add(block.span, _NO_BASE)
    else:
        labelled[key] = block


def _add(found: Declarations, block: BlockNode) -> None:
    name, problems = block.labels[0], found.problems
    if block.type in MODES:
        _add_resource(found, block)
    elif block.type == "variable":
        found.variables[name] = values.read_variable(block, problems)
    elif block.type == "output":
        found.outputs[name] = values.read_output(block, problems)
    elif block.type == "module":
        found.calls[name] = calls.read_call(block, problems)
    elif block.type == "action":
        found.actions[label_of(block)] = block.span
    elif block.type == "provider":
        provider = read_provider(block, problems)
        found.providers[name, provider.ref.alias] = provider
    else:
        given = Arguments.of(block.body, _CHECK, problems)
        found.checks[name] = CheckBlock(name, given.conditions("assert"))
        if not given.content.of("assert"):
            problems.add(block.span, "A check needs at least one assert block.")
        if (data := given.only("data")) and has_valid_labels(data, problems):
            _add_resource(found, data, name)


def _add_resource(found: Declarations, block: BlockNode, check: str = "") -> None:
    resource = resources.read_resource(MODES[block.type], block, found.problems)
    resource.check = check
    if check and resource.repetition:
        found.problems.add(block.span, "A check's data source cannot have count or for_each.")
    first = found.resources.setdefault(resource.address[:3], resource)
    if first is not resource:
        found.problems.add(block.span, duplicate(first.span))


def _add_refactoring(found: Declarations, block: BlockNode) -> None:
    if block.type == "moved":
        if move := refactoring.read_move(block, found.problems):
            found.moves.append(move)
    elif block.type == "removed":
        if removed := refactoring.read_removed(block, found.problems):
            found.removed.append(removed)
    elif imported := refactoring.read_import(block, found.problems):
        found.imports.append(imported)
