"""Terraform's state file, version 4, in and out.

Fields that mean nothing here are kept: an object's in its own `extra`, and the file's and the
resources' in the file's. A provider is written as it was spelt. With no host, Terraform and
OpenTofu each read it as from their own registry, which is what lets both accept one file.
"""

import base64
import json
import re
from dataclasses import dataclass, field
from itertools import groupby
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from shadowplan.addresses import Address, ProviderRef, parse_address, parse_module
from shadowplan.encoding import as_text
from shadowplan.errors import InputError
from shadowplan.formats.plan_view import OutputValue
from shadowplan.language.problems import printable
from shadowplan.lifecycle.jobs import StatePath, StoredObject
from shadowplan.values import exact_json
from shadowplan.values.codec import Codec
from shadowplan.values.types import TypeMismatch, type_from_json, type_to_json
from shadowplan.values.wire_value import Typed, text

# The last release before the two tools parted. Neither refuses a file for its version.
_TERRAFORM_VERSION = "1.5.7"
_OWN_FIELDS = ("version", "serial", "lineage", "outputs", "resources")
_PROVIDER = re.compile(
    r'(?:(?P<module>module\..+?)\.)?provider(?:\["(?P<source>[^"]+)"\]|\.(?P<legacy>[\w-]+))'
    r"(?:\.(?P<alias>[\w-]+(?:\[.+\])?))?"
)
_PULL = "Make one with `tofu state pull` or `terraform state pull`."

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
_Shape = TypeVar("_Shape", bound=msgspec.Struct)


@dataclass(slots=True)
class StateInstance:
    address: Address
    provider: ProviderRef
    current: StoredObject | None = None
    deposed: dict[str, StoredObject] = field(default_factory=dict)


@dataclass(slots=True)
class StateFile:
    lineage: str
    serial: int
    instances: list[StateInstance]
    outputs: dict[str, Any] = field(default_factory=dict)  # As the file holds them.
    extra: bytes = b""  # JSON


class _File(msgspec.Struct):
    lineage: str = ""
    serial: _Count = 0
    outputs: dict[str, dict[str, Any]] | None = None
    resources: list[dict[str, Any]] | None = None


class _Resource(msgspec.Struct):
    mode: Literal["managed", "data"]
    type: str
    name: str
    module: str = ""
    provider: str = ""
    each: str = ""  # Obsolete, and wrong once count or for_each changes.
    instances: list[dict[str, Any]] | None = None


class _Object(msgspec.Struct):
    index_key: _Count | str | None = None
    status: Literal["", "tainted"] = ""
    deposed: str = ""
    provider: str = ""
    schema_version: _Count = 0
    attributes: dict[str, Any] | None = None
    attributes_flat: dict[str, str] | None = None
    sensitive_attributes: list[list[dict[str, Any]]] | None = None
    identity: Any = None
    identity_schema_version: _Count = 0
    private: bytes | None = None
    dependencies: list[str] | None = None
    create_before_destroy: bool = False


class _Damaged(Exception):
    pass


def read_state(data: bytes, name: str) -> StateFile:
    """Parse a state file, or raise an `InputError` that starts with its name."""
    try:
        tree = exact_json.loads(as_text(data))
        exact_json.dumps(tree)  # What cannot be written back is refused now.
        return _read_file(tree)
    except json.JSONDecodeError as error:
        reason = f"This is not JSON (line {error.lineno}), so it is not a state file. {_PULL}"
    except (ValueError, ArithmeticError, RecursionError):
        reason = f"This holds text, numbers or nesting that no state file has. {_PULL}"
    except _Damaged as error:
        reason = str(error)
    raise InputError(printable(f"{name}: {reason}"))


def _read_file(tree: Any) -> StateFile:
    _check_kind(tree)
    file = _shaped(tree, _File, "The file")
    instances: dict[Address, StateInstance] = {}
    extra = {key: value for key, value in tree.items() if key not in _OWN_FIELDS}
    for index, raw in enumerate(file.resources or ()):
        resource = _shaped(raw, _Resource, f"resources[{index}]")
        address = _address(resource)
        if address is None:
            raise _Damaged(f"resources[{index}] does not have a valid module, type and name.")
        if unread := _unread(raw, _Resource):
            extra.setdefault("resources", {})[str(address)] = unread
        for instance in resource.instances or ():
            _add_object(instances, address, resource.provider, instance)
    for output_name, output in (file.outputs or {}).items():
        try:
            output_from_state(output)
        except InputError:
            raise _Damaged(f'The output "{output_name}" does not fit its type.') from None
    kept = exact_json.dumps(extra) if extra else b""
    return StateFile(file.lineage, file.serial, list(instances.values()), file.outputs or {}, kept)


def _check_kind(tree: Any) -> None:
    """Raise for JSON that is not a state file of version 4, saying what it is instead."""
    if isinstance(tree, dict) and "encrypted_data" in tree:
        raise _Damaged("This state is encrypted. Get it in clear with `tofu state pull`.")
    if isinstance(tree, dict) and "format_version" in tree:
        raise _Damaged(f"This is the output of `show -json`, not a state file. {_PULL}")
    if isinstance(tree, dict) and "backend" in tree and "resources" not in tree:
        raise _Damaged(f"This file only says where a backend keeps the state. {_PULL}")
    if not isinstance(tree, dict) or type(tree.get("version")) is not int:
        raise _Damaged(f'This has no "version", so it is not a state file. {_PULL}')
    if tree["version"] != 4:
        raise _Damaged(
            f"This state file has version {tree['version']}, and only version 4 can be read. "
            "Terraform 0.12 or later upgrades an older one when it applies."
        )


def _address(resource: _Resource) -> Address | None:
    try:
        module = parse_module(resource.module)
        address = Address(resource.mode, resource.type, resource.name, None, module)
        return address if parse_address(str(address)) == address else None
    except InputError:
        return None


def _shaped(raw: Any, shape: type[_Shape], what: str) -> _Shape:
    try:
        return msgspec.convert(raw, shape)
    except msgspec.ValidationError as error:
        raise _Damaged(f"{what} is damaged: {error}.") from None


def _unread(raw: dict[str, Any], shape: type[msgspec.Struct]) -> dict[str, Any]:
    """Return the fields that the shape does not have, which are kept as they are."""
    return {key: value for key, value in raw.items() if key not in shape.__struct_fields__}


def _add_object(
    instances: dict[Address, StateInstance], block: Address, provider: str, raw: dict[str, Any]
) -> None:
    entry = _shaped(raw, _Object, f"An instance of {block}")
    key = entry.index_key
    address = block.with_key(text(key) if isinstance(key, str) else key)
    found = _PROVIDER.fullmatch(entry.provider or provider)
    if not found:
        raise _Damaged(f"{address} does not name its provider in a form that can be read.")
    if entry.attributes is None and entry.attributes_flat is None:
        raise _Damaged(f"{address} has no attributes.")
    source = found["source"] or f"hashicorp/{found['legacy']}"
    ref = ProviderRef(source, found["alias"] or "", found["module"] or "")
    instance = instances.setdefault(address, StateInstance(address, ref))
    if entry.deposed in instance.deposed or (instance.current and not entry.deposed):
        raise _Damaged(f"{address} is in the file twice. Remove the wrong one.")
    stored = _stored(entry, _unread(raw, _Object))
    if entry.deposed:
        instance.deposed[entry.deposed] = stored
    else:
        instance.current = stored


def _stored(entry: _Object, unread: dict[str, Any]) -> StoredObject:
    return StoredObject(
        attributes=b"" if entry.attributes is None else exact_json.dumps(entry.attributes),
        flatmap=entry.attributes_flat if entry.attributes is None else None,
        schema_version=entry.schema_version,
        private=entry.private or b"",
        identity=b"" if entry.identity is None else exact_json.dumps(entry.identity),
        identity_version=entry.identity_schema_version,
        sensitive=tuple(map(_read_path, entry.sensitive_attributes or ())),
        tainted=entry.status == "tainted",
        dependencies=tuple(entry.dependencies or ()),
        create_before_destroy=entry.create_before_destroy,
        extra=exact_json.dumps(unread) if unread else b"",
    )


def _read_path(steps: list[dict[str, Any]]) -> StatePath:
    """Read a sensitive path. It ends at a step that is no name, key or index, so more is hidden."""
    path: StatePath = ()
    for step in steps:
        match step:
            case {"type": "get_attr", "value": str(name)}:
                path += (("get_attr", name),)
            case {"type": "index", "value": {"value": str() | int() as key}} if not isinstance(
                key, bool
            ):
                path += (("index", key),)
            case _:
                break
    return path


def write_state(state: StateFile) -> bytes:
    extra = exact_json.loads(state.extra) if state.extra else {}
    unread = extra.pop("resources", {})
    present = [instance for instance in state.instances if instance.current or instance.deposed]
    present.sort(key=lambda held: (str(held.address.module), held.address.mode, held.address.order))
    outputs = sorted(state.outputs.items())
    tree = {
        "version": 4,
        "terraform_version": _TERRAFORM_VERSION,
        "serial": state.serial,
        "lineage": state.lineage,
        "outputs": {name: output for name, output in outputs if output.get("value") is not None},
        "resources": [
            _write_resource(list(instances)) | unread.get(block, {})
            for block, instances in groupby(present, lambda held: str(held.address.with_key(None)))
        ],
        "check_results": None,
    }
    return exact_json.dumps(tree | extra, indent=2) + b"\n"


def _write_resource(instances: list[StateInstance]) -> dict[str, Any]:
    address = instances[0].address
    # Only OpenTofu's keyed providers, as in `aws.by_region["eu"]`, are named per instance.
    keyed = any("[" in other.provider.alias for other in instances)
    objects = []
    for instance in instances:
        own = {} if instance.address.key is None else {"index_key": instance.address.key}
        own |= {"provider": _write_provider(instance.provider)} if keyed else {}
        if instance.current:
            objects.append(own | _write_object(instance.current))
        for deposed, stored in sorted(instance.deposed.items()):
            objects.append(own | {"deposed": deposed} | _write_object(stored))
    return {
        **({"module": str(address.module)} if address.module else {}),
        "mode": address.mode,
        "type": address.type,
        "name": address.name,
        **({} if keyed else {"provider": _write_provider(instances[0].provider)}),
        "instances": objects,
    }


def _write_provider(ref: ProviderRef) -> str:
    source = ref.source if "/" in ref.source else f"hashicorp/{ref.source}"
    return ".".join(filter(None, (ref.module, f'provider["{source.lower()}"]', ref.alias)))


def _write_object(stored: StoredObject) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "status": "tainted" if stored.tainted else None,
        "schema_version": stored.schema_version,
        "attributes": msgspec.Raw(stored.attributes) if stored.attributes else None,
        "attributes_flat": stored.flatmap,
        "sensitive_attributes": [_write_path(path) for path in stored.sensitive],
        "identity_schema_version": stored.identity_version if stored.identity else None,
        "identity": msgspec.Raw(stored.identity) if stored.identity else None,
        "private": base64.b64encode(stored.private).decode() or None,
        "dependencies": sorted(stored.dependencies) or None,
        "create_before_destroy": stored.create_before_destroy or None,
    }
    written = {name: value for name, value in fields.items() if value is not None}
    return written | (exact_json.loads(stored.extra) if stored.extra else {})


def _write_path(path: StatePath) -> list[dict[str, Any]]:
    return [_write_step(kind, step) for kind, step in path]


def _write_step(kind: str, step: str | int) -> dict[str, Any]:
    key = {"value": step, "type": "string" if isinstance(step, str) else "number"}
    return {"type": kind, "value": key if kind == "index" else step}


def output_to_state(output: OutputValue) -> dict[str, Any]:
    typed = output.value
    value = exact_json.loads(Codec(typed.type).to_json(typed.value))
    written = {"value": value, "type": type_to_json(typed.type)}
    return written | ({"sensitive": True} if output.sensitive else {})


def output_from_state(written: dict[str, Any]) -> OutputValue:
    try:
        type_ = type_from_json(written.get("type"))
        value = Codec(type_).from_json(exact_json.dumps(written.get("value")))
    except (TypeMismatch, TypeError):
        raise InputError("An output in the state does not fit its type.") from None
    sensitive = bool(written.get("sensitive"))
    return OutputValue(Typed(type_, value, frozenset({()} if sensitive else ())), sensitive)
