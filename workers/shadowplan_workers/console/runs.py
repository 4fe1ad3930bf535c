"""The list of runs, and one run with its progress, failures and a page of its plan."""

from shadowplan.errors import InputError
from shadowplan.planning.model import JobId
from shadowplan_workers.console.plans import reason_of, shown_plan
from shadowplan_workers.console.stores import Context, NotFoundError, Query, Stores, pager

_ERRORS_PER_PAGE = 10
# Each page of runs merges every partition's newest, so the depth is bounded.
_MAX_RUNS = 2000


def runs_page(stores: Stores, query: Query) -> Context:
    _require_production(stores)
    open_runs = stores.runs.listed("open")
    paging = pager(query, len(open_runs) + min(stores.runs.count_ended(), _MAX_RUNS))
    wanted = paging.stop - len(open_runs)
    ended = stores.runs.listed("ended", wanted) if wanted > 0 else []
    return {"runs": paging.of(open_runs + ended), "pager": paging}


def run_page(stores: Stores, query: Query) -> Context:
    _require_production(stores)
    try:
        run = stores.runs.progress(query.get("id", "").strip())
    except InputError as error:
        raise NotFoundError(str(error)) from None
    (failures,) = stores.runs.lengths([run.id], "errors")
    paging = pager(query, failures, _ERRORS_PER_PAGE, "errors")
    reports = stores.runs.reports(run.id, paging.start, paging.stop - 1, "errors")
    addresses = [JobId.parse(one.job).address for one in reports]
    heads = stores.journal.head_numbers(run.stack, addresses) if addresses else []
    return {
        "run": run,
        "journalled": {address for address, head in zip(addresses, heads, strict=True) if head},
        "errors": [(JobId.parse(one.job), one.status, reason_of(one)) for one in reports],
        "errors_pager": paging,
        "plan": shown_plan(stores, run, query),
    }


def _require_production(stores: Stores) -> None:
    if stores.staging:
        raise NotFoundError("This is staging's console. Runs are on production's.")
