"""What a run starts from, and the look-ups that follow from it alone."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from shadowplan.addresses import Address, ConfigResource, ProviderRef
from shadowplan.config.bundle import BundleFiles
from shadowplan.config.checks import schema_in, types_in
from shadowplan.config.inputs import Sources
from shadowplan.config.model import Config, ResourceBlock
from shadowplan.config.module_choice import wrong_modules
from shadowplan.config.variables import root_values
from shadowplan.errors import InputError, suggestion
from shadowplan.language.problems import SHOWN, ConfigError, Problem, Problems
from shadowplan.lifecycle.jobs import Subject
from shadowplan.planning.model import Goal
from shadowplan.planning.world import World
from shadowplan.values.language_value import Val
from shadowplan.values.schema import Schema


@dataclass(frozen=True, slots=True, repr=False)
class Basis:
    """The fixed inputs of a run. `variables` are the root module's, converted and marked."""

    goal: Goal
    config: Config
    variables: Mapping[str, Val]
    files: BundleFiles
    world: World

    def schema(self, ref: ProviderRef, address: Address | ConfigResource) -> Schema:
        """Return the schema of an address's type, or raise if the provider has no such type."""
        schemas = self.world.schemas(ref.source)
        schema = schema_in(schemas, address.mode, address.type)
        if schema is None:
            build = self.world.build(ref.source)
            near = suggestion(address.type, types_in(schemas, address.mode))
            raise InputError(
                f"{address}: {build.source} {build.version} has no type {address.type}.{near} "
                "Use a version that has it, or forget the "
                "instance with `shadowplan state rm`."
            )
        return schema

    def schema_of(self, resource: ResourceBlock) -> Schema:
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
        """Return the secrets of the run's variables, which no quoted line of source may show."""
        return self.config.secrets_with(self.variables)

    def joined(self, errors: Iterable[ConfigError]) -> ConfigError:
        """Join errors into one.

        Each keeps its own text, which was made knowing what not to quote.
        """
        distinct = {str(error): error for error in errors}
        problems: list[Problem] = []
        for error in distinct.values():
            problems += error.problems
        return ConfigError("\n".join(list(distinct)[:SHOWN]), problems)


def basis_of(goal: Goal, config: Config, sources: Sources, world: World) -> Basis:
    """Gather a run's inputs, or raise `ConfigError` if its variables do not fit."""
    problems = Problems()
    variables = root_values(config.root.variables, sources.variables, problems)
    if goal.mode != "destroy":
        problems.extend(wrong_modules(config, sources))
    if problems:
        raise problems.error(config.secrets_with(variables))
    files = BundleFiles(config.bundle, sources.cwd, sources.home)
    return Basis(goal, config, variables, files, world)
