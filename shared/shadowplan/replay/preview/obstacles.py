"""What would stop a run before its plan begins.

That is a version constraint on any stack. A recorded stack's tool is also stopped by a backend that
moves, a state that it can no longer decrypt, a file in an encoding that only we read, and for
Terraform, a feature of OpenTofu's.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from shadowplan.addresses import ROOT
from shadowplan.config.backend_files import PLACE_SETTINGS
from shadowplan.config.bundle import LOCK_FILE
from shadowplan.config.model import Config
from shadowplan.encoding import is_read_by_tools
from shadowplan.errors import InputError
from shadowplan.language.forms import as_string
from shadowplan.language.problems import NOWHERE, Problem, Source, Span
from shadowplan.language.references import references
from shadowplan.language.syntax import AttributeNode, Body
from shadowplan.providers.catalog import Build
from shadowplan.providers.versions import check_constraint, is_pinned, satisfies
from shadowplan.replay.preview.encryption import compare_encryption
from shadowplan.replay.preview.impacts import Gap
from shadowplan.replay.preview.side import PreviewedStack
from shadowplan.replay.preview.versions import PreviewedVersion, unlocked_sources

UNKNOWN_TOOL = "required_version changes, and the version of its tool is not recorded"
OPTION_UNDECLARED = "a variable is removed that its tool was last given with -var"
BACKEND_FILE_IN_DOUBT = "a file changes that its backend may get its settings from"
UNLOCKED = "a provider loses its lock, so the tool's next init takes the newest version"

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


def find_obstacles(stack: PreviewedStack) -> Obstacles:
    found, control, candidate = Obstacles(), stack.control, stack.candidate
    _check_provider_constraints(found, candidate, stack.named_candidates)
    # The fleet needs no backend and no tool, so these matter only to a recorded stack.
    if stack.files.recorded and stack.task.proposal:
        _check_locks(found, stack)
        _check_backend(found, control, candidate)
        if control.sources.tofu_files:
            _check_encryption(found, stack)
        elif not any(opentofu_features(control.config)):  # Or its Terraform has learnt them.
            found.problems += opentofu_features(candidate.config)
        _check_encodings(found, candidate)
        _check_options(found, control, candidate)
        _check_tool_version(found, control.config, candidate.config, stack.files.tool_version)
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


def _check_locks(found: Obstacles, stack: PreviewedStack) -> None:
    """Note a gap if the tool could take a provider that is newer than any installed here."""
    proposed = stack.candidate.config
    for source in unlocked_sources(stack.control, stack.files, proposed, stack.candidate.sources):
        if not is_pinned(proposed.constraint(source)) and source not in stack.named_candidates:
            tried = f"{source} {stack.candidate.provider_versions[source]}"
            detail = f"Only {tried} was tried. Keep its entry in {LOCK_FILE}, or pin its version."
            found.gap = Gap(UNLOCKED, detail)


def _check_backend(
    found: Obstacles, control: PreviewedVersion, candidate: PreviewedVersion
) -> None:
    old_type, new_type = control.config.backend or "local", candidate.config.backend or "local"
    block = candidate.config.backend_block
    span = block.span if block else NOWHERE
    if old_type != new_type:
        message = f"The backend would change from {old_type} to {new_type}, {_WOULD_STOP}"
        found.problems.append(Problem(message, span, quoted=False))
        return
    old_block, new_block = _backend_settings(control), _backend_settings(candidate)
    old, new = dict(old_block), dict(new_block)
    if control.sources.unit_backend:  # An earlier release's recording does not have it.
        for name, value in candidate.sources.unit_backend.items():
            old[name], new[name] = control.sources.unit_backend.get(name), value
    edited: dict[str, dict[str, str]] = {}
    for path, settings in control.sources.backend_files.items():
        old |= settings
        proposed = candidate.sources.backend_files.get(path, settings)
        if proposed != settings:
            edited[path] = proposed
        elif not settings.items() <= old_block.items():  # Or `init` may never have been given it.
            new |= settings
    without_edited = dict(new)
    for proposed in edited.values():
        new |= proposed
    changed = sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
    moving = [name for name in changed if name in PLACE_SETTINGS.get(new_type, changed)]
    if not moving:
        if changed:
            found.warnings.append(
                f"The backend's {', '.join(changed)} would change. A folder that is initialised "
                "already will need `init -reconfigure`."
            )
        return
    change = f"The backend's {', '.join(moving)} would change"
    for path, proposed in edited.items():
        # It may have been renamed. Or it only repeats what others say, and is another stack's.
        settings = control.sources.backend_files[path]
        if not proposed or settings.items() <= without_edited.items():
            detail = f"Check that `init` still gets the same {', '.join(moving)} as from {path}."
            found.gap = Gap(BACKEND_FILE_IN_DOUBT, detail)
        else:
            message = f"{path} would name another state, {_WOULD_STOP}"
            found.problems.append(Problem(message, span, quoted=False))
            return
    if not edited or any(old_block.get(name) != new_block.get(name) for name in moving):
        found.problems.append(Problem(f"{change}, {_WOULD_STOP}", span, quoted=False))


def _backend_settings(version: PreviewedVersion) -> dict[str, object]:
    block = version.config.backend_block
    return _values_in(block.body, version) if block else {}


def _values_in(body: Body, version: PreviewedVersion) -> dict[str, object]:
    values: dict[str, object] = {}
    for entry in body.entries():
        if isinstance(entry, AttributeNode):
            values[entry.name] = version.early_value(entry.expr)
        else:
            values[entry.type] = _values_in(entry.body, version)
    return values


def _check_encryption(found: Obstacles, stack: PreviewedStack) -> None:
    change = compare_encryption(stack)
    found.problems += change.problems
    found.warnings += change.warnings
    found.gap = change.gap or found.gap


def opentofu_features(config: Config) -> Iterator[Problem]:
    """Yield a problem for each use of the language that Terraform refuses and OpenTofu takes."""
    uses = [("an encryption block", block.span) for block in config.encryption_blocks]
    if config.backend_block:
        for reference in references(config.backend_block.body):
            uses.append(("a reference in a backend", reference.span))
    for provider in config.providers.values():
        if provider.for_each:
            uses.append(("for_each in a provider", provider.for_each.span))
    calls = [module.call for module in config.modules.values() if module.call]
    repetitions = [call.repetition for call in calls]
    repetitions += [resource.repetition for resource in config.resources.values()]
    for repetition in repetitions:
        if repetition and repetition.kind == "enabled":
            uses.append(("`enabled`", repetition.expression.span))
    for feature, span in uses:
        message = f"Terraform runs this stack, and only OpenTofu takes {feature}. Remove it."
        yield Problem(message, span, quoted=False)


def _check_encodings(found: Obstacles, candidate: PreviewedVersion) -> None:
    bundle = candidate.config.bundle
    names = {name for placed in bundle.modules.values() for name in placed.files}
    names |= bundle.files.keys() & {LOCK_FILE}
    refused = [name for name in sorted(names) if not is_read_by_tools(name, bundle.files[name])]
    for file in candidate.sources.variables:
        if file.tool_refuses:
            refused.append(file.path or file.origin)
    for name in refused:
        message = "The tool would refuse this file. Save it as UTF-8, with no byte order mark."
        found.problems.append(Problem(message, Span(Source(name, ""), 0, 0), quoted=False))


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
