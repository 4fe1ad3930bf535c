"""Reading `module` blocks."""

from shadowplan.config.blocks.arguments import Arguments
from shadowplan.config.model import ModuleCall, ProviderName
from shadowplan.language.forms import as_map
from shadowplan.language.problems import Problems
from shadowplan.language.syntax import BlockNode, BodySchema

META = ("source", "version", "count", "for_each", "depends_on", "providers")
_CALL = BodySchema(META, {"lifecycle": (), "_": ()}, ("source",))
_LIFECYCLE = BodySchema(("enabled",))


def read_call(block: BlockNode, problems: Problems) -> ModuleCall:
    """Read a module call. Its `source` and `version` are filled in later, from the bundle."""
    content, rest = block.body.partial(_CALL, problems)
    given = Arguments(content, problems)
    lifecycle = given.only("lifecycle")
    arguments = given.escaped(rest).just_attributes(problems)
    return ModuleCall(
        block.labels[0],
        block.span,
        "",
        {name: argument.expr for name, argument in arguments.items()},
        given.repetition(Arguments.of(lifecycle.body, _LIFECYCLE, problems) if lifecycle else None),
        depends_on=given.depends_on(),
        providers=_providers(given),
        written_source=given.expression("source"),
        written_version=given.expression("version"),
    )


def _providers(given: Arguments) -> tuple[tuple[ProviderName, ProviderName], ...]:
    """Return each provider that the call passes, by the child's name and then the caller's."""
    written = given.expression("providers")
    pairs = as_map(written) if written else ()
    if pairs is None:
        given.refuse("providers", "A map is required, like { aws = aws.west }.")
    found: dict[str, tuple[ProviderName, ProviderName]] = {}
    for key, value in pairs or ():
        theirs, ours = given.provider_name(key), given.provider_name(value)
        if theirs and str(theirs) in found:
            given.problems.add(key.span, f"{theirs} is passed twice. Remove one.")
        elif theirs and ours:
            found[str(theirs)] = theirs, ours
    return tuple(found.values())
