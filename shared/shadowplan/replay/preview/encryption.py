"""Whether OpenTofu could still read a recorded stack's state under a proposed `encryption` block.

The state is taken to be written with the current method. So the proposed method, or one of its
fallbacks, must have the same key. A key provider finds its salt or data key in the state under its
own address, or its `encrypted_metadata_alias`, so that name is a part of the key.

No key provider is run. Where only one could tell, the stack is not covered.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from shadowplan.config.remote_outputs import is_remote_state
from shadowplan.language.forms import as_traversal
from shadowplan.language.problems import Problem, Problems, Span
from shadowplan.language.references import references
from shadowplan.language.syntax import AttributeNode, BlockNode, Body, BodySchema, overridden
from shadowplan.planning.links import is_read_address
from shadowplan.replay.preview.impacts import Gap
from shadowplan.replay.preview.side import PreviewedStack
from shadowplan.replay.preview.versions import PreviewedVersion
from shadowplan.values.wire_value import is_known

ENCRYPTION_IN_DOUBT = (
    "its encryption changes, and it is not known whether a state can still be read"
)

_CANNOT_DECRYPT = (
    "The state was written with a method or key that this no longer has, so the tool could not "
    "read it. Keep the present method as a `fallback` until the state has been written again."
)
_READING = "remote_state_data_sources"
_ENCRYPTION = BodySchema(
    blocks={
        **dict.fromkeys(("key_provider", "method"), ("type", "name")),
        **dict.fromkeys(("state", "plan", _READING), ()),
    }
)
_TARGET = BodySchema(("method",), {"fallback": ()})
_ALIAS = "encrypted_metadata_alias"
# The state notes these settings of pbkdf2 beside its salt, so they may change.
_NOTED_IN_STATE = ("iterations", "key_length", "salt_length", "hash_function")

_Address = tuple[str, ...]  # A block's type and labels.


@dataclass(slots=True)
class EncryptionChange:
    problems: list[Problem] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    gap: Gap | None = None


class _Cipher(NamedTuple):
    """A method with its key provider. Its type is empty if the files do not say what it is."""

    type: str = ""
    key_name: object = None
    key_type: str = ""
    settings: object = None


_UNENCRYPTED = _Cipher("unencrypted")


def compare_encryption(stack: PreviewedStack) -> EncryptionChange:
    change = EncryptionChange()
    blocks = stack.candidate.config.encryption_blocks
    old, new = _Encryption(stack.control), _Encryption(stack.candidate)
    if old.values == new.values:
        return change
    if stack.control.sources.encryption_variable:
        change.gap = Gap(ENCRYPTION_IN_DOUBT, "TF_ENCRYPTION adds to the block. Review it by hand.")
        return change
    change.problems += new.mistakes()
    if change.problems:
        return change
    before, after = old.ciphers("state"), new.ciphers("state")
    written = before[0]
    if not any(_may_open(cipher, written) for cipher in after):
        span = blocks[0].span if blocks else stack.control.config.encryption_blocks[0].span
        change.problems.append(Problem(_CANNOT_DECRYPT, span, quoted=False))
    elif not written.type or written not in after:
        change.gap = Gap(ENCRYPTION_IN_DOUBT, "Keep the present method as a `fallback`.")
    elif after[0] != written and _has_readers(stack):
        change.gap = Gap(ENCRYPTION_IN_DOUBT, "Check that the stacks which read it have the key.")
    elif old.for_reading() != new.for_reading() and _reads_states(stack.candidate):
        change.gap = Gap(ENCRYPTION_IN_DOUBT, f"Review its {_READING} by hand.")
    elif not all(cipher in after for cipher in before):
        change.warnings.append(
            f"{stack.name} would lose a fallback of its encryption. The tool can read the state "
            "only if an apply has written it with the present method."
        )
    return change


def _may_open(cipher: _Cipher, written: _Cipher) -> bool:
    """Return False only if a cipher is sure not to open what another has written."""
    if not (cipher.type and written.type) or cipher == written:
        return True
    if (cipher.type, cipher.key_name) != (written.type, written.key_name):
        return False
    # Two names, such as an alias and an ARN, can stand for one key of a key service.
    return cipher.key_type != "pbkdf2" or _has_unknowns(cipher) or _has_unknowns(written)


def _has_unknowns(cipher: _Cipher) -> bool:
    return isinstance(cipher.settings, list) and any(
        isinstance(value, _Unevaluated) for _, value in cipher.settings
    )


def _has_readers(stack: PreviewedStack) -> bool:
    graph = stack.context.records.graph()
    readers = graph.readers_of(stack.name) if graph else {}
    return any(
        is_read_address(read.address) and read.place for reads in readers.values() for read in reads
    )


def _reads_states(version: PreviewedVersion) -> bool:
    return any(map(is_remote_state, version.config.resources))


class _Unevaluated(NamedTuple):
    """An expression that has no value before a plan, such as a reference to a key provider."""

    text: str


class _Encryption:
    """The `encryption` blocks of one version of a stack, with its overrides laid over them."""

    def __init__(self, version: PreviewedVersion) -> None:
        self._version = version
        self._blocks: dict[_Address, BlockNode] = {}
        self._problems = Problems()
        for outer in version.config.encryption_blocks:
            for block in outer.body.content(_ENCRYPTION, self._problems).blocks:
                address = (block.type, *block.labels)
                if base := self._blocks.get(address):
                    block = replace(base, body=overridden(base.body, block.body))
                self._blocks[address] = block
        self.values = {name: self._values_in(block.body) for name, block in self._blocks.items()}

    def ciphers(self, target: str) -> list[_Cipher]:
        """Return the method of `state` or `plan`, and then its fallbacks."""
        found = [self._cipher(method) for _, method in self._methods(target)]
        return found or [_UNENCRYPTED]

    def for_reading(self) -> list[object]:
        """Return all that decides how the states of other stacks are decrypted."""
        block = self._blocks.get((_READING,))
        if block is None:
            return []
        used = [
            (reference.root, *map(str, reference.path[:2])) for reference in references(block.body)
        ]
        return [self.values[(_READING,)], *map(self._cipher_at, used)]

    def mistakes(self) -> Iterator[Problem]:
        for problem in self._problems.errors:
            yield replace(problem, quoted=False)
        for block in self._blocks.values():
            for reference in references(block.body):
                address = (reference.root, *map(str, reference.path[:2]))
                is_named = reference.root in ("method", "key_provider") and len(address) == 3
                if is_named and address not in self._blocks:
                    message = f"There is no {'.'.join(address)}. Declare it, or name another."
                    yield Problem(message, reference.span, quoted=False)
        for target in ("state", "plan"):
            for span, method in self._methods(target):
                if method is None:
                    yield Problem("This block needs a `method`. Add one.", span, quoted=False)
            is_enforced = self.values.get((target,), {}).get("enforced") is True
            if is_enforced and _UNENCRYPTED in self.ciphers(target):
                message = "`enforced` forbids the unencrypted method. Remove one of the two."
                yield Problem(message, self._blocks[(target,)].span, quoted=False)

    def _methods(self, target: str) -> Iterator[tuple[Span, AttributeNode | None]]:
        block = self._blocks.get((target,))
        while block:
            content = block.body.take(_TARGET, Problems())[0]
            yield block.span, content.attributes.get("method")
            block = next(iter(content.blocks), None)

    def _cipher(self, method: AttributeNode | None) -> _Cipher:
        return self._cipher_at(_named_by(method))

    def _cipher_at(self, method: _Address) -> _Cipher:
        if method not in self._blocks or method[0] != "method":
            return _Cipher()
        if method[1] == _UNENCRYPTED.type:
            return _UNENCRYPTED
        content = self._blocks[method].body.take(BodySchema(("keys",)), Problems())[0]
        provider = _named_by(content.attributes.get("keys"))
        if provider not in self._blocks or provider[0] != "key_provider":
            return _Cipher()
        settings = self.values[method] | self.values[provider]
        key_name = settings.get(_ALIAS) or ".".join(provider)
        left_out = ("keys", _ALIAS, *(_NOTED_IN_STATE if provider[1] == "pbkdf2" else ()))
        deciding = [(name, settings[name]) for name in sorted(settings) if name not in left_out]
        # A provider that is chained to another gets its passphrase from that one.
        content = self._blocks[provider].body.take(BodySchema(("chain",)), Problems())[0]
        if chained := self.values.get(_named_by(content.attributes.get("chain"))):
            deciding.append(("chained", chained))
        return _Cipher(method[1], key_name, provider[1], deciding)

    def _values_in(self, body: Body) -> dict[str, object]:
        """Return a block's values. For one that is not known, its text stands in."""
        values: dict[str, object] = {}
        for entry in body.entries():
            if isinstance(entry, BlockNode):
                values[".".join([entry.type, *entry.labels])] = self._values_in(entry.body)
                continue
            value = self._version.early_value(entry.expr)
            if not is_known(value):
                value = _Unevaluated("".join(entry.expr.span.text.split()))
            values[entry.name] = value
        return values


def _named_by(attribute: AttributeNode | None) -> _Address:
    reference = as_traversal(attribute.expr) if attribute else None
    return (reference.root, *map(str, reference.path)) if reference else ()
