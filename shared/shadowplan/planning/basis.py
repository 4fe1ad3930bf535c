"""What a run starts from, and the look-ups that follow from it alone."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from shadowplan.addresses import Address, ConfigResource, ProviderRef
from shadowplan.config.model import Config, Resource
from shadowplan.errors import InputError, suggestion
from shadowplan.language.problems import SHOWN, ConfigError
from shadowplan.lifecycle.jobs import Subject
from shadowplan.planning.model import Goal
from shadowplan.planning.world import Files, World
from shadowplan.values.schema import Schema
from shadowplan.values.val import Val, secrets


@dataclass(frozen=True, slots=True, repr=False)
class Basis:
    """`variables` are the root module's, converted and marked."""

    goal: Goal
    config: Config
    variables: Mapping[str, Val]
    files: Files
    world: World

    def schema(self, ref: ProviderRef, address: Address | ConfigResource) -> Schema:
        schemas = self.world.schemas(ref.source)
        if address.mode == "managed":
            schema, known = schemas.resource(address.type), schemas.resource_names
        elif address.mode == "data":
            schema, known = schemas.data_source(address.type), schemas.data_source_names
        else:
            schema, known = schemas.ephemeral(address.type), schemas.ephemeral_names
        if schema is None:
            build = self.world.build(ref.source)
            raise InputError(
                f"{address}: {build.source} {build.version} has no type {address.type}."
                f"{suggestion(address.type, known)} Use a version that has it, or forget the "
                "instance with `shadowplan state rm`."
            )
        return schema

    def schema_of(self, resource: Resource) -> Schema:
        return self.schema(resource.provider, resource.address)

    def subject(self, ref: ProviderRef, address: Address) -> Subject:
        build = self.world.build(ref.source)
        return Subject(
            stack=self.goal.stack,
            address=str(address),
            type=address.type,
            mode=address.mode,
            source=build.source,
            version=build.version,
            build=build.digest,
        )

    def secrets(self) -> set[str]:
        """Those of its variables, which no quoted line of source may show."""
        return {text for value in self.variables.values() for text in secrets(value.deep_marks())}

    def joined(self, errors: Iterable[ConfigError]) -> ConfigError:
        """One error for all. Each keeps its own wording, which knew what not to quote."""
        distinct = {str(error): error for error in errors}
        problems = [problem for error in distinct.values() for problem in error.problems]
        return ConfigError("\n".join(list(distinct)[:SHOWN]), problems)
