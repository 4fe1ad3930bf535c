"""Gathering a preview's files from the caller's checkout: one root module, or a folder of them.

The checkout may be a stranger's. So it brings in nothing that `allow_paths` does not have, and none
of its code runs unless the caller asks for Terragrunt.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from shadowplan.client.terragrunt import Unit, UnitRenderer, relocated
from shadowplan.config.gather import Gathered, Source, gather, has_stack_files
from shadowplan.config.gather.given import propose
from shadowplan.config.inputs import Given
from shadowplan.config.module_choice import has_computed_calls
from shadowplan.config.reach import Reach
from shadowplan.config.repository import Repository, find_repository
from shadowplan.config.roots import lies_in, path_in, roots_in
from shadowplan.config.unit_inputs import UNIT_FILES
from shadowplan.errors import InputError
from shadowplan.language.problems import ConfigError, printable
from shadowplan.service.files import Files
from shadowplan.service.operation import Service
from shadowplan.service.previews import (
    Absence,
    FileError,
    ListPreviewTargets,
    PreviewTarget,
    ProposedRoot,
)
from shadowplan.settings import Settings
from shadowplan.wording import some_of

_MOST_ERRORS = 20

_Modules = tuple[tuple[str, tuple[str, str]], ...]  # Each call, with its source and version.


def is_root(source: Source) -> bool:
    """Return whether the source is one root module, and not a folder that holds several."""
    return isinstance(source, Mapping) or not os.path.isdir(source) or has_stack_files(source)


@dataclass
class Proposer:
    """Finds each stack's proposed files. `notes` gains what the report should say besides."""

    service: Service
    settings: Settings
    given: Sequence[Given] = ()
    terragrunt: bool = False
    notes: list[str] = field(default_factory=list)
    _rendering: UnitRenderer | None = None
    _patterns: tuple[str, ...] = ()

    def roots(self, source: Source, patterns: Sequence[str]) -> list[ProposedRoot]:
        """Return the proposal for the stacks that match. Raise if a single root has mistakes."""
        self._patterns = tuple(patterns)
        targets = self.service.call(ListPreviewTargets(self._patterns)).stacks
        if not is_root(source):
            assert not isinstance(source, Mapping)
            roots = list(self._roots_in(Path(source), targets))
            if targets and not roots:
                raise InputError(
                    printable(
                        f"No stack that matches {', '.join(patterns)} has its root in {source}. "
                        "Name a folder that holds roots, such as the top of the repository."
                    )
                )
            return roots
        is_one_name = len(patterns) == 1 and [target.name for target in targets] == [*patterns]
        plain = [target for target in targets if not target.is_unit]
        roots = list(self._gathered(source, plain, for_one_stack=is_one_name))
        if not targets:
            gather(source, self.given, reach=self.settings.reach(), complete=False)
        folder = _folder_of(source)
        for target in targets:
            if target.is_unit:
                roots.append(
                    self._unit(target, folder, find_repository(folder) if folder else None)
                )
        return roots

    def _roots_in(self, folder: Path, targets: Sequence[PreviewTarget]) -> Iterator[ProposedRoot]:
        """Yield a root for every stack of the folder's repository whose files lie in the folder."""
        repository = find_repository(folder)
        if repository is None and not _is_unit(folder):
            raise InputError(
                printable(
                    f"{os.path.abspath(folder)}: No stack files here, and it is in no git "
                    "repository whose stacks could be previewed. Name a root module's folder."
                )
            )
        by_root: dict[str, list[PreviewTarget]] = {}
        for target in targets:
            if repository is None or target.repository is None:
                if target.is_unit and _is_unit(folder):
                    yield self._unit(target, folder, None)
                elif target.has_folder:
                    yield _absent(target, "repository-unknown")
            elif _is_in(target, repository):
                # An older recording of a unit knows only the folder that Terragrunt downloaded to.
                place = target.unit or target.root.partition("/.terragrunt-cache/")[0]
                if lies_in(place, path_in(repository, folder)):
                    by_root.setdefault(place, []).append(target)
        if repository is None:
            return
        for place, stacks in sorted(by_root.items()):
            root = folder / os.path.relpath(place, path_in(repository, folder))
            yield from (self._unit(unit, root, repository) for unit in stacks if unit.is_unit)
            yield from self._root_of(
                root, repository, [stack for stack in stacks if not stack.is_unit]
            )
        self._note_roots_without_a_stack(folder, repository)

    def _root_of(
        self, root: Path, repository: Repository, targets: Sequence[PreviewTarget]
    ) -> list[ProposedRoot]:
        """Gather one of several roots. A mistake in it must not keep the others from their turn."""
        names = tuple(target.name for target in targets)
        if not targets:
            return []
        if not (_is_folder_of(repository, root) and has_stack_files(root)):
            return [_absent(target, "root-gone", root) for target in targets]
        try:
            return list(self._gathered(root, targets, for_one_stack=False))
        except InputError as error:
            return [unreadable(names, error)]

    def _gathered(
        self, source: Source, targets: Sequence[PreviewTarget], *, for_one_stack: bool
    ) -> Iterator[ProposedRoot]:
        """Gather a root for these stacks. A tool reads more of it than the fleet is sent."""
        by_tool: dict[tuple[bool, bool], list[PreviewTarget]] = {}
        for target in targets:
            by_tool.setdefault((target.recorded, target.tofu_files), []).append(target)
        for (recorded, tofu_files), stacks in sorted(by_tool.items()):
            likely = sorted({path for stack in stacks for path in stack.likely_files})
            reach = self.settings.reach(recorded=recorded)
            backends = sorted({path for stack in stacks for path in stack.backend_files})
            reach = reach._replace(likely=likely, tofu_files=tofu_files, backend_files=backends)
            for gathered, meant_for in self._gatherings(source, stacks, reach):
                names = tuple(stack.name for stack in meant_for)
                if isinstance(gathered, InputError):
                    yield unreadable(names, gathered)
                    continue
                keys = {key for stack in meant_for for key in stack.variable_files}
                inputs = propose(
                    gathered.sources, _folder_of(source), keys, for_one_stack=for_one_stack
                )
                yield ProposedRoot(stacks=names, files=Files.of(gathered), inputs=inputs)

    def _gatherings(
        self, source: Source, stacks: list[PreviewTarget], reach: Reach
    ) -> list[tuple[Gathered | InputError, list[PreviewTarget]]]:
        """Gather a root, and raise if that works for none of the stacks.

        If variables choose its modules, it is gathered again with those that each stack has now.
        """
        usual = self._attempt(source, reach)
        if isinstance(usual, Gathered) and not has_computed_calls(usual.config):
            return [(usual, stacks)]
        by_modules: dict[_Modules, list[PreviewTarget]] = {}
        for stack in stacks:
            by_modules.setdefault(self._modules_of_stacks.get(stack.name, ()), []).append(stack)
        found: list[tuple[Gathered | InputError, list[PreviewTarget]]] = []
        if isinstance(usual, Gathered):
            found.append((usual, stacks))
        for modules, alike in by_modules.items():
            own = usual
            if modules:
                own = self._attempt(source, reach._replace(likely_modules=dict(modules)))
            if isinstance(own, Gathered) or isinstance(usual, InputError):
                found.append((own, alike))
            else:  # That is no finding, since the proposal may move these stacks to other modules.
                names = some_of([stack.name for stack in alike])
                mistake = str(own).partition("\n")[0]
                self.notes.append(f"The present modules of {names} would not load: {mistake}")
        first = found[0][0]
        if isinstance(first, InputError) and not any(isinstance(own, Gathered) for own, _ in found):
            raise first
        return found

    def _attempt(self, source: Source, reach: Reach) -> Gathered | InputError:
        try:
            return gather(source, self.given, reach=reach, complete=False)
        except InputError as error:
            return error

    @cached_property
    def _modules_of_stacks(self) -> dict[str, _Modules]:
        targets = self.service.call(ListPreviewTargets(self._patterns, with_modules=True)).stacks
        return {target.name: tuple(sorted(target.modules.items())) for target in targets}

    def _unit(
        self, target: PreviewTarget, folder: Path | None, repository: Repository | None
    ) -> ProposedRoot:
        """Render a stack's unit: at its place in the checkout, or else `folder` if that is one."""
        if not self.terragrunt:
            return _absent(target, "not-rendered")
        if repository and target.unit and _is_in(target, repository):
            folder = repository.top / target.unit
            if not (_is_folder_of(repository, folder) and _is_unit(folder)):
                return _absent(target, "root-gone", folder)
        elif folder is None or not _is_unit(folder):
            return _absent(target, "repository-unknown")
        renderer = self._renderer(repository)
        try:
            gathered = renderer.render(folder, self.given, tofu_files=target.tofu_files)
        except InputError as error:
            return unreadable((target.name,), error)
        if repository and target.repository:
            gathered = relocated(gathered, str(repository.top), target.repository.folder)
        inputs = propose(gathered.sources, folder, target.variable_files, for_one_stack=True)
        return ProposedRoot(
            stacks=(target.name,),
            files=Files.of(gathered),
            inputs=replace(inputs, is_rendered=True),
        )

    def _renderer(self, repository: Repository | None) -> UnitRenderer:
        """Return what renders units, knowing each unit of the checkout that has a stack."""
        if self._rendering is None:
            units = []
            if repository:
                for target in self._all_targets:
                    if target.unit and _is_in(target, repository):
                        units.append(Unit(repository.top / target.unit, target.unit, target.name))
            self._rendering = UnitRenderer(self.service, units, self.settings.reach(recorded=True))
        return self._rendering

    @cached_property
    def _all_targets(self) -> list[PreviewTarget]:
        return self.service.call(ListPreviewTargets()).stacks

    def _note_roots_without_a_stack(self, folder: Path, repository: Repository) -> None:
        ours = [target for target in self._all_targets if _is_in(target, repository)]
        taken = {target.unit or target.root for target in ours}
        if others := roots_in(repository, folder) - taken:
            names = printable(some_of(others))
            # A stack may have one all the same, outside a token's scope or with no repository yet.
            self.notes.append(
                f"No stack was found for these roots, so they were not previewed: {names}."
            )


def unreadable(stacks: tuple[str, ...], error: InputError) -> ProposedRoot:
    """Return the root of files that do not load. A mistake in them is a finding."""
    problems = error.problems if isinstance(error, ConfigError) else ()
    is_ours = {"not-installed", "out-of-reach"}.__contains__
    mistakes = [problem for problem in problems if problem.file and not is_ours(problem.code)]
    # The error's own text knew what not to quote, so each line is taken from there.
    lines = str(error).splitlines()
    errors = []
    for problem in mistakes[:_MOST_ERRORS]:
        start = f"{problem.span}: "
        message = next((line for line in lines if line.startswith(start)), None)
        errors.append(FileError(message or f"{start}This is wrong.", problem.file, problem.line))
    detail = "".join(lines[:1])
    return ProposedRoot(stacks=stacks, errors=tuple(errors), absence="unreadable", detail=detail)


def _absent(target: PreviewTarget, absence: Absence, folder: Path | None = None) -> ProposedRoot:
    detail = printable(f"There is nothing at {folder}.") if folder else ""
    return ProposedRoot(stacks=(target.name,), absence=absence, detail=detail)


def _is_in(target: PreviewTarget, repository: Repository) -> bool:
    return target.repository is not None and target.repository.is_same(repository.identity)


def _folder_of(source: Source) -> Path | None:
    if isinstance(source, Mapping):
        return None
    return Path(source) if os.path.isdir(source) else Path(source).parent


def _is_unit(folder: Path) -> bool:
    return any((folder / name).is_file() for name in UNIT_FILES)


def _is_folder_of(repository: Repository, folder: Path) -> bool:
    """Return whether the folder exists in the repository. A link in its place could lead out."""
    return folder.is_dir() and repository.path_of(os.path.realpath(folder)) is not None
