"""A saved plan that destroys anything meets the rules in force now, before its first job."""

from collections.abc import Collection, Iterable

from shadowplan.addresses import parse_address
from shadowplan.fleet.driving.open_run import OpenRun
from shadowplan.fleet.queue.model import JobReport, failure_report
from shadowplan.lifecycle.extensions.policies import check_delete_cap
from shadowplan.lifecycle.jobs import REPLACEMENTS
from shadowplan.lifecycle.review import review
from shadowplan.planning.model import JobId, Planned
from shadowplan.planning.tasks.messages import error_of


def check_deletes(run: OpenRun, planned: Iterable[Planned]) -> bool:
    """Return whether the plan deletes or replaces anything, and raise if a policy caps that."""
    deleted_types = []
    for job in planned:
        if job.action in ("delete", *REPLACEMENTS):
            address = parse_address(job.address)
            if address.mode == "managed":
                deleted_types.append(address.type)
    check_delete_cap(run.plugins.rules.policies, run.name, deleted_types)
    return bool(deleted_types)


def first_veto(run: OpenRun, planned: Collection[Planned]) -> JobReport | None:
    """Put a destructive plan's changes to the worker's rules, and report the first refusal."""
    plugins = run.plugins
    has_rules = plugins.hooks or plugins.rules.customizers or plugins.rules.policies
    if not has_rules or not check_deletes(run, planned):
        return None
    changing = [job for job in planned if job.action != "no-op"]
    for job in sorted(changing, key=lambda job: job.address):
        subject = run.basis.subject(job.provider, parse_address(job.address))
        # A deposed object is the remains of a replacement that was already allowed.
        if job.result.change and not job.slot and subject.mode == "managed":
            schema = run.journal.schema(job.schema)
            result = review(subject, job.result.change, schema, plugins.rules, plugins.hooks)
            if error := error_of(job.address, result, schema):
                return failure_report(str(JobId("diff", "", job.address)), error)
    return None
