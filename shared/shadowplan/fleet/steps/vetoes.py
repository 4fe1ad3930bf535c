"""A saved plan that destroys anything meets the rules in force now, before its first job."""

from collections.abc import Collection, Iterable

from shadowplan.addresses import parse_address
from shadowplan.fleet.driving.open_run import OpenRun
from shadowplan.fleet.queue.model import JobReport, failure_report
from shadowplan.lifecycle.extensions.policies import check_delete_cap
from shadowplan.lifecycle.extensions.review import review
from shadowplan.lifecycle.jobs import REPLACEMENTS
from shadowplan.planning.model import JobId, Planned
from shadowplan.planning.tasks.messages import error_of


def check_deletes(run: OpenRun, planned: Iterable[Planned]) -> bool:
    """Raises if the policies cap them. Whether there are any."""
    going = (
        parse_address(one.address) for one in planned if one.action in ("delete", *REPLACEMENTS)
    )
    deleted = [address.type for address in going if address.mode == "managed"]
    check_delete_cap(run.plugins.rules.policies, run.name, deleted)
    return bool(deleted)


def first_veto(run: OpenRun, planned: Collection[Planned]) -> JobReport | None:
    plugins = run.plugins
    if not (plugins.hooks or plugins.rules.customizers or plugins.rules.policies):
        return None
    changing = (
        (one for one in planned if one.action != "no-op") if check_deletes(run, planned) else ()
    )
    for one in sorted(changing, key=lambda one: one.address):
        subject = run.basis.subject(one.provider, parse_address(one.address))
        # A deposed object is the remains of a replacement that was already allowed.
        if one.result.change and not one.slot and subject.mode == "managed":
            schema = run.journal.schema(one.schema)
            result = review(subject, one.result.change, schema, plugins.rules, plugins.hooks)
            if error := error_of(one.address, result, schema):
                return failure_report(str(JobId("diff", "", one.address)), error)
    return None
