"""Previewing proposed files on every matching stack."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from shadowplan.config.gather import Gathered, Source, gather
from shadowplan.config.inputs import Given
from shadowplan.errors import RecordError, WrongKeyError
from shadowplan.lifecycle.extensions.rules import load_rules
from shadowplan.replay.filters import Filters
from shadowplan.replay.findings.report import ReplayReport
from shadowplan.replay.findings.verdicts import Verdict
from shadowplan.replay.preview.stacks import Proposal
from shadowplan.replay.preview.trial import Trial
from shadowplan.replay.records import Records, stack_files
from shadowplan.settings import Settings

PROPOSED = "the proposed files"


def preview_report(
    records: Records, settings: Settings, source: Source, given: Sequence[Given] = ()
) -> ReplayReport:
    """The files may be a stranger's, so they bring in nothing that `allow_paths` does not have."""
    gathered = gather(source, given, environ={}, reach=settings.reach(), complete=False)
    report = ReplayReport(",".join([*settings.shadow.candidates, PROPOSED]))
    stacks = filter(Filters(settings.shadow).has_stack, records.stacks())
    for verdict in verdicts_on(records, settings, proposal_of(records, settings, gathered), stacks):
        report.add(verdict)
    return report


def verdicts_on(
    records: Records, settings: Settings, proposal: Proposal, stacks: Iterable[str]
) -> Iterator[Verdict]:
    rules = load_rules(settings.customizers, settings.policies)
    with Trial(records, settings, rules, Filters(settings.shadow), proposal) as trial:
        for verdicts in trial.verdicts(stacks):
            yield from verdicts


def proposal_of(records: Records, settings: Settings, gathered: Gathered) -> Proposal:
    """A var file that several stacks have alike came with their template, and is replaced too."""
    texts = []
    for stack in filter(Filters(settings.shadow).has_stack, records.stacks()):
        with suppress(RecordError, WrongKeyError):
            if (files := stack_files(records, stack)) and files.sources:
                texts.append({one.text for one in files.sources.variables if one.automatic})
    has_own = any(one.automatic for one in gathered.sources.variables)
    shared = set.intersection(*texts) if texts[1:] and has_own else set()
    return Proposal(gathered.config, gathered.sources, frozenset(shared))
