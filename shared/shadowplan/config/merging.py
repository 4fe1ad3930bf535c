"""Combining the variables that a stack has stored with those that a run or a proposal brings.

Whose a value is was decided when it was applied or recorded, and is never inferred from other
stacks. The rules are these:

- A variable file of the code's follows the code: its edit or deletion reaches the stack.
- Any other value is the stack's own. Only `--var`, or a proposal for that one stack, replaces it.
- Every value keeps its rank in OpenTofu's precedence.
- A proposal for many stacks may bring a file that is not the code's only if the stack already has
  that content, or git had it when the stack was applied. Otherwise the stack is in doubt.

Everything here works on plain data, so that a worker and a shadow reach the same answer.
"""

import hashlib
import posixpath
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from shadowplan.config.ephemeral_variables import without_names
from shadowplan.config.inputs import Given, Sources
from shadowplan.config.repository import RepositoryId
from shadowplan.errors import InputError
from shadowplan.language.problems import Problems

if TYPE_CHECKING:
    from shadowplan.config.model import VariableBlock

_ENVIRONMENT, _TFVARS, _AUTO_TFVARS, _OPTION = range(4)


class VariablesInDoubtError(InputError):
    """A proposal has a variable file that may or may not be meant for the stack."""


class ProposedInputs(msgspec.Struct, frozen=True, omit_defaults=True):
    """Files and variables that are to go over those of one or many stacks."""

    sources: Sources
    repository: RepositoryId | None = None
    # What the proposal's checkout has in place of the stacks' variable files, by `checkout_key`.
    # None means that git tracks no such file. A missing key means that it was not looked for.
    var_files: dict[str, Given | None] = {}
    has_checkout: bool = False  # A template has none, and so no `var_files`.
    for_one_stack: bool = (
        False  # A person named one stack, so the proposal replaces its own values.
    )
    is_rendered: bool = False  # Terragrunt made it, so it has all of the unit's inputs.

    def narrowed_to(self, stored: Sources) -> "ProposedInputs":
        """Return the proposal without the variable files that only other stacks use."""
        keys = {checkout_key(value, stored) for value in stored.variables}
        wanted = {key: self.var_files[key] for key in keys if key in self.var_files}
        return replace(self, var_files=wanted)


def merge_variables(stored: Sources, proposal: ProposedInputs) -> Sources:
    """Return the proposed files, with the variables that this stack would have under them.

    Raises `VariablesInDoubtError`, whose message names the file and can follow a stack's name.
    """
    new_files = [value for value in proposal.sources.variables if value.is_file]
    merged, kept = _unit_inputs(stored, proposal)
    for value in kept:
        if not value.is_file:
            merged.append(replace(value, kept=True))
            continue
        counterpart = _take_counterpart(value, new_files)
        if successor := _successor(value, counterpart, stored, proposal):
            merged.append(successor)
    for file in new_files:
        _add_new_file(merged, file, proposal)
    options = [value for value in proposal.sources.variables if _is_named_option(value)]
    return replace(
        proposal.sources,
        variables=_with_later(merged, options),
        states=stored.states | proposal.sources.states,
    )


def with_template(stored: Sources, template: Sources) -> Sources:
    """Return a template's files, with the stack's variables and then the options of the run.

    A template is meant for many stacks, so its variable files replace none of the stack's own.
    """
    published = tuple(value for value in template.variables if value.automatic)
    options = [value for value in template.variables if not value.automatic]
    proposal = ProposedInputs(replace(template, variables=published), template.repository)
    return with_options(merge_variables(stored, proposal), options)


def with_options(stored: Sources, options: Iterable[Given]) -> Sources:
    """Return a stack's inputs with the `--var` and `--var-file` of a run that brought no files."""
    return replace(stored, variables=_with_later(stored.variables, options))


def with_refreshed_values(
    stored: Sources, refreshed: Sources, declared: "Mapping[str, VariableBlock]"
) -> Sources:
    """Return a stack's inputs with the values of its own that a refresh used, such as a new token.

    The code's variable files stay as they were applied, like the rest of the code. Otherwise an
    edit that nobody has applied would count as the stack's present version.
    """
    from shadowplan.config.variables import winners

    values = list(stored.variables)
    used = winners(refreshed.variables)
    for value in refreshed.variables:
        names = {name for name in declared if used.get(name) is value}
        if not names or value.owner == "code":
            continue
        present = winners(values)
        if all(name in present and present[name].text == value.text for name in names):
            continue
        values = [old for old in values if old.name not in names and not _same_file(old, value)]
        _insert_by_rank(values, replace(value, kept=True))
        present = winners(values)
        if any(present[name].text != value.text for name in names):
            values = list(_with_later(values, [replace(value, kept=True)]))
    return replace(stored, variables=tuple(values))


def without_restated_values(sources: Sources, declared: "Mapping[str, VariableBlock]") -> Sources:
    """Drop the values of a tool's saved plan that a default or another given value explains.

    A saved plan lists every variable, and does not say where its value came from. Kept as given
    values, they would hide a later edit of the default or of the file.
    """
    from shadowplan.config.variables import root_values

    others = [value for value in sources.variables if not value.is_from_saved_plan]
    if len(others) == len(sources.variables):
        return sources
    planned = root_values(declared, sources.variables, Problems())
    explained = root_values(declared, others, Problems())
    needed = {name for name in declared if planned[name] != explained[name]}
    kept = [
        value for value in sources.variables if not value.is_from_saved_plan or value.name in needed
    ]
    return replace(sources, variables=tuple(kept))


def checkout_key(value: Given, stored: Sources) -> str:
    """Return where another checkout would have this variable file, or nothing if that is unknown.

    That is its path from the repository's top. Records from before format 3 know only the path that
    the user typed, so their key is a path from the root module, and starts with "./".
    """
    if not value.is_file or value.automatic or value.owner != "unknown":
        return value.path
    root = stored.cwd if posixpath.isabs(value.origin) else stored.folder or "."
    if posixpath.isabs(root) != posixpath.isabs(value.origin):
        return ""
    return "./" + posixpath.relpath(posixpath.join("/", value.origin), posixpath.join("/", root))


def text_digest(text: str) -> str:
    """Return a digest of a variable file that is the same for CRLF and LF checkouts."""
    return hashlib.sha256(text.replace("\r\n", "\n").encode(errors="replace")).hexdigest()[:32]


def _unit_inputs(stored: Sources, proposal: ProposedInputs) -> tuple[list[Given], list[Given]]:
    """Return the inputs of a rendered Terragrunt unit, and the stored values that they leave."""
    if not proposal.is_rendered:
        return [], list(stored.variables)
    inputs = [value for value in proposal.sources.variables if value.is_from_environment]
    names, kept = {value.name for value in inputs}, []
    for value in stored.variables:
        # Before format 3, an input was not told from a variable that Terragrunt was given.
        is_input = value.owner == "code" or (value.owner == "unknown" and value.name in names)
        if not (value.is_from_environment and is_input):
            kept.append(value)
    return inputs, kept


def _successor(
    file: Given, counterpart: Given | None, stored: Sources, proposal: ProposedInputs
) -> Given | None:
    """Return what takes the place of a stored file under the proposal, or None if it goes."""
    in_repository = _same_repository(file.repository, proposal.repository)
    if file.owner == "suspected":
        return _check_suspected(file, counterpart, proposal)
    if file.owner == "code" and in_repository:
        return _follow_code(file, counterpart, proposal)
    if (
        file.owner == "code"
        and proposal.repository is None
        and counterpart is None
        and _same_repository(file.repository, stored.repository)
    ):
        if file.automatic and proposal.for_one_stack:
            return None
        raise VariablesInDoubtError(
            f"its variable file {file.path} is tracked by git, and the proposed files are not in "
            "that repository. Use a checkout of it, or apply this stack by name"
        )
    if counterpart is None and not file.automatic and (in_repository or file.owner == "unknown"):
        tracked = proposal.var_files.get(checkout_key(file, stored))
        if tracked and tracked.owner == "code":
            counterpart = tracked
    return _keep_own(file, counterpart, proposal)


def _follow_code(file: Given, counterpart: Given | None, proposal: ProposedInputs) -> Given | None:
    if counterpart and counterpart.path == file.path:
        current: Given | None = counterpart
    elif file.path in proposal.var_files:
        current = proposal.var_files[file.path]
    elif not proposal.has_checkout:
        is_beside_root = PurePosixPath(file.path).parent == PurePosixPath(proposal.sources.root)
        current = None if file.automatic and is_beside_root else file
    else:
        raise VariablesInDoubtError(
            f"its variable file {file.path} could not be read from the proposed files. Check that "
            "file, and try again"
        )
    if counterpart and counterpart.path != file.path:
        # The proposal's root is another folder, with an automatic file of the same name.
        if current is None or proposal.for_one_stack:
            current = counterpart
        elif not _same_content(current, counterpart):
            raise _differs(counterpart)
    if current is None:
        return None
    if current.owner == "code" or proposal.for_one_stack:
        return replace(current, automatic=file.automatic)
    if _same_content(file, current):
        return file
    raise _differs(current)


def _keep_own(file: Given, counterpart: Given | None, proposal: ProposedInputs) -> Given:
    kept = replace(file, kept=True)
    if counterpart is None:
        return kept
    if _same_content(file, counterpart):
        is_now_known = file.owner == "unknown" and counterpart.owner == "code"
        return counterpart if is_now_known else kept
    if text_digest(counterpart.text) == file.committed:
        return kept
    if proposal.for_one_stack:
        return counterpart
    raise _differs(counterpart)


def _check_suspected(file: Given, counterpart: Given | None, proposal: ProposedInputs) -> Given:
    current = counterpart or proposal.var_files.get(file.path)
    if current and text_digest(current.text) == file.committed:
        return file
    raise VariablesInDoubtError(
        f"{file.path} has changed, and the saved plan that was last applied does not say whether "
        "it used that file. Record the plan as well as its apply"
    )


def _add_new_file(merged: list[Given], file: Given, proposal: ProposedInputs) -> None:
    if proposal.for_one_stack and not file.automatic:
        merged.append(file)
    elif proposal.for_one_stack or file.owner == "code":
        _insert_by_rank(merged, file)
    elif not any(value.is_file and _same_content(value, file) for value in merged):
        raise _differs(file)


def _differs(file: Given) -> VariablesInDoubtError:
    if file.owner == "code":
        return VariablesInDoubtError(
            f"{file.path} is not the file of that name that the stack was applied with, which "
            "may hold values of its own. Apply this stack by name"
        )
    return VariablesInDoubtError(
        f"{file.path or file.origin} is not committed to git and is not what the stack has, so it "
        "may hold another stack's values. Remove it, commit it, or apply this stack by name"
    )


def _take_counterpart(file: Given, candidates: list[Given]) -> Given | None:
    """Remove and return the candidate that stands for the same file, preferring equal content."""
    matching = [candidate for candidate in candidates if _same_file(file, candidate)]
    if not matching:
        return None
    counterpart = max(matching, key=lambda candidate: _same_content(file, candidate))
    candidates.remove(counterpart)
    return counterpart


def _same_file(first: Given, second: Given) -> bool:
    if not (first.is_file and second.is_file):
        return False
    if first.automatic and second.automatic:
        return first.file_name == second.file_name
    if _same_repository(first.repository, second.repository):
        return first.path == second.path and first.automatic == second.automatic
    if first.automatic or second.automatic:
        # Format 1 did not note which files were automatic.
        return first.file_name == second.file_name and "unknown" in (first.owner, second.owner)
    return posixpath.normpath(first.origin) == posixpath.normpath(second.origin)


def _same_repository(first: RepositoryId | None, second: RepositoryId | None) -> bool:
    return first is not None and second is not None and first.is_same(second)


def _same_content(stored: Given, other: Given) -> bool:
    """Return whether two files are alike, apart from ephemeral values, which are not stored."""
    if stored.withheld:
        other = without_names(other, stored.withheld)
    return text_digest(stored.text) == text_digest(other.text)


def _is_named_option(value: Given) -> bool:
    return not value.is_file and not value.is_from_environment


def _with_later(values: Iterable[Given], later: Iterable[Given]) -> tuple[Given, ...]:
    """Append values, and drop those that they replace in full, so that a record does not grow."""
    result = list(values)
    for value in later:
        if value.is_file:
            result = [old for old in result if not _same_file(old, value)]
        else:
            result = [old for old in result if old.name != value.name]
        result.append(value)
    return tuple(result)


def _insert_by_rank(values: list[Given], new: Given) -> None:
    """Insert a value before the first that outranks it. Among options, the stack's own win."""
    for position, value in enumerate(values):
        is_own_option = _rank(value)[0] == _OPTION and value.owner != "code"
        if _rank(value) > _rank(new) or is_own_option:
            values.insert(position, new)
            return
    values.append(new)


def _rank(value: Given) -> tuple[int, str]:
    if value.is_from_environment:
        return _ENVIRONMENT, ""
    if not value.automatic:
        return _OPTION, ""
    if ".auto.tfvars" in value.file_name:
        return _AUTO_TFVARS, value.file_name
    return _TFVARS, value.file_name
