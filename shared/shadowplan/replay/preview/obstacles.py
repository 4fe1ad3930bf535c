"""What would stop a run before its plan begins: version constraints, and a backend that moves."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from shadowplan.addresses import ROOT
from shadowplan.config.backend_files import PLACE_SETTINGS
from shadowplan.config.bundle import LOCK_FILE
from shadowplan.config.early import EarlyScope
from shadowplan.config.model import Config
from shadowplan.config.variables import root_values
from shadowplan.errors import InputError
from shadowplan.journal.stack_files import StackFiles
from shadowplan.language.forms import as_string
from shadowplan.language.problems import NOWHERE, Problem, Problems, Span
from shadowplan.language.syntax import AttributeNode, Body
from shadowplan.planning.links import target_of
from shadowplan.planning.model import workspace_of
from shadowplan.providers.catalog import Build
from shadowplan.providers.versions import check_constraint, satisfies
from shadowplan.replay.preview.impacts import Gap
from shadowplan.replay.preview.versions import PreviewedVersion
from shadowplan.values.bridge import to_typed
from shadowplan.values.language_value import DYNAMIC_VAL
from shadowplan.values.wire_value import plain

UNKNOWN_TOOL = "required_version changes, and the version of its tool is not recorded"
OPTION_UNDECLARED = "a variable is removed that its tool was last given with -var"

_WOULD_STOP = (
    "so the tool would stop at init, or plan from another state and create everything again. "
    "Migrate the state first, with `init -migrate-state`."
)
_UNVERSIONED = "0.0.0"


@dataclass(slots=True)
class Obstacles:
    problems: list[Problem] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    set_aside: list[str] = field(default_factory=list)
    gap: Gap | None = None


def find_obstacles(
    control: PreviewedVersion,
    candidate: PreviewedVersion,
    files: StackFiles,
    named_candidates: Mapping[str, Build],
) -> Obstacles:
    found = Obstacles()
    _check_provider_constraints(found, candidate, named_candidates)
    # The fleet needs no backend and no tool, so these matter only to a recorded stack.
    if files.recorded:
        _check_backend(found, control, candidate)
        _check_options(found, control, candidate)
        _check_tool_version(found, control.config, candidate.config, files.tool_version)
    return found


def _check_provider_constraints(
    found: Obstacles, candidate: PreviewedVersion, named_candidates: Mapping[str, Build]
) -> None:
    """Note each version constraint that the candidate's providers break.

    A `--candidate` sets the root's own constraint aside, since an upgrade would edit that one.
    """
    config = candidate.config
    for source, version in candidate.provider_versions.items():
        is_named = source in named_candidates
        if version in ("", _UNVERSIONED) or not (is_named or source in config.locks):
            continue
        for path, constraint in config.requirements.get(source, {}).items():
            if satisfies(version, constraint):
                continue
            if is_named and path == ROOT:
                found.set_aside.append(f"The root module's constraint on {source}, {constraint}.")
                continue
            if is_named:
                message = f"It requires {source} {constraint}, and not {version}. Upgrade it."
            else:
                message = (
                    f"The files require {source} {constraint}, and {LOCK_FILE} has {version}. "
                    "Run `init -upgrade`, and commit the lock file."
                )
            call, address = config.modules[path].call, str(path)
            span = call.span if call else NOWHERE
            found.problems.append(Problem(message, span, address, address=address))


def _check_backend(
    found: Obstacles, control: PreviewedVersion, candidate: PreviewedVersion
) -> None:
    old_type, new_type = control.config.backend or "local", candidate.config.backend or "local"
    old, new = _backend_settings(control), _backend_settings(candidate)
    changed = sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
    moving = [name for name in changed if name in PLACE_SETTINGS.get(new_type, changed)]
    block = candidate.config.backend_block
    if old_type != new_type or moving:
        change = f"The backend's {', '.join(moving)} would change"
        if old_type != new_type:
            change = f"The backend would change from {old_type} to {new_type}"
        message = f"{change}, {_WOULD_STOP}"
        found.problems.append(Problem(message, block.span if block else NOWHERE, quoted=False))
    elif changed:
        found.warnings.append(
            f"The backend's {', '.join(changed)} would change. A folder that is initialised "
            "already will need `init -reconfigure`."
        )


def moved_by_backend_files(
    control: PreviewedVersion, candidate: PreviewedVersion, stack: str, place: str
) -> Iterator[Problem]:
    """Yield a problem for each file that named `place`, the stack's backend, but no longer."""
    in_block, proposed = _backend_settings(control), candidate.sources.backend_files

    def leads_there(settings: Mapping[str, str]) -> bool:
        merged = {**in_block, **settings}
        _, found = target_of(control.config.backend, merged, workspace_of(stack), control.sources)
        return bool(found) and found == place

    for path, settings in control.sources.backend_files.items():
        if leads_there(settings) and not leads_there(proposed.get(path, settings)):
            block = candidate.config.backend_block
            message = f"{path} would name another state, {_WOULD_STOP}"
            yield Problem(message, block.span if block else NOWHERE, quoted=False)


def _backend_settings(version: PreviewedVersion) -> dict[str, object]:
    """Return the values in the backend block. OpenTofu lets them use variables and locals."""
    block, root = version.config.backend_block, version.config.root
    if block is None:
        return {}
    variables = root_values(root.variables, version.sources.variables, Problems())
    scope = EarlyScope(".", lambda name: variables.get(name, DYNAMIC_VAL), root.locals, Problems())

    def values_in(body: Body) -> dict[str, object]:
        values: dict[str, object] = {}
        for entry in body.entries():
            if isinstance(entry, AttributeNode):
                values[entry.name] = plain(to_typed(scope.value(entry.expr)).value)
            else:
                values[entry.type] = values_in(entry.body)
        return values

    return values_in(block.body)


def _check_options(
    found: Obstacles, control: PreviewedVersion, candidate: PreviewedVersion
) -> None:
    """Note a gap if a variable goes that came by `-var`, which the tool would then refuse."""
    removed = control.config.root.variables.keys() - candidate.config.root.variables.keys()
    for value in control.sources.variables:
        if value.name in removed and not (value.is_from_environment or value.is_from_saved_plan):
            detail = f"Its plan fails until -var {value.name} is taken off its command line."
            found.gap = Gap(OPTION_UNDECLARED, detail)


def _check_tool_version(found: Obstacles, current: Config, proposed: Config, tool: str) -> None:
    met_already = {constraint for constraint, _ in _required_versions(current)}
    for constraint, span in _required_versions(proposed):
        if constraint in met_already:
            continue
        if not tool:
            found.gap = Gap(UNKNOWN_TOOL, "Record one more plan or apply of this stack.")
            continue
        try:
            check_constraint(constraint)
        except InputError as error:
            found.problems.append(Problem(str(error), span, "required_version"))
            continue
        if not satisfies(tool.partition("-")[0], constraint):
            message = f"This requires {constraint}, and the stack's tool is {tool}. Upgrade that."
            found.problems.append(Problem(message, span, "required_version"))


def _required_versions(config: Config) -> Iterator[tuple[str, Span]]:
    for module in config.modules.values():
        for expression in module.required_versions:
            yield as_string(expression) or "", expression.span
