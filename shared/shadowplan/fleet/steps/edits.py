"""Changes to state that need no provider. Each is one step of a run, so it holds the lock."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from msgspec.structs import replace

from shadowplan.addresses import parse_address, parse_endpoint
from shadowplan.errors import InputError, suggestion
from shadowplan.fleet.drift.store import Drift, Swap, forget_drift, read_drift, swap_drift
from shadowplan.fleet.jobs.reads import require_doubt
from shadowplan.fleet.queue.claims import Ending
from shadowplan.fleet.queue.model import Request
from shadowplan.fleet.queue.store import Write
from shadowplan.formats.state_file import StateFile, read_state
from shadowplan.journal.keys import partition_of
from shadowplan.journal.links import pushed_write
from shadowplan.journal.stack_files import StackFiles, files_write
from shadowplan.journal.stacks import StackRecord
from shadowplan.journal.store import Append, Head, Journal
from shadowplan.lifecycle.jobs import StoredObject
from shadowplan.planning.effects import Edit, ReadStates, emptied
from shadowplan.planning.state_moves import moving_edits, new_addresses
from shadowplan.records.events import CURRENT, EditEvent, Effect, InstanceState, Intent
from shadowplan.records.fold import fold
from shadowplan.values import exact_json
from shadowplan.wording import some_of


def edit(journal: Journal, run: str, request: Request, record: StackRecord | None) -> Ending:
    """Return the ending that carries out an edit, and bring the stack's drift in line with it."""
    ending, stack = edit_ending(journal, run, request, record), request.stack
    known = read_drift(journal, stack) if request.kind in ("push", "remove", "move") else {}
    if not known:
        return ending
    moves = {}
    if request.kind == "move":
        source, target = map(parse_endpoint, request.targets)
        moves = new_addresses(source, target, dict(journal.sealed_states(stack)))
    _carry_drift(journal, stack, known, moves, ending.appends)
    return ending


def _carry_drift(
    journal: Journal,
    stack: str,
    known: Mapping[str, Drift],
    moves: Mapping[str, str],
    appends: Sequence[Append],
) -> None:
    """Keep each drift with its object, and forget it if the edit removes or alters that object."""
    edits = {append.address: append for append in appends}
    edited = sorted(known.keys() & edits.keys())
    forgotten, swaps = [], []
    for address, head in zip(edited, journal.heads(stack, edited), strict=True):
        drift, append = known[address], edits[moves.get(address, address)]
        after = fold(head.state, append.event, append.since + 1)
        is_same_object = _content(after.current) == _content(head.state.current)
        if not is_same_object or address in moves:
            forgotten.append(address)
        if is_same_object:
            # Versions count one address's events, and 0 is earlier than any object's.
            version = append.since + 1 if address in moves else after.version
            is_taken_in = drift.version != head.state.version
            carried = replace(drift, version=0 if is_taken_in else version)
            swaps.append(Swap(append.address, known.get(append.address), carried))
    swap_drift(journal, stack, swaps)
    forget_drift(journal, stack, set(forgotten) - {swap.field for swap in swaps})


def keeps_an_object(append: Append) -> bool:
    """Whether an instance has any object after this edit of all its objects."""
    effect = append.event.effect
    return bool(effect and any(effect.objects.values()))


def edit_ending(journal: Journal, run: str, request: Request, record: StackRecord | None) -> Ending:
    """Work out what an edit would write, and change nothing."""
    if request.kind == "move":
        return _move(journal, run, request)
    if request.kind == "push":
        return _push(journal, run, request, record)
    if request.kind == "take-over":
        return _take_over(journal, run, request, record)
    stack = request.stack
    known = [address for address, _ in journal.sealed_states(stack)]
    addresses = sorted(
        {address for target in request.targets for address in _matches(request, target, known)}
    )
    appends = [
        _append(run, stack, address, head, *_edited(request, address, head.state))
        for address, head in zip(addresses, journal.heads(stack, addresses), strict=True)
    ]
    return Ending(appends=tuple(appends), guarded=True, close="succeeded")


def appends_of(
    journal: Journal, run: str, stack: str, edits: Callable[[ReadStates], Iterable[Edit]]
) -> tuple[Append, ...]:
    """Turn edits into appends, each of which follows the head that its edit was made from."""
    heads: dict[str, Head] = {}

    def read(addresses: Sequence[str]) -> list[InstanceState]:
        heads.update(zip(addresses, journal.heads(stack, addresses), strict=True))
        return [heads[address].state for address in addresses]

    appends = []
    for address, reason, effect in edits(read):
        appends.append(_append(run, stack, address, heads[address], reason, effect))
    return tuple(appends)


def record_writes(journal: Journal, stack: str, record: StackRecord) -> tuple[Write, ...]:
    """Return the writes that store a stack's record, and the copy of it that shadows read."""
    own = partition_of(stack).stack_records, stack, journal.keyring.seal(record, stack)
    return own, files_write(journal, stack, StackFiles.of(record))


def _matches(request: Request, target: str, known: list[str]) -> list[str]:
    """Return the instances that a target names. Only `state rm` may name many at once."""
    found = [target] if target in known else []
    if request.kind == "remove":
        endpoint = parse_endpoint(target)
        found = [address for address in known if endpoint.contains(parse_address(address))]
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
        return "state rm", emptied(state)
    if state.current is None or parse_address(address).mode == "data":
        raise InputError(f"{address} has no current managed object, so nothing can be tainted.")
    marked = replace(state.current, tainted=request.kind == "taint")
    return request.kind, Effect(objects={CURRENT: marked})


def _move(journal: Journal, run: str, request: Request) -> Ending:
    source, target = map(parse_endpoint, request.targets)
    states = dict(journal.states(request.stack))
    moves = new_addresses(source, target, states)
    if doubted := [address for address in moves if states[address].open_creates]:
        raise InputError(f"The outcome of {some_of(doubted)} is unknown. Resolve that first.")

    def edits(read: ReadStates) -> Iterable[Edit]:
        addresses = sorted({*states, *moves.values()})
        return moving_edits(moves, dict(zip(addresses, read(addresses), strict=True)))

    appends = appends_of(journal, run, request.stack, edits)
    return Ending(appends=appends, guarded=True, close="succeeded")


def _push(journal: Journal, run: str, request: Request, record: StackRecord | None) -> Ending:
    stack, name = request.stack, request.state_file_name
    pushed = read_state(request.state_file, name)
    present = dict(journal.states(stack))
    _check_push(request, pushed, present, record, journal.serial(stack))
    arriving = {str(instance.address): instance for instance in pushed.instances}
    addresses = sorted(arriving.keys() | present.keys())
    appends, changes = [], 0
    for address, head in zip(addresses, journal.heads(stack, addresses), strict=True):
        effect = emptied(head.state)
        objects: dict[str, StoredObject] = {}
        if instance := arriving.get(address):
            objects = dict(instance.deposed)
            if instance.current:
                objects[CURRENT] = instance.current
            effect = Effect(objects=effect.objects | objects, provider=instance.provider)
        if objects != head.state.objects:
            changes += 1
            if applied := head.state.applied:
                effect = replace(effect, applied=applied.without_config())
        appends.append(_append(run, stack, address, head, "state push", effect))
    record = replace(
        record or StackRecord(),
        lineage=pushed.lineage or StackRecord().lineage,
        outputs=exact_json.dumps(pushed.outputs),
        serial_offset=pushed.serial - journal.serial(stack) - changes,
        extra=pushed.extra,
        pushed_serial=pushed.serial,
        destroyed=False,
        confined=request.by_token or bool(record and record.confined),
    )
    if request.sources:
        record = replace(record, sources=request.sources, applied_only_to=(), applied_in_part=False)
    writes = (*record_writes(journal, stack, record), pushed_write(journal, stack, record.lineage))
    return Ending(appends=tuple(appends), guarded=True, writes=writes, close="succeeded")


def record_to_take_over(request: Request, record: StackRecord | None) -> StackRecord:
    """Return the stack's record, or raise if there is nothing to take over."""
    stack = request.stack
    if record is None:
        raise InputError(f"There is no recorded stack {stack}. `shadowplan stacks` lists them all.")
    if not record.recorded:
        raise InputError(f"The stack {stack} is managed here already, so it needs no take-over.")
    if not (request.sources or record.sources):
        raise InputError(f"The files of {stack} were not recorded. Give their path.")
    return record


def _take_over(journal: Journal, run: str, request: Request, record: StackRecord | None) -> Ending:
    stack, record = request.stack, record_to_take_over(request, record)
    addresses = [address for address, _ in journal.sealed_states(stack)]

    def edits(read: ReadStates) -> Iterable[Edit]:
        read(addresses)  # Each edit follows the head that was read for it.
        return [Edit(address, "taken over", Effect(recorded=False)) for address in addresses]

    record = replace(
        record,
        recorded=False,
        sources=request.sources or record.sources,
        applied_only_to=(),
        pushed_serial=record.tool_serial,
        confined=record.confined or request.by_token,
    )
    appends, writes = (
        appends_of(journal, run, stack, edits),
        record_writes(journal, stack, record),
    )
    return Ending(appends=appends, guarded=True, writes=writes, close="succeeded")


def _check_push(
    request: Request,
    pushed: StateFile,
    present: Mapping[str, InstanceState],
    record: StackRecord | None,
    serial: int,
) -> None:
    """Raise if the push could lose something that the stack holds."""
    name, stack = request.state_file_name, request.stack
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
    if left_out := present.keys() - {str(instance.address) for instance in pushed.instances}:
        raise InputError(f"{name} lacks {some_of(left_out)}, which {stack} holds. {advice}")


def _altered(pushed: StateFile, present: Mapping[str, InstanceState]) -> list[str]:
    """Return the managed instances whose object the file has otherwise than the stack."""
    altered = []
    for instance in pushed.instances:
        ours = present.get(str(instance.address), InstanceState()).current
        if instance.address.mode == "managed" and _content(instance.current) != _content(ours):
            altered.append(str(instance.address))
    return altered


def _content(stored: StoredObject | None) -> object:
    return stored and (exact_json.loads(stored.attributes or b"null"), stored.tainted)


def _append(run: str, stack: str, address: str, head: Head, reason: str, effect: Effect) -> Append:
    event = EditEvent(run=run, reason=reason, effect=effect)
    return Append(stack=stack, address=address, event=event, since=head.number)
