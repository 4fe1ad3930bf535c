"""The schemas that a configuration uses, cited by digest, for whoever lacks the providers."""

from collections.abc import Callable, Iterable

from shadowplan.addresses.sources import short_source
from shadowplan.config.checks import Schemas, schema_in
from shadowplan.config.model import Config
from shadowplan.lifecycle.functions import Parameter, Signature
from shadowplan.lifecycle.jobs import Stored
from shadowplan.values.schema import Schema
from shadowplan.values.types import type_from_json, type_to_json

_Parameter = tuple[str, object, bool, bool]


class Cited(Stored, frozen=True, kw_only=True):
    """One provider's. `schemas` is keyed by "MODE TYPE", "provider" or "provider_meta"."""

    schemas: dict[str, str] = {}
    functions: dict[str, tuple[list[_Parameter], object, _Parameter | None]] = {}


def cite(
    config: Config,
    others: Iterable[tuple[str, str, str]],
    schemas: Callable[[str], Schemas],
    store: Callable[[Schema], str],
) -> dict[str, Cited]:
    """By short source. `others` are the sources, modes and types that only state has."""
    used = {(one.provider.source, *one.address[:2]) for one in config.resources.values()}
    found: dict[str, Cited] = {}
    for source in config.used_sources().union(short_source(one[0]) for one in used.union(others)):
        own = schemas(source)
        meta = {"provider_meta": store(own.provider_meta)} if own.provider_meta else {}
        signatures = {name: own.function(name) for name in config.provider_functions}
        found[source] = Cited(
            schemas={"provider": store(own.provider), **meta},
            functions={name: _written(one) for name, one in signatures.items() if one},
        )
    for source, mode, type_ in used.union(others):
        if schema := schema_in(schemas(source), mode, type_):
            found[short_source(source)].schemas[f"{mode} {type_}"] = store(schema)
    return found


def _written(signature: Signature) -> tuple[list[_Parameter], object, _Parameter | None]:
    def parameter(one: Parameter) -> _Parameter:
        return one.name, type_to_json(one.type), one.allows_null, one.allows_unknown

    variadic = parameter(signature.variadic) if signature.variadic else None
    return list(map(parameter, signature.parameters)), type_to_json(signature.returns), variadic


class CitedSchemas:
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
        def parameter(written: _Parameter) -> Parameter:
            return Parameter(written[0], type_from_json(written[1]), *written[2:])

        if name not in self._cited.functions:
            return None
        parameters, returns, variadic = self._cited.functions[name]
        extra = parameter(variadic) if variadic else None
        return Signature(tuple(map(parameter, parameters)), type_from_json(returns), extra)

    def _find(self, key: str) -> Schema | None:
        return self._load(self._cited.schemas[key]) if key in self._cited.schemas else None
