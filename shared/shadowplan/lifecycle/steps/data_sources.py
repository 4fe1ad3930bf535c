"""A data source is read while planning if it can be, and at apply otherwise."""

from shadowplan.lifecycle.exchange import PROVIDER_BUG, Exchange
from shadowplan.lifecycle.jobs import Change, DiffJob, Marked
from shadowplan.lifecycle.objects import Live, marked, read_object
from shadowplan.lifecycle.provider import READ_DATA, VALIDATE_DATA
from shadowplan.lifecycle.steps.proposed import proposed_new
from shadowplan.values.wire_value import UNKNOWN, Typed, is_known


def diff_data(exchange: Exchange, job: DiffJob) -> None:
    block = exchange.block
    if job.config is None:
        if job.stored is not None:
            before = exchange.pack(read_object(job.stored, exchange.schema))
            exchange.change = Change(action="delete", reason=job.delete_reason, before=before)
        return
    config = exchange.unpack(job.config)
    known = is_known(config.value)
    if known and not job.dependency_pending:
        answer = exchange.pack(read_data(exchange, job.config, validate=True))
        exchange.change = Change(action="no-op", before=answer, after=answer)
        return
    if job.subject.type == "terraform_remote_state":
        # Any other deferred read was validated before the run's first job.
        exchange.ask(VALIDATE_DATA, config=job.config.value)
    planned = proposed_new(block, prior=UNKNOWN, config=config.value)
    exchange.change = Change(
        action="read",
        reason="read_because_dependency_pending" if known else "read_because_config_unknown",
        after=marked(block, planned, config.sensitive),
    )


def refresh_data(exchange: Exchange, config: Marked) -> None:
    before = exchange.object and read_object(exchange.object, exchange.schema)
    after = read_data(exchange, config, validate=False)
    if before and before.value != after.value:
        exchange.drift = Change(
            action="update", before=exchange.pack(before), after=exchange.pack(after)
        )


def read_data(exchange: Exchange, config: Marked, *, validate: bool) -> Typed:
    """Read a data source, and note the answer as the job's object."""
    given = exchange.unpack(config)
    if not is_known(given.value):
        exchange.fail("The config still holds unknown values", "Plan again.", "input")
    if validate:
        exchange.ask(VALIDATE_DATA, config=config.value)
    response = exchange.ask(READ_DATA, config=config.value)
    value = exchange.decode(response, "state")
    if value is None or not is_known(value):
        exchange.fail("The provider's answer is null or holds unknown values", PROVIDER_BUG)
    marks = given.sensitive.union(map(tuple, response.get("sensitive_paths", ())))
    answer = exchange.note(value, marks)
    exchange.save(Live(answer))
    return answer
