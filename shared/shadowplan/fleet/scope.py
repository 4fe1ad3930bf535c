"""All that the jobs of one run share within a worker.

Any worker can build a run's scope from Redis, and gets the same one, so it is only a cache.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, Literal, TypeVar

import msgspec

from shadowplan.addresses import Address, Key, ProviderRef
from shadowplan.errors import InputError, suggestion
from shadowplan.fleet.jobs.configured import ConfiguredProvider, configured
from shadowplan.fleet.plugins import Plugins
from shadowplan.fleet.queue.model import Context, JobId, Planned
from shadowplan.fleet.queue.store import Runs
from shadowplan.fleet.selection import Ancestry, Targets, after_moves
from shadowplan.journal.events import Applied, InstanceState
from shadowplan.lifecycle.jobs import StoredObject, Subject
from shadowplan.lifecycle.objects import read_object
from shadowplan.providers.catalog import Build
from shadowplan.providers.schemas import ProviderSchemas
from shadowplan.stack.evaluate import Evaluator
from shadowplan.stack.graph import spread_create_before_destroy
from shadowplan.stack.model import Resource, Stack
from shadowplan.stack.parse import parse_stack
from shadowplan.stack.sources import Sources
from shadowplan.values.paths import replace_at
from shadowplan.values.schema import Schema
from shadowplan.values.sources import short_source
from shadowplan.values.value import Typed

# What references resolve to: the plan's values, the state as the apply leaves each resource, or
# the state as it was found. "early" and "late" are each object as it stands when first asked for,
# before and after the run's changes; they configure providers to refresh, import and delete.
View = Literal["planned", "applied", "stored", "early", "late"]

_CACHED_RUNS = 128

T = TypeVar("T")


class Scope:
    def __init__(self, run: str, context: Context, runs: Runs, plugins: Plugins) -> None:
        self.run = run
        self.context = context
        self.request = context.request
        self.name = context.request.stack
        self.runs = runs
        self.journal = runs.journal
        self.plugins = plugins
        sources = context.request.sources
        self.stack: Stack | None = (
            parse_stack(msgspec.msgpack.decode(sources, type=Sources)) if sources else None
        )
        self.resources: Mapping[str, Resource] = self.stack.resources if self.stack else {}
        self.ancestry = Ancestry(self.stack)
        self.targets = Targets(context.request.targets, self.ancestry)
        if self.stack and self.targets:
            spread_create_before_destroy(self.stack, self.targets.touches)
        self.validated: set[tuple[object, ...]] = set()
        self._remembered: dict[tuple[Any, ...], Any] = {}

    def build(self, source: str) -> Build:
        short, catalog = short_source(source), self.plugins.catalog
        return self._once(
            ("build", short), lambda: catalog.exact(short, *self.context.builds[short])
        )

    def adopt(self, context: Context, builds: Mapping[str, Build]) -> None:
        """Take the first step's decisions, which needed the parsed stack."""
        self.context = context
        self._remembered |= {("build", source): build for source, build in builds.items()}

    def schemas(self, source: str) -> ProviderSchemas:
        return self.plugins.pool.schemas(self.build(source))

    def schema(self, ref: ProviderRef, address: Address) -> Schema:
        schemas, managed = self.schemas(ref.source), address.mode == "managed"
        schema = (schemas.resource if managed else schemas.data_source)(address.type)
        if schema is None:
            known = schemas.resource_names if managed else schemas.data_source_names
            raise InputError(
                f"{address}: {self.build(ref.source)} has no type {address.type}."
                f"{suggestion(address.type, known)} Use a version that has it, or forget the "
                "instance with `shadowplan state rm`."
            )
        return schema

    def subject(self, ref: ProviderRef, address: Address) -> Subject:
        build = self.build(ref.source)
        return Subject(
            stack=self.name,
            address=str(address),
            type=address.type,
            mode=address.mode,
            source=build.source,
            version=build.version,
            build=build.digest,
        )

    def provider(self, ref: ProviderRef, view: View) -> ConfiguredProvider:
        def make() -> ConfiguredProvider:
            if not (self.stack and self.stack.has_provider(ref)):
                raise InputError(
                    f"State holds objects of the provider {ref}, which the stack no longer "
                    "configures. Put its provider block back until they are destroyed."
                )
            block = self.schemas(ref.source).provider.block
            return self._configured(ref, self.evaluator(view).provider_config(ref, block))

        return self._once(("provider", ref, view), make)

    def recorded_provider(self, ref: ProviderRef, applied: Applied) -> ConfiguredProvider:
        """As terraform configured it, less credentials, which the environment must supply."""

        def make() -> ConfiguredProvider:
            setup = self.journal.provider_setup(applied.provider_setup)
            schema = self.journal.schema(setup.schema)
            value = schema.codec.decode(setup.config)
            for path in setup.redacted:
                value = replace_at(value, path, lambda _: None)
            codec = self.schemas(ref.source).provider.codec
            current = codec.from_json(schema.codec.to_json(value))
            return self._configured(ref, Typed(codec.type, current))

        return self._once(("recorded", ref, applied.provider_setup), make)

    def evaluator(self, view: View) -> Evaluator:
        assert self.stack
        stack = self.stack
        lookup = {"planned": self._planned, "applied": self._applied, "stored": self.stored_values}
        return self._once(
            ("evaluator", view), lambda: Evaluator(stack, lookup.get(view, self._standing))
        )

    def keys(self, resource: str) -> Mapping[Key, None]:
        """The keys of a resource's instances, once its count or for_each has been expanded."""

        def read() -> Mapping[Key, None]:
            if self.resources[resource].repetition == "single":
                return {None: None}
            run, job = self.context.plan_run, keys_field(resource)
            return dict.fromkeys(self.runs.results(run, [job], list[Key])[0] or ())

        return self._once(("keys", resource), read)

    def plans(self, resource: str) -> dict[Key, Planned]:
        """What was planned for a resource. Ask only once its diff jobs have ended."""

        def read() -> dict[Key, Planned]:
            keys, address = self.keys(resource), self.resources[resource].address
            jobs = [str(JobId("diff", "", str(address.with_key(key)))) for key in keys]
            found: list[Planned | None] = self.runs.results(self.context.plan_run, jobs, Planned)
            return {key: one for key, one in zip(keys, found, strict=True) if one}

        return self._once(("plans", resource), read)

    def has_pending_change(self, resource: str) -> bool:
        """Deletes count too. Ask only once its diff jobs have ended."""

        def read() -> bool:
            jobs = [
                str(JobId("diff", slot, str(address)))
                for address, state in self.states.get(resource, {}).items()
                for slot in state.objects
                if slot or address.key not in self.keys(resource)
            ]
            leaving: list[Planned | None] = self.runs.results(self.context.plan_run, jobs, Planned)
            plans = [*self.plans(resource).values(), *leaving]
            return any(one and one.action != "no-op" for one in plans)

        return self._once(("pending", resource), read)

    @cached_property
    def provider_inputs(self) -> frozenset[str]:
        """The resources that providers' configurations depend on, at any distance."""
        blocks = self.stack.providers.values() if self.stack else ()
        direct = frozenset(name for block in blocks for name in block.dependencies)
        return direct.union(*map(self.ancestry.of, direct))

    @cached_property
    def states(self) -> dict[str, dict[Address, InstanceState]]:
        """The stack's state when first asked for, by resource."""
        return after_moves(dict(self.journal.states(self.name)), self.context.moved_from)

    def _planned(self, resource: str) -> Mapping[Key, Typed] | None:
        block = self._resource_schema(resource).block
        afters = {
            k: p.result.change.after for k, p in self.plans(resource).items() if p.result.change
        }
        return {
            key: Typed(block.type, block.codec.decode(after.value), frozenset(after.sensitive))
            for key, after in afters.items()
        }

    def _applied(self, resource: str) -> Mapping[Key, Typed] | None:
        addresses = [self.resources[resource].address.with_key(key) for key in self.keys(resource)]
        heads = self.journal.heads(self.name, [str(address) for address in addresses])
        if not all(head.state.current for head in heads):
            return None
        objects = (head.state.current for head in heads)
        return self._values(resource, dict(zip(addresses, objects, strict=True)))

    def _standing(self, resource: str) -> Mapping[Key, Typed] | None:
        """What the plan read is newer than state, which may hold an expired token."""
        states, block = self.states.get(resource, {}), self.resources[resource].address
        addresses = list({*states, *map(block.with_key, self.keys(resource))})
        heads = self.journal.heads(self.name, [str(address) for address in addresses])
        operation = "refresh" if self.request.kind == "refresh" else "diff"
        jobs = [str(JobId(operation, "", str(address))) for address in addresses]
        plans: list[Planned | None] = self.runs.results(self.context.plan_run, jobs, Planned)
        objects = {}
        for address, head, plan in zip(addresses, heads, plans, strict=True):
            read = plan.result.object if plan and plan.action in ("no-op", "delete") else None
            found = states[address].current if address in states else None
            objects[address] = read or head.state.current or found
        return self._values(resource, objects)

    def stored_values(self, resource: str) -> Mapping[Key, Typed] | None:
        states = self.states.get(resource, {})
        return self._values(resource, {address: one.current for address, one in states.items()})

    def _values(
        self, resource: str, objects: Mapping[Address, StoredObject | None]
    ) -> Mapping[Key, Typed] | None:
        repetition = self.resources[resource].repetition
        key_type = {"single": type(None), "count": int, "for_each": str}[repetition]
        schema = self._resource_schema(resource)
        values = {
            address.key: read_object(current, schema)
            for address in sorted(objects, key=lambda one: one.order)
            if (current := objects[address]) and isinstance(address.key, key_type)
        }
        return values if values or repetition != "single" else None

    def _resource_schema(self, resource: str) -> Schema:
        return self.schema(self.resources[resource].provider, self.resources[resource].address)

    def _configured(self, ref: ProviderRef, config: Typed) -> ConfiguredProvider:
        build = self.build(ref.source)
        return configured(self.journal, self.plugins.pool, ref, build, config)

    def _once(self, key: tuple[Any, ...], make: Callable[[], T]) -> T:
        # Two threads may both make it, which is harmless: they make the same.
        value: T = (
            self._remembered[key]
            if key in self._remembered
            else self._remembered.setdefault(key, make())
        )
        return value


class Scopes:
    """The scopes of the runs that this worker has served lately."""

    def __init__(self, runs: Runs, plugins: Plugins) -> None:
        self._runs = runs
        self._plugins = plugins
        self._lock = threading.Lock()
        self._loading = threading.Lock()
        self._cached: OrderedDict[tuple[str, str], Scope] = OrderedDict()

    def get(self, run: str, epoch: str) -> Scope:
        """`epoch` names the attempt at the first step whose decisions stand."""
        if scope := self._find(run, epoch):
            return scope
        with self._loading:  # Or every thread would parse the same large stack.
            if not (scope := self._find(run, epoch)):
                scope = self.new(run, self._runs.context(run))
                self.keep(scope, epoch)
        return scope

    def new(self, run: str, context: Context) -> Scope:
        return Scope(run, context, self._runs, self._plugins)

    def keep(self, scope: Scope, epoch: str) -> None:
        with self._lock:
            self._cached[scope.run, epoch] = scope
            while len(self._cached) > _CACHED_RUNS:
                self._cached.popitem(last=False)

    def drop(self, run: str, epoch: str) -> None:
        with self._lock:
            self._cached.pop((run, epoch), None)

    def _find(self, run: str, epoch: str) -> Scope | None:
        with self._lock:
            if scope := self._cached.get((run, epoch)):
                self._cached.move_to_end((run, epoch))
        return scope


def keys_field(resource: str) -> str:
    return str(JobId("keys", "", resource))
