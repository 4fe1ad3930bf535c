"""Citing the schemas that a configuration uses by digest, for whoever lacks the providers."""

from collections.abc import Callable, Iterable

from shadowplan.addresses.sources import short_source
from shadowplan.config.checks import Schemas, schema_in
from shadowplan.config.model import Config
from shadowplan.lifecycle.functions import Parameter, Signature
from shadowplan.lifecycle.jobs import Stored
from shadowplan.values.schema import Schema
from shadowplan.values.types import type_from_json, type_to_json

_StoredParameter = tuple[str, object, bool, bool]


class Cited(Stored, frozen=True, kw_only=True):
    """The schemas of one provider.

    `schemas` holds digests, keyed by "MODE TYPE", "provider" or "provider_meta".
    """

    schemas: dict[str, str] = {}
    functions: dict[str, tuple[list[_StoredParameter], object, _StoredParameter | None]] = {}


def cite(
    config: Config,
    others: Iterable[tuple[str, str, str]],
    schemas: Callable[[str], Schemas],
    store: Callable[[Schema], str],
) -> dict[str, Cited]:
    """Store the schemas that a run uses, and return their digests by short source.

    `others` are the sources, modes and types that only state has.
    """
    types = set(others)
    for address, resource in config.resources.items():
        types.add((resource.provider.source, address.mode, address.type))
    sources = config.used_sources().union(short_source(source) for source, _, _ in types)
    found = {source: _cite_provider(config, schemas(source), store) for source in sources}
    for source, mode, type_ in types:
        if schema := schema_in(schemas(source), mode, type_):
            found[short_source(source)].schemas[f"{mode} {type_}"] = store(schema)
    return found


def _cite_provider(config: Config, schemas: Schemas, store: Callable[[Schema], str]) -> Cited:
    digests = {"provider": store(schemas.provider)}
    if schemas.provider_meta:
        digests["provider_meta"] = store(schemas.provider_meta)
    functions = {}
    for name in config.provider_functions:
        if signature := schemas.function(name):
            functions[name] = _written(signature)
    return Cited(schemas=digests, functions=functions)


def _written(
    signature: Signature,
) -> tuple[list[_StoredParameter], object, _StoredParameter | None]:
    def parameter(given: Parameter) -> _StoredParameter:
        return given.name, type_to_json(given.type), given.allows_null, given.allows_unknown

    variadic = parameter(signature.variadic) if signature.variadic else None
    return list(map(parameter, signature.parameters)), type_to_json(signature.returns), variadic


class CitedSchemas:
    """A provider's schemas, as far as a run's record cites them."""

    resource_names = data_source_names = ephemeral_names = ()

    def __init__(self, cited: Cited, load: Callable[[str], Schema]) -> None:
        self._cited = cited
        self._load = load

    @property
    def provider(self) -> Schema:
        return self._load(self._cited.schemas.get("provider", ""))

    @property
    def provider_meta(self) -> Schema | None:
        return self._find("provider_meta")

    def resource(self, name: str) -> Schema | None:
        return self._find(f"managed {name}")

    def data_source(self, name: str) -> Schema | None:
        return self._find(f"data {name}")

    def ephemeral(self, name: str) -> Schema | None:
        return self._find(f"ephemeral {name}")

    def function(self, name: str) -> Signature | None:
        def parameter(written: _StoredParameter) -> Parameter:
            return Parameter(written[0], type_from_json(written[1]), *written[2:])

        if name not in self._cited.functions:
            return None
        parameters, returns, variadic = self._cited.functions[name]
        extra = parameter(variadic) if variadic else None
        return Signature(tuple(map(parameter, parameters)), type_from_json(returns), extra)

    def _find(self, key: str) -> Schema | None:
        return self._load(self._cited.schemas[key]) if key in self._cited.schemas else None
