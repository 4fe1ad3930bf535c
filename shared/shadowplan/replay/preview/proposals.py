"""Previewing proposed files on every matching stack."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress

from shadowplan.config.gather import Gathered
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


def preview_report(records: Records, settings: Settings, gathered: Gathered) -> ReplayReport:
    report = ReplayReport(",".join([*settings.shadow.candidates, PROPOSED]))
    stacks = filter(Filters(settings.shadow).has_stack, records.stacks())
    for verdict in verdicts_on(records, settings, proposal_of(records, gathered), stacks):
        report.add(verdict)
    return report


def verdicts_on(
    records: Records, settings: Settings, proposal: Proposal, stacks: Iterable[str]
) -> Iterator[Verdict]:
    rules = load_rules(settings.customizers, settings.policies)
    with Trial(records, settings, rules, Filters(settings.shadow), proposal) as trial:
        for verdicts in trial.verdicts(stacks):
            yield from verdicts


def proposal_of(records: Records, gathered: Gathered) -> Proposal:
    """A var file that several stacks have alike from one folder came with their template, and is
    replaced too. All stacks count, so that the answer does not depend on which are chosen."""
    found = Counter[tuple[str, str]]()
    for stack in (
        records.stacks() if any(one.automatic for one in gathered.sources.variables) else ()
    ):
        with suppress(RecordError, WrongKeyError):
            if (files := stack_files(records, stack)) and (own := files.sources):
                found.update({(own.cwd, one.text) for one in own.variables if one.automatic})
    shared = frozenset(file for file, stacks in found.items() if stacks > 1)
    return Proposal(gathered.config, gathered.sources, shared)
