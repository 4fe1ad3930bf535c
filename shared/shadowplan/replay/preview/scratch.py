"""The folder in which one side's providers work. A preview writes nowhere else."""

import dataclasses
import hashlib
import posixpath
import threading
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from shadowplan.config.bundle import Bundle, BundleFiles, levels_up
from shadowplan.config.folders import WorkFolder, needs_folder, scratch_folder, written_at
from shadowplan.config.path_arguments import FILE_PROVIDERS
from shadowplan.config.provider_paths import may_touch, paths_in_job, why_unreadable
from shadowplan.journal.stack_files import StackFiles
from shadowplan.providers.grants import INERT_PROVIDERS, Grant
from shadowplan.records.events import InstanceState
from shadowplan.replay.preview.data_sources import ARCHIVE, READ_PATHS
from shadowplan.replay.preview.impacts import InstancePlan
from shadowplan.replay.preview.tool_files import written_by_tool
from shadowplan.replay.preview.versions import PreviewedVersion
from shadowplan.values.wire_value import WireValue, bare

_WRITTEN_PATH = "output_path"
MOST_LEVELS_UP = 8


class ScratchFolder:
    """A copy of one version's files, laid out when a provider first needs it.

    `usual` is the stack's own bundle, whose permissions the copies keep.
    """

    def __init__(
        self,
        version: PreviewedVersion,
        usual: Bundle,
        files: StackFiles,
        states: Mapping[str, InstanceState],
    ) -> None:
        self._version = version
        self._bundle = version.config.bundle
        self._usual = usual
        self._files = files
        self._states = states
        self._lock = threading.Lock()
        self._folder: WorkFolder | None = None

    def place_for(self, plan: InstancePlan) -> tuple[Grant, Path | None]:
        """Return the grant and the folder for a job's provider. Most need no folder of their own.

        A data source reads the files on trial, and so does an archive, which a refresh builds anew.
        Another resource's files are where it wrote them, which on the embedded default is the
        user's own folder.
        """
        grant, sources = self._version.grant(), self._version.sources
        if not self._may_touch_files(plan):
            return grant, None
        is_here = sources.local and not grant.confined and Path(sources.cwd).is_dir()
        keeps_files = plan.subject.mode == "managed" and plan.subject.type != ARCHIVE
        if is_here and keeps_files and plan.subject.source in FILE_PROVIDERS:
            return grant, Path(sources.cwd)
        folder = self._laid_out()
        if grant.confined:
            grant = dataclasses.replace(grant, stack_folder=(folder.root / folder.top).resolve())
        return grant, folder.root

    def written_at(self, place: str) -> Mapping[str, bytes]:
        """Return the files at or under a place that production's jobs or this plan's wrote."""
        if self._folder is None and not self._written:
            return {}
        return written_at(self._laid_out().root, place, self._bundle)

    def why_unreadable(self, plan: InstancePlan, config: WireValue) -> str | None:
        """Return why a data source would not see here what it sees in production, if so."""
        trusted = not self._version.grant().confined
        written = self._written.files if self._written else ()
        return why_unreadable(
            plan.subject, config, plan.schema, self._bundle_files, written, trusted=trusted
        )

    def paths_for(self, config: WireValue) -> dict[str, str]:
        """Return the arguments of a file data source that must be redirected into this folder.

        An absolute path leads to production's own folder, and an archive may be written anywhere.
        """
        moved = {}
        for name in (*READ_PATHS, _WRITTEN_PATH):
            path = bare(config.get(name))
            if not isinstance(path, str):
                continue
            place = self._bundle_files.place(path)
            is_outside = posixpath.isabs(place) or levels_up(place) > MOST_LEVELS_UP
            if name == _WRITTEN_PATH and is_outside:
                moved[name] = f".shadowplan/{hashlib.sha256(path.encode()).hexdigest()[:16]}"
            elif path != place and not is_outside:
                moved[name] = place
        return moved

    def _may_touch_files(self, plan: InstancePlan) -> bool:
        source = plan.subject.source
        if source in FILE_PROVIDERS:
            return self._bundle.in_folder or plan.is_read
        if source in INERT_PROVIDERS or not needs_folder(self._version.config):
            return False
        written = self._written.files if self._written else ()
        paths = paths_in_job(plan.job, plan.schema)
        return any(may_touch(path, self._bundle, written) for path in paths)

    def _laid_out(self) -> WorkFolder:
        with self._lock:
            if self._folder is None:
                cwd = self._version.sources.cwd
                self._folder = scratch_folder(cwd, self._bundle, self._written, self._usual)
            return self._folder

    @cached_property
    def _written(self) -> Bundle | None:
        if self._files.recorded:
            sources = self._version.sources
            return written_by_tool(
                self._states, BundleFiles(self._usual, sources.cwd, sources.home)
            )
        name = self._files.written
        return self._version.context.records.bundle(name) if name else None

    @cached_property
    def _bundle_files(self) -> BundleFiles:
        return BundleFiles(self._bundle, self._version.sources.cwd, self._version.sources.home)
