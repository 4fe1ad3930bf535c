"""A saved plan that destroys anything meets the rules in force now, before its first job."""

from collections.abc import Iterable

from shadowplan.addresses import parse_address
from shadowplan.fleet.plugins import Plugins
from shadowplan.fleet.queue.model import Context, JobReport, failure_report
from shadowplan.journal.store import Journal
from shadowplan.lifecycle.extensions.policies import check_delete_cap
from shadowplan.lifecycle.extensions.review import review
from shadowplan.lifecycle.jobs import REPLACEMENTS, Subject
from shadowplan.planning.model import JobId, Planned
from shadowplan.planning.tasks.messages import error_of
from shadowplan.values.sources import short_source


def first_veto(
    context: Context, planned: Iterable[Planned], journal: Journal, plugins: Plugins
) -> JobReport | None:
    if not (plugins.hooks or plugins.rules.customizers or plugins.rules.policies):
        return None
    changing = sorted((one for one in planned if one.action != "no-op"), key=lambda p: p.address)
    managed = [(s, one) for one in changing if (s := _subject(context, one)).mode == "managed"]
    deleted = [subject.type for subject, one in managed if one.action in ("delete", *REPLACEMENTS)]
    check_delete_cap(plugins.rules.policies, context.request.stack, deleted)
    for subject, one in managed if deleted else ():
        # A deposed object is the remains of a replacement that was already allowed.
        if one.result.change and not one.slot:
            schema = journal.schema(one.schema)
            result = review(subject, one.result.change, schema, plugins.rules, plugins.hooks)
            if error := error_of(one.address, result, schema):
                return failure_report(str(JobId("diff", "", one.address)), error)
    return None


def _subject(context: Context, planned: Planned) -> Subject:
    address, source = parse_address(planned.address), short_source(planned.provider.source)
    version, build = context.builds[source]
    return Subject(
        stack=context.request.stack,
        address=planned.address,
        type=address.type,
        mode=address.mode,
        source=source,
        version=version,
        build=build,
    )
