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
from shadowplan.replay.records import Records, all_jobs, is_job
from shadowplan.settings import Settings


def replay_one_off(records: Records, settings: Settings, job: str = "") -> Iterator[Verdict]:
    """`job` is a job's id, or an instance's. The rest is chosen by `settings.shadow`."""
    filters = Filters(settings.shadow)
    rules = load_rules(settings.customizers, settings.policies)
    if settings.shadow.candidate:
        from shadowplan.replay.preview.trial import Trial

        instance = _instance(records, job) if job else ""
        stacks = (
            [split_instance_id(instance)[0]] if job else filter(filters.has_stack, records.stacks())
        )
        with Trial(records, settings, rules, filters) as trial:
            for verdicts in trial.verdicts(stacks):
                yield from (one for one in verdicts if instance in ("", one.instance))
    else:
        entries = _jobs(records, job) if job else all_jobs(records, filters)
        yield from filter(None, map(EngineReplay(records, rules, filters).verdict, entries))


def _jobs(records: Records, job: str) -> list[Entry]:
    instance, number = split_job_id(job)
    stack, _ = split_instance_id(instance)
    if number:
        found = [one for one in records.entries([(instance, number)]) if one and is_job(one)]
    else:
        found = list(records.jobs(stack, lambda one: one == instance))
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
    if address not in states and (
        not states
        or (
            type_of(address)
            and not address.startswith("output.")
            and not any(one.startswith(address) for one in states)
        )
    ):
        near = suggestion(instance, (instance_id(stack, one) for one in states))
        raise InputError(f"There is no instance {instance!r}.{near or ' Write STACK/ADDRESS.'}")
    return instance
