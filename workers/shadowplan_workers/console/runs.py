"""The list of runs, and one run with its progress, failures and a page of its plan."""

from shadowplan.errors import InputError, OutcomeUnknownError, ProviderError
from shadowplan.fleet.queue.model import JobReport, partition_in
from shadowplan.journal.keys import ALL_PARTITIONS
from shadowplan.planning.model import JobId
from shadowplan_workers.console.plans import shown_plan
from shadowplan_workers.console.stores import Context, NotFoundError, Query, Stores, pager

_ERRORS_PER_PAGE, _MAX_MESSAGE = 10, 4000
# Each page of runs merges every partition's newest, so the depth is bounded.
_MAX_RUNS = 2000


def runs_page(stores: Stores, query: Query) -> Context:
    _require_production(stores)
    pipeline = stores.journal.redis.pipeline(transaction=False)
    for partition in ALL_PARTITIONS:
        pipeline.zcard(f"{partition.runs}ended")
    open_runs = stores.runs.listed("open")
    paging = pager(query, len(open_runs) + min(sum(pipeline.execute()), _MAX_RUNS))
    wanted = paging.stop - len(open_runs)
    ended = stores.runs.listed("ended", wanted) if wanted > 0 else []
    return {"runs": paging.of(open_runs + ended), "pager": paging}


def run_page(stores: Stores, query: Query) -> Context:
    _require_production(stores)
    try:
        run = stores.runs.progress(query.get("id", "").strip())
    except InputError as error:
        raise NotFoundError(str(error)) from None
    failures = stores.journal.redis.llen(partition_in(run.id).run(run.id, "errors"))
    paging = pager(query, failures, _ERRORS_PER_PAGE, "errors")
    reports = stores.runs.reports(run.id, paging.start, paging.stop - 1, "errors")
    return {
        "run": run,
        "errors": [(JobId.parse(one.job), one.status, _message(one)) for one in reports],
        "errors_pager": paging,
        "plan": shown_plan(stores.runs, run, query),
    }


def _message(report: JobReport) -> str:
    """The indented lines of a provider's error may be its raw output, so they are left out."""
    lines = report.message.splitlines()
    if report.error in (ProviderError.__name__, OutcomeUnknownError.__name__):
        lines = [line for line in lines if not line.startswith("  ")]
    return "\n".join(lines)[:_MAX_MESSAGE]


def _require_production(stores: Stores) -> None:
    if stores.staging:
        raise NotFoundError("This console has the shadow key. Runs are on production's console.")
