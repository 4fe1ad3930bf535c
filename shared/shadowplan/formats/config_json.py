"""The `configuration` of the plan JSON: what is written, and what it refers to."""

from collections.abc import Callable
from typing import Any

from shadowplan.addresses import ROOT, Address, ConfigResource, ProviderRef
from shadowplan.addresses.sources import DEFAULT_HOSTS, short_source
from shadowplan.config.linking.uses import use_of
from shadowplan.config.model import Config, Module, Repetition, ResourceBlock
from shadowplan.language.layout import layout_of
from shadowplan.language.problems import Problems
from shadowplan.language.references import Reference, calls, references
from shadowplan.language.static import literal
from shadowplan.language.syntax import AttributeNode, Body, Expr
from shadowplan.lifecycle.sensitivity import is_credential_name
from shadowplan.values.bridge import to_typed
from shadowplan.values.language_value import Val
from shadowplan.values.schema import BlockSchema, Schema
from shadowplan.values.types import type_to_json
from shadowplan.values.wire_value import plain

Json = dict[str, Any]
SchemaOf = Callable[[ConfigResource], Schema | None]


def full_source(source: str) -> str:
    parts = source.lower().split("/")
    return "/".join([DEFAULT_HOSTS[1], "hashicorp"][: 3 - len(parts)] + parts)


def plain_value(value: Val) -> Any:
    return plain(to_typed(value).value)


def configuration_json(config: Config, schema_of: SchemaOf) -> Json:
    """Unlike OpenTofu, it has no write-only value, and no provider's credential."""
    providers = {}
    named = {
        _configured_by(config, one): one.provider_name.name
        for one in config.resources.values()
        if one.provider_name
    }
    for ref, name in (named | {one.ref: one.name for one in config.providers.values()}).items():
        block = config.providers.get(ref.block)
        optional = {
            "alias": ref.alias,
            "module_address": ref.module,
            "version_constraint": config.constraint(ref.identity.source),
            "expressions": block and _body(block.body, None, secretive=True),
        }
        entry = {"name": name, "full_name": full_source(ref.source)} | _present(optional)
        providers[_provider_key(ref, block.name if block else name)] = entry
    return _present({"provider_config": providers}) | {
        "root_module": _module(config, config.root, schema_of)
    }


def _configured_by(config: Config, resource: ResourceBlock) -> ProviderRef:
    """A provider that the root never names is listed under the module that uses it."""
    ref, module = resource.provider, resource.address.module
    source = short_source(ref.source)
    in_root = ROOT in config.requirements.get(source, {}) or any(
        short_source(one.provider.source) == source for one in config.root.resources.values()
    )
    return ref if in_root or ref.block in config.providers else ref._replace(module=str(module))


def _module(config: Config, module: Module, schema_of: SchemaOf) -> Json:
    outputs = {
        name: {"expression": _expression(one.value)}
        | _present(
            {
                "sensitive": one.sensitive,
                "description": one.description,
                "depends_on": _names(one.depends_on),
            }
        )
        for name, one in module.outputs.items()
    }
    variables = {
        name: (
            {"type": type_to_json(one.constraint.type)}
            if one.constraint and one.constraint.type.kind != "dynamic"
            else {}
        )
        | ({"required": True} if one.default is None else {"default": plain_value(one.default)})
        | _present({"description": one.description, "sensitive": one.sensitive})
        for name, one in module.variables.items()
    }
    called = {}
    for name, child in module.children.items():
        assert child.call
        arguments = {key: _expression(one) for key, one in child.call.arguments.items()}
        optional = {
            "expressions": arguments,
            "version_constraint": child.call.version,
            "depends_on": _names(child.call.depends_on),
        }
        own = {"source": child.call.source, "module": _module(config, child, schema_of)}
        called[name] = own | _present(optional) | _repeated(child.call.repetition)
    resources = [
        _resource(config, one, schema_of(one.address)) for one in module.resources.values()
    ]
    resources.sort(key=lambda one: (one["mode"] != "managed", one["address"]))
    return _present(
        {"outputs": outputs, "resources": resources, "module_calls": called, "variables": variables}
    )


def _resource(config: Config, resource: ResourceBlock, schema: Schema | None) -> Json:
    mode, type_, name, _ = resource.address
    block = config.providers.get(resource.provider.block)
    local = block.name if block else resource.provider_name.name if resource.provider_name else ""
    optional = {
        "expressions": _body(resource.body, schema.block if schema else None),
        "provisioners": [
            {"type": one.name, "expressions": _body(one.body, None)}
            for one in resource.provisioners
        ],
        "depends_on": _names(resource.depends_on),
    }
    own = {
        "address": str(Address(mode, type_, name)),
        "mode": mode,
        "type": type_,
        "name": name,
        "provider_config_key": _provider_key(_configured_by(config, resource), local),
        "schema_version": schema.version if schema else 0,
    }
    return own | _present(optional) | _repeated(resource.repetition)


def _body(body: Body, block: BlockSchema | None, secretive: bool = False) -> Json:
    """As in OpenTofu, dynamic blocks are left out."""
    entries = body.entries()
    if block:
        content = body.take(layout_of(block).schema, Problems())[0]
        entries = [*content.attributes.values(), *content.blocks]
    found: Json = {}
    for entry in entries:
        if isinstance(entry, AttributeNode):
            declared = block.attributes.get(entry.name) if block else None
            hidden = (
                declared.write_only if declared else secretive and is_credential_name(entry.name)
            )
            found[entry.name] = _expression(entry.expr, hidden)
        elif entry.type != "dynamic":
            nested = block.blocks.get(entry.type) if block else None
            inner = _body(entry.body, nested.block if nested else None, secretive)
            if nested and nested.nesting in ("single", "group"):
                found[entry.type] = inner
            elif entry.labels:
                found.setdefault(entry.type, {})[entry.labels[0]] = inner
            else:
                found.setdefault(entry.type, []).append(inner)
    return found


def _expression(expression: Expr, hidden: bool = False) -> Json:
    if used := references(expression):
        return {"references": [text for one in used for text in _spellings(one)]}
    value = None if hidden or calls(expression) else literal(expression, Problems())
    return {} if value is None else {"constant_value": plain_value(value)}


def _spellings(reference: Reference) -> list[str]:
    """The whole reference, and each shorter one down to the thing that it names."""
    use = use_of(reference)
    least = (
        2 if use and use.name[0] in ("data", "ephemeral") else 0 if reference.root == "self" else 1
    )
    steps = reference.steps
    return [
        str(Reference(reference.root, steps[:n], reference.span))
        for n in range(len(steps), least - 1, -1)
    ]


def _repeated(repetition: Repetition | None) -> Json:
    return (
        {f"{repetition.kind}_expression": _expression(repetition.expression)} if repetition else {}
    )


def _provider_key(ref: ProviderRef, name: str) -> str:
    return ":".join(filter(None, (ref.module, ".".join(filter(None, (name, ref.block.alias))))))


def _names(depends_on: tuple[Reference, ...]) -> list[str]:
    return list(map(str, depends_on))


def _present(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value}
