"""The `configuration` of the plan JSON: what is written, and what it refers to."""

from collections.abc import Callable
from itertools import chain
from typing import Any

from shadowplan.addresses import ROOT, Address, ConfigResource, ProviderRef
from shadowplan.addresses.sources import DEFAULT_HOSTS, short_source
from shadowplan.config.linking.uses import use_of
from shadowplan.config.model import (
    Config,
    Module,
    OutputBlock,
    Repetition,
    ResourceBlock,
    VariableBlock,
)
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
    """Return a provider's source with its host and its namespace."""
    parts = source.lower().split("/")
    return "/".join([DEFAULT_HOSTS[1], "hashicorp"][: 3 - len(parts)] + parts)


def plain_value(value: Val) -> Any:
    return plain(to_typed(value).value)


def configuration_json(config: Config, schema_of: SchemaOf) -> Json:
    """Describe a configuration. Unlike OpenTofu, leave out write-only values and credentials."""
    names = {}
    for resource in config.resources.values():
        if resource.provider_name:
            names[_configured_by(config, resource)] = resource.provider_name.name
    for declared in config.providers.values():
        names[declared.ref] = declared.name
    providers = {}
    for ref, name in names.items():
        block = config.providers.get(ref.block)
        optional = {
            "alias": ref.alias,
            "module_address": ref.module,
            "version_constraint": config.constraint(ref.identity.source),
            "expressions": block and _body(block.body, None, hide_credentials=True),
        }
        entry = {"name": name, "full_name": full_source(ref.source)} | present(optional)
        providers[_provider_key(ref, block.name if block else name)] = entry
    root = _module(config, config.root, schema_of)
    return present({"provider_config": providers}) | {"root_module": root}


def _configured_by(config: Config, resource: ResourceBlock) -> ProviderRef:
    """Return a resource's provider. One that the root never names is listed under its module."""
    ref, module = resource.provider, resource.address.module
    source = short_source(ref.source)
    in_root = ROOT in config.requirements.get(source, {}) or any(
        short_source(other.provider.source) == source for other in config.root.resources.values()
    )
    return ref if in_root or ref.block in config.providers else ref._replace(module=str(module))


def _module(config: Config, module: Module, schema_of: SchemaOf) -> Json:
    resources = [
        _resource(config, resource, schema_of(resource.address))
        for resource in module.resources.values()
    ]
    resources.sort(key=lambda entry: (entry["mode"] != "managed", entry["address"]))
    called = {name: _call(config, child, schema_of) for name, child in module.children.items()}
    return present(
        {
            "outputs": {name: _output(output) for name, output in module.outputs.items()},
            "resources": resources,
            "module_calls": called,
            "variables": {name: _variable(block) for name, block in module.variables.items()},
        }
    )


def _output(output: OutputBlock) -> Json:
    optional = {
        "sensitive": output.sensitive,
        "description": output.description,
        "depends_on": _names(output.depends_on),
    }
    return {"expression": _expression(output.value)} | present(optional)


def _variable(variable: VariableBlock) -> Json:
    entry: Json = {}
    if variable.constraint and variable.constraint.type.kind != "dynamic":
        entry["type"] = type_to_json(variable.constraint.type)
    if variable.default is None:
        entry["required"] = True
    else:
        entry["default"] = plain_value(variable.default)
    return entry | present({"description": variable.description, "sensitive": variable.sensitive})


def _call(config: Config, child: Module, schema_of: SchemaOf) -> Json:
    call = child.call
    assert call
    optional = {
        "expressions": {name: _expression(argument) for name, argument in call.arguments.items()},
        "version_constraint": call.version,
        "depends_on": _names(call.depends_on),
    }
    entry = {"source": call.source, "module": _module(config, child, schema_of)}
    return entry | present(optional) | _repeated(call.repetition)


def _resource(config: Config, resource: ResourceBlock, schema: Schema | None) -> Json:
    mode, type_, name, _ = resource.address
    block = config.providers.get(resource.provider.block)
    assert resource.provider_name
    local = block.name if block else resource.provider_name.name
    optional = {
        "expressions": _body(resource.body, schema.block if schema else None),
        "provisioners": [
            {"type": provisioner.name, "expressions": _body(provisioner.body, None)}
            for provisioner in resource.provisioners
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
    return own | present(optional) | _repeated(resource.repetition)


def _body(body: Body, block: BlockSchema | None, hide_credentials: bool = False) -> Json:
    """Describe a body's arguments and blocks. As in OpenTofu, dynamic blocks are left out."""
    entries = body.entries()
    if block:
        content = body.take(layout_of(block).schema, Problems())[0]
        entries = [*content.attributes.values(), *content.blocks]
    found: Json = {}
    for entry in entries:
        if isinstance(entry, AttributeNode):
            declared = block.attributes.get(entry.name) if block else None
            if declared:
                hidden = declared.write_only
            else:
                hidden = hide_credentials and is_credential_name(entry.name)
            found[entry.name] = _expression(entry.expr, hidden)
        elif entry.type != "dynamic":
            nested = block.blocks.get(entry.type) if block else None
            inner = _body(entry.body, nested.block if nested else None, hide_credentials)
            if nested and nested.nesting in ("single", "group"):
                found[entry.type] = inner
            elif entry.labels:
                found.setdefault(entry.type, {})[entry.labels[0]] = inner
            else:
                found.setdefault(entry.type, []).append(inner)
    return found


def _expression(expression: Expr, hidden: bool = False) -> Json:
    if used := references(expression):
        return {"references": list(chain.from_iterable(map(_spellings, used)))}
    value = None if hidden or calls(expression) else literal(expression, Problems())
    return {} if value is None else {"constant_value": plain_value(value)}


def _spellings(reference: Reference) -> list[str]:
    """Return the whole reference, and each shorter one down to the thing that it names."""
    use = use_of(reference)
    if use and use.name[0] in ("data", "ephemeral"):
        shortest = 2
    else:
        shortest = 0 if reference.root == "self" else 1
    return [
        str(Reference(reference.root, reference.steps[:length], reference.span))
        for length in range(len(reference.steps), shortest - 1, -1)
    ]


def _repeated(repetition: Repetition | None) -> Json:
    return (
        {f"{repetition.kind}_expression": _expression(repetition.expression)} if repetition else {}
    )


def _provider_key(ref: ProviderRef, name: str) -> str:
    return ":".join(filter(None, (ref.module, ".".join(filter(None, (name, ref.block.alias))))))


def _names(depends_on: tuple[Reference, ...]) -> list[str]:
    return list(map(str, depends_on))


def present(fields: Json) -> Json:
    """Drop the fields that are empty, as OpenTofu's JSON does."""
    return {name: value for name, value in fields.items() if value}
