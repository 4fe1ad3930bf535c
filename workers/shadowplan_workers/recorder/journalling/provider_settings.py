"""Which of the settings that the tool sent a provider must stay out of the journal.

The wire carries no marks. So the planner's own evaluation works out each provider block again, from
the objects that the tool has. A setting may be stored only if that gives the same value, with no
mark. Whatever cannot be worked out counts as a credential, such as a value from an ephemeral
resource or from a provider's function.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

from shadowplan.addresses import Address, Key, ModuleInstance, ProviderRef
from shadowplan.addresses.sources import BUILTIN, short_source
from shadowplan.config.bundle import BundleFiles
from shadowplan.config.gather import Gathered
from shadowplan.config.model import ResourceBlock
from shadowplan.config.variables import root_values
from shadowplan.errors import InputError, ShadowplanError
from shadowplan.language.functions.host import Unanswered
from shadowplan.language.problems import Problems
from shadowplan.lifecycle.jobs import Marked, StoredObject
from shadowplan.lifecycle.objects import read_object, typed
from shadowplan.planning.basis import Basis
from shadowplan.planning.evaluation.bodies import provider_keys, setup_of
from shadowplan.planning.evaluation.named import Evaluation
from shadowplan.planning.model import Goal, Stage
from shadowplan.planning.world import Setup
from shadowplan.providers.builtin.provider import builtin_schemas
from shadowplan.providers.schemas import ProviderSchemas
from shadowplan.values.bridge import from_typed
from shadowplan.values.from_plain import from_plain
from shadowplan.values.language_value import DYNAMIC_VAL, EPHEMERAL, Val
from shadowplan.values.schema import Schema
from shadowplan.values.types import Path, TypeMismatch
from shadowplan.values.wire_value import Typed, WireValue, bare, children
from shadowplan_workers.recorder.tool.declarations import ConfigFacts
from shadowplan_workers.recorder.tool.state_and_plan import PlanEntry

# The objects of one moment of the run. An entry of the plan stands for what it would leave.
Moment = Mapping[Address, StoredObject | PlanEntry]


class ProviderSettings:
    """The settings of the providers in a recorded run.

    `schemas` are by provider source, and `goal` has the run's workspace.
    """

    def __init__(
        self,
        files: Gathered | None,
        goal: Goal,
        schemas: Mapping[str, ProviderSchemas],
        moments: Iterable[Moment],
    ) -> None:
        self._plain: dict[tuple[str, Path], list[WireValue]] = defaultdict(list)
        self._marked: dict[tuple[str, Path], list[WireValue]] = defaultdict(list)
        if files is None:
            return
        config, sources = files.config, files.sources
        variables = root_values(config.root.variables, sources.variables, Problems())
        variables = dict.fromkeys(config.root.variables, DYNAMIC_VAL) | variables
        readable = BundleFiles(config.bundle, sources.cwd, sources.home)
        basis = Basis(goal, config, variables, readable, _OfflineWorld(schemas))
        for moment in moments:
            evaluation = Evaluation(basis, _ToolsObjects(moment))
            for ref in config.providers:
                with suppress(ShadowplanError):
                    for key in provider_keys(evaluation, ref):
                        self._note(setup_of(evaluation, ref.with_key(key)))
        for ref in config.providers:  # These hold even if the rest of a block has failed.
            for name, text in ConfigFacts(config).provider_literals(ref).items():
                self._plain[ref.source, (name,)].append(text)

    def sensitive_paths(self, source: str, sent: WireValue) -> set[Path]:
        """Return the paths in a provider's settings whose values are not known to be plain."""
        source = short_source(source)
        return {
            path
            for path, value in _leaves(sent)
            if value in self._marked[source, path] or value not in self._plain[source, path]
        }

    def _note(self, setup: Setup) -> None:
        source, marks = short_source(setup.ref.source), setup.config.sensitive
        for path, value in _leaves(setup.config.value):
            # A set is a leaf, so a mark may also lie beneath one.
            is_marked = any(mark[: len(path)] == path[: len(mark)] for mark in marks)
            (self._marked if is_marked else self._plain)[source, path].append(value)


def _leaves(value: WireValue, path: Path = ()) -> Iterator[tuple[Path, WireValue]]:
    """Yield each value that is no map, object or list, and is not null."""
    value = bare(value)
    if type(value) in (dict, list):
        for step, child in children(value):
            yield from _leaves(child, (*path, step))
    elif value is not None:
        yield path, value


class _ToolsObjects:
    """What resources stand for at one moment of the tool's run."""

    stage: Stage = "prior"

    def __init__(self, moment: Moment) -> None:
        self._moment = moment
        self._keys: dict[Address, list[Key]] = defaultdict(list)
        for address in moment:
            self._keys[address._replace(key=None)].append(address.key)

    def values(
        self, evaluation: Evaluation, resource: ResourceBlock, addresses: Sequence[Address]
    ) -> list[Val | None]:
        if resource.address.mode == "ephemeral":
            return [DYNAMIC_VAL.marked(frozenset([EPHEMERAL]))] * len(addresses)
        schema = evaluation.basis.schema_of(resource)
        return [self._value(address, schema) for address in addresses]

    def stored_keys(self, resource: ResourceBlock, module: ModuleInstance) -> Collection[Key]:
        return self._keys[resource.address.instance(module)]

    def provider_setup(self, evaluation: Evaluation, ref: ProviderRef) -> NoReturn:
        raise Unanswered

    def _value(self, address: Address, schema: Schema) -> Val | None:
        found = self._moment.get(address)
        if isinstance(found, StoredObject):
            value = read_object(found, schema)
        elif found and found.after is not None:
            try:
                planned = from_plain(schema.block.type, found.after)
            except TypeMismatch:
                return None
            value = typed(schema.block, planned, found.sensitive)
        else:
            return None
        if address.type == "terraform_data":  # Its output is a copy of its input, less the marks.
            copies = {("output", *path[1:]) for path in value.sensitive if path[:1] == ("input",)}
            value = Typed(value.type, value.value, value.sensitive | copies)
        return from_typed(value)


class _OfflineWorld:
    """A world that has only schemas. Whatever a provider or a run would answer is unknown."""

    has_hooks = False

    def __init__(self, schemas: Mapping[str, ProviderSchemas]) -> None:
        self._schemas = {short_source(source): schemas[source] for source in schemas}
        self._schemas[BUILTIN] = builtin_schemas()

    def schemas(self, source: str) -> ProviderSchemas:
        if short_source(source) not in self._schemas:
            raise InputError(f"The provider {source} did not go through the recorder.")
        return self._schemas[short_source(source)]

    def build(self, source: str) -> NoReturn:
        raise InputError(f"The build of {source} is not known here.")

    def customizes(self, type_: str) -> bool:
        return False

    def digest(self, data: bytes) -> NoReturn:
        raise Unanswered

    def answer(self, question: str, make: Callable[[], str], given: str = "") -> None:
        return None

    def written(self, question: str, place: str) -> Mapping[str, bytes]:
        return {}

    def note_secrets(self, texts: Iterable[str]) -> None:
        pass

    def functions(self, source: str, *, recorded: bool) -> NoReturn:
        raise Unanswered

    def configured_functions(self, setup: Setup, stage: Stage, *, recorded: bool) -> NoReturn:
        raise Unanswered

    def open(self, address: Address, setup: Setup, schema: Schema, config: Marked) -> NoReturn:
        raise Unanswered
