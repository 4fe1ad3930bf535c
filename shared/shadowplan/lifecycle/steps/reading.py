"""Bringing an object into the current schema and up to date: upgrade, move, refresh, import."""

from typing import Any

from msgspec.structs import replace

from shadowplan.addresses.sources import DEFAULT_HOSTS
from shadowplan.lifecycle.checks.write_only import without_write_only
from shadowplan.lifecycle.exchange import PROVIDER_BUG, Exchange
from shadowplan.lifecycle.jobs import Change, ImportJob, Marked, StoredAs, StoredObject
from shadowplan.lifecycle.objects import Live, foreign_secrets, from_state_path, read_object
from shadowplan.lifecycle.provider import IMPORT, MOVE, READ, UPGRADE, UPGRADE_IDENTITY
from shadowplan.lifecycle.steps.normalize import normalize_blocks, unknown_as_null
from shadowplan.values import exact_json
from shadowplan.values.types import Type, TypeMismatch
from shadowplan.values.wire_value import WireValue, is_known


def load(exchange: Exchange) -> Live:
    """Return the job's object, upgraded to the current schema."""
    stored = exchange.object
    if stored is None:
        return exchange.absent()
    _refuse_newer(exchange, "state", stored.schema_version, exchange.schema.version)
    value = _own_value(exchange, stored) or _upgraded_value(exchange, stored)
    marks = map(from_state_path, stored.sensitive)
    return Live(exchange.note(value, marks), stored.private, _identity(exchange, stored))


def load_current(exchange: Exchange, *, refresh: bool, stored_as: StoredAs | None = None) -> Live:
    """Load the job's object and, with `refresh`, read it again. Note it and any drift."""
    loaded = _moved(exchange, stored_as) if stored_as else load(exchange)
    if loaded.value is None:
        return loaded
    current = read(exchange, loaded) if refresh else loaded
    exchange.save(current)
    block = exchange.block
    if current.value != loaded.value and current.value != normalize_blocks(block, loaded.value):
        exchange.drift = Change(
            action="delete" if current.value is None else "update",
            before=exchange.pack(loaded.typed),
            after=exchange.pack(current.typed),
        )
    return current


def read(exchange: Exchange, live: Live) -> Live:
    block = exchange.block
    response = exchange.ask(
        READ,
        current_state=exchange.encode(live.value),
        private=live.private,
        current_identity=exchange.encode_identity(live.identity),
    )
    private = response.get("private", b"")
    value = exchange.decode(response, "new_state")
    if value is None:
        return exchange.absent(private)
    value = normalize_blocks(block, _storable(exchange, value))
    identity = exchange.decode_identity(response.get("new_identity")) or live.identity
    # The schema's marks are worked out afresh, or one on a set would outlive its elements.
    marks = live.typed.sensitive - block.sensitive_paths(live.value)
    return Live(exchange.note(value, marks), private, identity)


def run_import(exchange: Exchange, job: ImportJob) -> None:
    if job.stored is not None:
        exchange.fail(
            "This address already has an object",
            "Remove it from the state first, or import to another address.",
            "input",
        )
    import_object(exchange, job.id, job.config)
    assert exchange.object is not None
    exchange.object = replace(
        exchange.object,
        dependencies=job.dependencies,
        create_before_destroy=job.lifecycle.create_before_destroy,
    )


def import_object(
    exchange: Exchange, id_: str, config: Marked | None, *, by_identity: bool = False
) -> Live:
    """Import an object and read it, and note it as the job's object."""
    type_name = exchange.subject.type
    if by_identity:
        assert exchange.schema.identity
        identity = exchange.schema.identity.codec.from_json(id_.encode())
        response = exchange.ask(IMPORT, identity=exchange.encode_identity(identity))
    else:
        response = exchange.ask(IMPORT, id=id_)
    found = response.get("imported_resources", ())
    if len(found) > 1 or (found and found[0].get("type_name") != type_name):
        exchange.fail(f"The provider did not import exactly one {type_name}")
    value = exchange.decode(found[0], "state") if found else None
    live = exchange.absent()
    if value is not None:
        identity = exchange.decode_identity(found[0].get("identity"))
        live = read(exchange, Live(exchange.note(value), found[0].get("private", b""), identity))
    if live.value is None:
        exchange.fail(
            "There is no object with this id to import",
            "Check the id, and the provider's region or endpoint.",
            "input",
        )
    marks = config.sensitive if config else ()
    live = Live(exchange.note(live.value, marks), live.private, live.identity)
    exchange.save(live)
    return live


def _moved(exchange: Exchange, old: StoredAs) -> Live:
    """Have the provider convert an object of another type, and note it as the job's object."""
    stored = exchange.object
    if stored is None:
        return exchange.absent()
    marks = [from_state_path(path) for path in stored.sensitive]
    exchange.secrets += foreign_secrets(stored)
    request = {
        "source_provider_address": "/".join([DEFAULT_HOSTS[0], *old.source.split("/")][-3:]),
        "source_type_name": old.type,
        "source_schema_version": stored.schema_version,
        "source_state": _raw_state(stored),
        "source_private": stored.private,
        "source_identity": {"json": stored.identity} if stored.identity else None,
        "source_identity_schema_version": stored.identity_version,
        "target_type_name": exchange.subject.type,
    }
    response = exchange.call(MOVE, request)
    value = exchange.decode(response, "target_state")
    if value is None:
        exchange.fail(
            f"The provider cannot turn a {old.type} into a {exchange.subject.type}",
            "Use a removed block and an import block instead of the moved block.",
            "input",
        )
    # Nothing of the old type may outlive the move, even where the two look alike.
    exchange.object = replace(stored, attributes=b"", identity=b"", identity_version=0)
    identity = exchange.decode_identity(response.get("target_identity"))
    moved = exchange.note(_storable(exchange, value), marks)
    live = Live(moved, response.get("target_private", b""), identity)
    exchange.save(live)
    return live


def _raw_state(stored: StoredObject) -> dict[str, object]:
    flat = stored.flatmap is not None and not stored.attributes
    return {"flatmap": stored.flatmap} if flat else {"json": stored.attributes}


def _storable(exchange: Exchange, value: WireValue) -> WireValue:
    return without_write_only(exchange.block, value if is_known(value) else unknown_as_null(value))


def _refuse_newer(exchange: Exchange, what: str, stored: int, current: int) -> None:
    if stored > current:
        exchange.fail(
            f"The {what} was written by a newer provider",
            f"It has schema version {stored}, and {exchange.subject.source} "
            f"{exchange.subject.version} knows only {current}. Use the newer provider.",
            "input",
        )


def _own_value(exchange: Exchange, stored: StoredObject) -> WireValue:
    """Decode an object that this very build wrote, which needs no upgrade. Else return None."""
    own = stored.build and stored.build == exchange.subject.build
    if not own or stored.schema_version != exchange.schema.version:
        return None
    try:
        return exchange.block.codec.from_json(stored.attributes)
    except TypeMismatch:
        return None


def _upgraded_value(exchange: Exchange, stored: StoredObject) -> WireValue:
    raw = _raw_state(stored)
    if "json" in raw and stored.schema_version == exchange.schema.version:
        raw = {"json": _without_undeclared(stored.attributes, exchange.block.type)}
    exchange.seen.append(read_object(stored, exchange.schema))
    response = exchange.ask(UPGRADE, version=stored.schema_version, raw_state=raw)
    value = exchange.decode(response, "upgraded_state")
    if value is None:
        exchange.fail("The provider upgraded the state to nothing", PROVIDER_BUG)
    return _storable(exchange, value)


def _without_undeclared(attributes: bytes, type_: Type) -> bytes:
    try:
        tree = exact_json.loads(attributes)
    except (ValueError, RecursionError):
        return attributes
    declared = _declared(tree, type_)
    return attributes if declared == tree else exact_json.dumps(declared)


def _declared(tree: Any, type_: Type) -> Any:
    if isinstance(tree, dict) and type_.kind in ("object", "map"):
        members = ((key, member, type_.child(key)) for key, member in tree.items())
        return {key: _declared(member, inner) for key, member, inner in members if inner}
    if isinstance(tree, list) and type_.kind in ("list", "set"):
        return [_declared(element, type_.element) for element in tree]
    return tree


def _identity(exchange: Exchange, stored: StoredObject) -> WireValue:
    schema = exchange.schema
    if schema.identity is None or not stored.identity:
        return None
    _refuse_newer(exchange, "identity", stored.identity_version, schema.identity_version)
    if stored.identity_version == schema.identity_version:
        return exchange.decode_identity(stored.identity.decode(errors="replace"))
    response = exchange.ask(
        UPGRADE_IDENTITY, version=stored.identity_version, raw_identity={"json": stored.identity}
    )
    return exchange.decode_identity(response.get("upgraded_identity"))
