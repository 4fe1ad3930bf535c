"""What proposed files change for an instance, besides the values of its config."""

from collections.abc import Mapping

from shadowplan.config.bundle import LOCK_FILE, Bundle
from shadowplan.planning.model import JobId
from shadowplan.replay.preview import data_sources
from shadowplan.replay.preview.configs import changed_settings
from shadowplan.replay.preview.sides import Side, SidePlan, Tried

OTHER_IDENTITY = "its provider's credentials or identity change, and a preview runs without them"


class Edits:
    """`usual` is the stack as it is, planned with no provider asked.
    `moved_from` are the proposal's moves."""

    def __init__(
        self,
        control: Side,
        usual: SidePlan,
        bundles: tuple[Bundle, Bundle],
        moved_from: Mapping[str, str],
    ) -> None:
        self.touched: dict[JobId, set[str]] = {}  # With the provider's settings that change.
        self._control = control
        self._moved_from = moved_from
        self._usual = {_in_state(job, usual.moved_from): one for job, one in usual.tried.items()}
        self._other_files = _data_files(bundles[0]) != _data_files(bundles[1])

    def touches(self, job: JobId, new: Tried) -> bool:
        """Whether its provider has to be asked, on both sides."""
        old, asked = self._usual.get(_in_state(job, self._moved_from)), new.question.applied
        if old is None or asked.config is None or (before := old.question.applied).config is None:
            return False
        settings = self._settings(old, new)
        if (
            settings
            or (self._other_files and data_sources.reads_files(asked.subject))
            or set(asked.config.sensitive) != set(before.config.sensitive)
            or asked.lifecycle.ignore_changes != before.lifecycle.ignore_changes
            or asked.lifecycle.ignore_all != before.lifecycle.ignore_all
        ):
            self.touched[job] = settings
        return job in self.touched

    def mark_unseen(self, plan: SidePlan) -> None:
        for job, settings in self.touched.items():
            if job in plan.tried and not settings.isdisjoint(plan.tried[job].withheld):
                plan.tried[job] = plan.tried[job]._replace(uncovered=OTHER_IDENTITY)

    def _settings(self, old: Tried, new: Tried) -> set[str]:
        before, after = old.setup.config, new.setup.config
        if before.value == after.value:
            return set()
        return changed_settings(before, after, ())


def _in_state(job: JobId, moved_from: Mapping[str, str]) -> JobId:
    return job._replace(address=moved_from.get(job.address, job.address))


def _data_files(bundle: Bundle) -> dict[str, bytes]:
    blocks = {LOCK_FILE, *(path for placed in bundle.modules.values() for path in placed.files)}
    return {path: data for path, data in bundle.files.items() if path not in blocks}
