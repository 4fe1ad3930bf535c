"""A replay that goes over what is recorded, once."""

from collections.abc import Iterator

from shadowplan.errors import InputError, suggestion
from shadowplan.journal.keys import instance_id, split_instance_id
from shadowplan.journal.store import Entry
from shadowplan.lifecycle.extensions.rules import load_rules
from shadowplan.replay.engine.jobs import EngineReplay
from shadowplan.replay.filters import Filters, type_of
from shadowplan.replay.findings.store import split_job_id
from shadowplan.replay.findings.verdicts import Verdict
from shadowplan.replay.records import JournalRecords, Records, all_jobs, is_job
from shadowplan.settings import Settings


def replay_one_off(records: Records, settings: Settings, job: str = "") -> Iterator[Verdict]:
    """Yield the verdicts of what `settings.shadow` chooses, or of the job or instance `job`."""
    filters = Filters(settings.shadow)
    if settings.shadow.candidate:
        yield from _try_candidates(records, settings, job)
        return
    rules = load_rules(settings.customizers, settings.policies)
    entries = _jobs(records, job) if job else all_jobs(records, filters)
    yield from filter(None, map(EngineReplay(records, rules, filters).verdict, entries))


def _try_candidates(records: Records, settings: Settings, job: str) -> Iterator[Verdict]:
    from shadowplan.replay.preview.context import PreviewContext
    from shadowplan.replay.preview.estate import preview_estate
    from shadowplan.replay.preview.local_runner import LocalRunner
    from shadowplan.replay.preview.model import StackTask

    stacks = list(filter(Filters(settings.shadow).has_stack, records.stacks()))
    instance = _instance(records, job) if job else ""
    if instance:
        stacks = [split_instance_id(instance)[0]]
    tasks = [StackTask(stack=stack, options=settings.shadow) for stack in stacks]
    is_live = isinstance(records, JournalRecords) and bool(settings.journal_url)
    with (
        PreviewContext(records, settings) as context,
        LocalRunner(context, settings if is_live else None) as runner,
    ):
        context.candidates(settings.shadow.candidates)
        for result in preview_estate(runner, tasks, records.graph()):
            for verdict in result.verdicts:
                if instance in ("", verdict.instance):
                    yield verdict


def _jobs(records: Records, job: str) -> list[Entry]:
    instance, number = split_job_id(job)
    stack, _ = split_instance_id(instance)
    if number:
        found = [
            entry for entry in records.entries([(instance, number)]) if entry and is_job(entry)
        ]
    else:
        found = list(records.jobs(stack, lambda other: other == instance))
    if not found:
        raise InputError(
            f"There is no job {job!r}; retention may have dropped it. A job's id is "
            "STACK/ADDRESS@NUMBER, with a number that `shadowplan history` shows."
        )
    return found


def _instance(records: Records, job: str) -> str:
    instance, _ = split_job_id(job)
    stack, address = split_instance_id(instance)
    states = dict(records.sealed_states(stack))
    # A finding can also be about an output, a whole block, or the configuration.
    is_resource = type_of(address) and not address.startswith("output.")
    if not states or (is_resource and not any(known.startswith(address) for known in states)):
        near = suggestion(instance, (instance_id(stack, known) for known in states))
        raise InputError(f"There is no instance {instance!r}.{near or ' Write STACK/ADDRESS.'}")
    return instance
