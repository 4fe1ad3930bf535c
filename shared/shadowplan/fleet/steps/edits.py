"""Changes to state that need no provider. Each is one step of a run, so it holds the lock."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from shadowplan.addresses import parse_address
from shadowplan.errors import InputError, suggestion
from shadowplan.fleet.drift.store import forget_drift, read_drift
from shadowplan.fleet.jobs.reads import require_doubt
from shadowplan.fleet.queue.claims import Ending
from shadowplan.fleet.queue.model import Planned, Request
from shadowplan.fleet.queue.store import Write
from shadowplan.fleet.steps.saved_plans import some_of
from shadowplan.formats.state_file import StateFile, read_state
from shadowplan.journal.events import CURRENT, EditEvent, Effect, InstanceState, Intent
from shadowplan.journal.keys import partition_of
from shadowplan.journal.stacks import StackRecord
from shadowplan.journal.store import Append, Head, Journal
from shadowplan.lifecycle.jobs import StoredObject
from shadowplan.values import exact_json


def edit(journal: Journal, run: str, request: Request, record: StackRecord | None) -> Ending:
    if request.kind == "push":
        return _push(journal, run, request, record)
    stack = request.stack
    known = [address for address, _ in journal.sealed_states(stack)]
    addresses = sorted(
        {one for target in request.targets for one in _matches(request, target, known)}
    )
    appends = [
        _append(run, stack, address, head, *_edited(request, address, head.state))
        for address, head in zip(addresses, journal.heads(stack, addresses), strict=True)
    ]
    if request.kind == "remove":
        forget_drift(journal.redis, stack, addresses)
    return Ending(appends=tuple(appends), guarded=True, close="succeeded")


def moves(
    journal: Journal, run: str, stack: str, moved_from: Mapping[str, str]
) -> Iterator[Append]:
    addresses = sorted({*moved_from, *moved_from.values()})
    heads = dict(zip(addresses, journal.heads(stack, addresses), strict=True))
    moved_to = {old: new for new, old in moved_from.items()}
    for address, head in heads.items():
        effect, reason = _emptied(head.state), f"moved to {moved_to.get(address)}"
        if address in moved_from:
            arriving, reason = heads[moved_from[address]].state, f"moved from {moved_from[address]}"
            applied = arriving.applied
            effect = Effect(
                objects=effect.objects | arriving.objects,
                provider=arriving.provider,
                applied=applied
                and replace(applied, subject=replace(applied.subject, address=address)),
                secret=arriving.secret,
            )
        yield _append(run, stack, address, head, reason, effect)


def refreshed(
    journal: Journal, run: str, stack: str, plans: Mapping[str, list[Planned]]
) -> Iterator[Append]:
    """Saves objects as a plan read them, unless the run has changed them since."""
    for (address, own), head in zip(plans.items(), journal.heads(stack, list(plans)), strict=True):
        state = head.state
        objects = {one.slot: one.result.object for one in own if _is_newer(one, state, run)}
        if objects and not state.intents:
            secret = state.secret or any(one and one.sensitive for one in objects.values())
            provider = state.provider or own[0].provider
            effect = Effect(objects=objects, provider=provider, secret=secret)
            yield _append(run, stack, address, head, "read by the plan", effect)


def _is_newer(planned: Planned, state: InstanceState, run: str) -> bool:
    read, stored = planned.result.object, state.objects.get(planned.slot)
    if read == stored or (planned.slot == CURRENT and state.changed_by.startswith(f"{run} ")):
        return False
    if parse_address(planned.address).mode == "data":
        return planned.action == "no-op"
    return stored is not None and (read is not None or planned.vanished)


def record_write(journal: Journal, stack: str, record: StackRecord) -> Write:
    return partition_of(stack).stack_records, stack, journal.keyring.seal(record, stack)


def _matches(request: Request, target: str, known: list[str]) -> list[str]:
    """Only `state rm` takes a resource to mean all of its instances."""
    whole = request.kind == "remove" and parse_address(target).key is None
    found = [one for one in known if one == target or (whole and one.startswith(f"{target}["))]
    if not found:
        raise InputError(
            f"The state of {request.stack} holds no {target}."
            f"{suggestion(target, known) or ' `shadowplan state list` shows what it holds.'}"
        )
    return found


def _edited(request: Request, address: str, state: InstanceState) -> tuple[str, Effect]:
    if request.kind == "resolve":
        require_doubt(address, state.open_creates)
        closed: dict[str, Intent | None] = dict.fromkeys(state.open_creates)
        return "resolved as absent", Effect(intents=closed)
    if state.open_creates:
        raise InputError(f"The outcome of {address} is unknown. Run `shadowplan resolve` first.")
    if request.kind == "remove":
        return "state rm", _emptied(state)
    if state.current is None or parse_address(address).mode == "data":
        raise InputError(f"{address} has no current managed object, so nothing can be tainted.")
    marked = replace(state.current, tainted=request.kind == "taint")
    return request.kind, Effect(objects={CURRENT: marked}, secret=state.secret)


def _push(journal: Journal, run: str, request: Request, record: StackRecord | None) -> Ending:
    stack, name = request.stack, request.state_file_name
    pushed = read_state(request.state_file, name)
    present = dict(journal.states(stack))
    _check_push(request, pushed, present, record, journal.serial(stack))
    arriving = {str(one.address): one for one in pushed.instances}
    addresses = sorted(arriving.keys() | present.keys())
    appends, changes = [], 0
    for address, head in zip(addresses, journal.heads(stack, addresses), strict=True):
        effect = _emptied(head.state)
        if one := arriving.get(address):
            objects = {**one.deposed, **({CURRENT: one.current} if one.current else {})}
            # With no schema at hand, any attribute may be sensitive.
            effect = Effect(objects=effect.objects | objects, provider=one.provider, secret=True)
        changes += {k: v for k, v in effect.objects.items() if v} != head.state.objects
        appends.append(_append(run, stack, address, head, "state push", effect))
    record = replace(
        record or StackRecord(),
        lineage=pushed.lineage or StackRecord().lineage,
        outputs=exact_json.dumps(pushed.outputs),
        serial_offset=pushed.serial - journal.serial(stack) - changes,
        extra=pushed.extra,
    )
    writes = (record_write(journal, stack, record),)
    forget_drift(journal.redis, stack, read_drift(journal.redis, stack))
    return Ending(appends=tuple(appends), guarded=True, writes=writes, close="succeeded")


def _check_push(
    request: Request,
    pushed: StateFile,
    present: Mapping[str, InstanceState],
    record: StackRecord | None,
    serial: int,
) -> None:
    name, stack = request.state_file_name, request.stack
    if inside := {str(one.address) for one in pushed.instances if one.address.module}:
        raise InputError(
            f"{name} holds instances inside modules, which a stack cannot have: {some_of(inside)}. "
            "Nothing was pushed. Move them to the root module, or keep the project in Terraform "
            "and use `shadowplan record`."
        )
    if doubted := [address for address, state in present.items() if state.open_creates]:
        raise InputError(f"The outcome of {some_of(doubted)} is unknown. Resolve that first.")
    if not present or request.force:
        return
    advice = "Nothing was pushed. Push to another --stack, or overwrite this one with --force."
    if record is None or pushed.lineage != record.lineage:
        raise InputError(f"{stack} already has state, of another lineage than {name}. {advice}")
    if pushed.serial < (current := record.serial_offset + serial):
        raise InputError(
            f"{name} has serial {pushed.serial}, and {stack} is at {current}. {advice}"
        )
    if pushed.serial == current and (altered := _altered(pushed, present)):
        raise InputError(
            f"{name} has the same serial as {stack}, but differs in {some_of(altered)}. Nothing "
            "was pushed. If you edited it, raise its serial; or overwrite with --force."
        )
    if left_out := present.keys() - {str(one.address) for one in pushed.instances}:
        raise InputError(f"{name} lacks {some_of(left_out)}, which {stack} holds. {advice}")


def _altered(pushed: StateFile, present: Mapping[str, InstanceState]) -> list[str]:
    def content(stored: StoredObject | None) -> object:
        return stored and (exact_json.loads(stored.attributes or b"null"), stored.tainted)

    return [
        str(one.address)
        for one in pushed.instances
        if one.address.mode == "managed"
        if content(one.current) != content(present.get(str(one.address), InstanceState()).current)
    ]


def _emptied(state: InstanceState) -> Effect:
    gone: dict[str, StoredObject | None] = dict.fromkeys(state.objects)
    return Effect(objects=gone)


def _append(run: str, stack: str, address: str, head: Head, reason: str, effect: Effect) -> Append:
    event = EditEvent(run=run, reason=reason, effect=effect)
    return Append(
        stack=stack, address=address, event=event, secret=effect.secret, since=head.number
    )
