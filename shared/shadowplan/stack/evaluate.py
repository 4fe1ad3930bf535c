"""Evaluating a stack against what is known of its resources.

An Evaluator asks for each resource once and remembers the answer, so ask it about a block only
when all that the block depends on is settled. The members of a body that do not use count, each
or self are decoded once for all its instances. Threads may share an Evaluator.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from threading import Lock

from shadowplan.addresses import Address, Key, ProviderRef
from shadowplan.errors import InputError
from shadowplan.lifecycle.jobs import Marked, Provisioning
from shadowplan.stack import limits
from shadowplan.stack.convert import convert, to_typed
from shadowplan.stack.decode import Decoder
from shadowplan.stack.expressions import Compiled, Resolve, Use, evaluate
from shadowplan.stack.loose import (
    ANYTHING,
    Loose,
    describe,
    is_unknown,
    reveal,
    scalar_text,
    unfold,
)
from shadowplan.stack.model import Output, Resource, Stack, When
from shadowplan.stack.problems import Document, Fault, Problems, Where
from shadowplan.stack.scope import Scope
from shadowplan.stack.syntax import Index, Members, Reference
from shadowplan.values.codec import Codec
from shadowplan.values.paths import path_order
from shadowplan.values.schema import Block
from shadowplan.values.types import DYNAMIC, NUMBER, STRING, Path, Step
from shadowplan.values.value import UNKNOWN, Dynamic, Typed, Unknown, Value, is_known

Lookup = Callable[[str], Mapping[Key, Typed] | None]
# The instances of a block: a range for count, and each.value by key for for_each.
Expansion = range | Mapping[Key, Loose]

TOO_MANY = f"The stack has more than {limits.INSTANCES:,} instances, the limit. Split it."

_SINGLE: Expansion = {None: None}
_DYNAMIC = Codec(DYNAMIC)


@dataclass(slots=True)
class _Shared:
    """The part of a body that is the same for all instances."""

    block: Block
    value: dict[str, Value]
    marks: list[Path]
    varying: list[str]
    encoded: Marked | None = None


class Evaluator:
    def __init__(self, stack: Stack, lookup: Lookup, *, scope: Scope | None = None) -> None:
        self.stack = stack
        self.scope = scope or Scope(stack, stack.variables, self._resource_value)
        self._lookup = lookup
        self._expansions: dict[Resource, Expansion] = {}
        self._shared: dict[Resource, _Shared] = {}
        self._instances: int | None = None
        self._counting = Lock()

    def keys(self, resource: Resource) -> list[Key]:
        return list(self._expansion(resource))

    def config(self, resource: Resource, key: Key, block: Block) -> Marked:
        shared = self._shared.get(resource)
        if shared and shared.encoded and shared.block is block:
            return shared.encoded
        problems = Problems()
        value, marks = self.decode(resource, key, block, problems)
        problems.raise_any()
        sensitive = tuple(sorted(set(marks), key=path_order))
        encoded = Marked(value=block.codec.encode(value), sensitive=sensitive)
        shared = self._shared.get(resource)
        if shared and shared.block is block and not shared.varying:
            shared.encoded = encoded
        return encoded

    def provider_config(self, ref: ProviderRef, block: Block) -> Typed:
        problems = Problems()
        config = self.decode_provider(ref, block, problems)
        problems.raise_any()
        return config

    def provisioners(
        self, resource: Resource, key: Key, when: When, own: Typed | None
    ) -> tuple[Provisioning, ...]:
        if not resource.provisioners:
            return ()
        problems = Problems()
        found = self.decode_provisioners(resource, key, when, own, problems)
        problems.raise_any()
        return found

    def triggers(self, resource: Resource, key: Key) -> list[tuple[Address, bool, Path]]:
        """For each of replace_triggered_by: an address, whether all of its block is meant, and
        the path of the attribute, which is empty when any change counts."""
        return [self._trigger(use, key) for use in resource.triggered_by]

    def outputs(self, names: Iterable[str] | None = None) -> dict[str, Output]:
        """Outputs whose value is null are included. Terraform leaves them out of state."""
        problems = Problems()
        found = self.decode_outputs(self.stack.outputs if names is None else names, problems)
        problems.raise_any()
        return found

    # The methods below add to `problems` rather than raise, so that a check can gather them all.

    def expand(self, resource: Resource, problems: Problems) -> Expansion | None:
        """None if the instances are not known yet, or after a problem."""
        if resource.repeat is None:
            return _SINGLE
        if resource not in self._expansions:
            try:
                value = evaluate(resource.repeat.expression, self.scope.resolve)
                found = _count(value) if resource.repetition == "count" else _for_each(value)
                if found is None:
                    return None
                self._admit(resource, found)
            except Fault as fault:
                problems.fault(resource.repeat.where, fault)
                return None
        return self._expansions[resource]

    def decode(
        self, resource: Resource, key: Key | Unknown, block: Block, problems: Problems
    ) -> tuple[Value, list[Path]]:
        body = resource.body
        shared = self._shared.get(resource)
        if shared is None or shared.block is not block:
            found = Problems()
            shared = self._decode_shared(body, block, found)
            problems.extend(found)
            if resource.repeat and not found:
                self._shared[resource] = shared
        if not shared.varying:
            return shared.value, shared.marks
        decoder = Decoder(self._resolver(resource, key), problems)
        own = decoder.members(shared.varying, body.expression, block, _place(resource, key))
        return shared.value | own, shared.marks + decoder.marks

    def decode_provider(self, ref: ProviderRef, block: Block, problems: Problems) -> Typed:
        declared = self.stack.providers.get(ref.identity)
        where = declared.body.where if declared else Where(Document(""), label=f"provider {ref}")
        if not self.stack.has_provider(ref):
            problems.add(where, "The stack has no provider block with this alias. Add one.")
        decoder = Decoder(self.scope.resolve, problems)
        value = decoder.body(declared.body.expression if declared else {}, block, where)
        return Typed(block.type, value, frozenset(decoder.marks))

    def decode_provisioners(
        self,
        resource: Resource,
        key: Key | Unknown,
        when: When,
        own: Typed | None,
        problems: Problems,
    ) -> tuple[Provisioning, ...]:
        resolve = self._resolver(resource, key, own or ANYTHING)
        found = []
        for one in (one for one in resource.provisioners if one.when == when):
            try:
                config = to_typed(evaluate(Members(one.body.expression), resolve), guessing=False)
            except Fault as fault:
                problems.fault(one.body.where, fault)
                continue
            found.append(
                Provisioning(
                    name=one.name,
                    config=_DYNAMIC.encode(Dynamic(config.type, config.value)),
                    sensitive=bool(config.sensitive),
                    continue_on_failure=one.continue_on_failure,
                )
            )
        return tuple(found)

    def decode_outputs(self, names: Iterable[str], problems: Problems) -> dict[str, Output]:
        found = {}
        for name in names:
            block = self.stack.outputs[name]
            try:
                value = to_typed(evaluate(block.value.expression, self.scope.resolve))
                if value.sensitive and not block.sensitive:
                    raise Fault(
                        "This holds a sensitive value. Add `sensitive: true` to the output."
                    )
                found[name] = Output(value, block.sensitive)
            except Fault as fault:
                problems.fault(block.value.where, fault)
        return found

    def _expansion(self, resource: Resource) -> Expansion:
        problems = Problems()
        found = self.expand(resource, problems)
        if found is not None:
            return found
        if not problems:
            problems.add(
                resource.body.where.at(resource.repetition),
                "This depends on values that are known only after apply, so the instances cannot "
                "be planned. Apply what it depends on first, with --target.",
            )
        raise problems.error()

    def _admit(self, resource: Resource, expansion: Expansion) -> None:
        with self._counting:
            if self._instances is None:
                self._instances = sum(not one.repeat for one in self.stack.resources.values())
            if resource not in self._expansions:
                if self._instances + len(expansion) > limits.INSTANCES:
                    raise Fault(TOO_MANY)
                self._instances += len(expansion)
                self._expansions[resource] = expansion

    def _decode_shared(self, body: Compiled, block: Block, problems: Problems) -> _Shared:
        declared, varying = block.type.attributes, body.varying
        decoder = Decoder(self.scope.resolve, problems)
        decoder.check_names(body.expression, block, body.where)
        constant = [name for name in declared if name not in varying] if varying else declared
        value = decoder.members(constant, body.expression, block, body.where)
        return _Shared(block, value, decoder.marks, [name for name in declared if name in varying])

    def _resolver(
        self, resource: Resource, key: Key | Unknown, own: Typed | None = None
    ) -> Resolve:
        def resolve(reference: Reference) -> Loose:
            root = reference.root
            if root == "count" or root == "each":
                if reference.name == "value":
                    return self._each_value(resource, key)
                if key is None:
                    raise Fault(f"This instance has no key, so it has no {root}.{reference.name}.")
                return Typed(NUMBER if root == "count" else STRING, key) if key is UNKNOWN else key
            if own and root == "resource" and reference.name == str(resource.address.config):
                return ANYTHING if resource.repeat and own is ANYTHING else _only(resource, own)
            return own if root == "self" else self.scope.resolve(reference)

        return resolve

    def _each_value(self, resource: Resource, key: Key | Unknown) -> Loose:
        if isinstance(key, Unknown):
            return ANYTHING
        values = self._expansions.get(resource) or self._expansion(resource)
        if isinstance(values, range) or key not in values:
            raise Fault("for_each no longer has this instance's key. Plan again.")
        return values[key]

    def _resource_value(self, address: str) -> Loose:
        instances = self._lookup(address)
        repetition = self.stack.resources[address].repetition
        if instances is None:
            return ANYTHING
        if repetition == "single":
            return instances.get(None, ANYTHING)
        if repetition == "for_each":
            return {
                key: instances[key] for key in sorted(k for k in instances if isinstance(k, str))
            }
        length = max((key + 1 for key in instances if isinstance(key, int)), default=0)
        return [instances.get(index, ANYTHING) for index in range(length)]

    def _trigger(self, use: Use, key: Key) -> tuple[Address, bool, Path]:
        target = self.stack.resources[use.reference.name]
        steps: list[Step] = []
        for step in use.reference.steps:
            written: Loose = step.key if isinstance(step, Index) else step
            steps.append(key if isinstance(written, Reference) and key is not None else written)
        if target.repetition == "single":
            return target.address, not steps, tuple(steps)
        if not steps:
            return target.address, True, ()
        try:
            wanted = NUMBER if target.repetition == "count" else STRING
            return (
                target.address.with_key(convert(steps[0], wanted, (), [])),
                False,
                tuple(steps[1:]),
            )
        except Fault as fault:
            raise InputError(f"{use.where}: {fault.reason}") from None


def _only(resource: Resource, own: Typed) -> Typed:
    if resource.repeat:
        raise Fault("A provisioner reaches its own instance through self.")
    return own


def _place(resource: Resource, key: Key | Unknown) -> Where:
    where = resource.body.where
    return where.named(str(resource.address.with_key(key))) if isinstance(key, str) else where


def _count(value: Loose) -> range | None:
    count = convert(value, NUMBER, (), [])
    if isinstance(count, Unknown):
        return None
    if not isinstance(count, int) or count < 0:
        raise Fault("A whole number, 0 or more, is required.")
    if count > limits.INSTANCES:
        raise Fault(TOO_MANY)
    return range(count)


def _for_each(value: Loose) -> dict[Key, Loose] | None:
    value, marked = reveal(value)
    if marked:
        raise Fault("A sensitive value cannot be used here: its keys would show in addresses.")
    is_set = isinstance(value, Typed) and value.type.kind == "set"
    if is_unknown(value) or (is_set and not is_known(value.value)):
        return None
    members = unfold(value)
    if is_set and members is not None and all(isinstance(one, str) for one in value.value):
        return {scalar_text(one): one for one in value.value}
    if not isinstance(members, dict):
        found = "a set of other values" if is_set and members else describe(members)
        raise Fault(
            f"A mapping or a set of strings is required, not {found}. Write it like "
            "{a: 1, b: 2}, or use a variable of type set(string)."
        )
    return {key: members[key] for key in sorted(members)}
