"""The one mask, which turns stored values into text for people.

It hides two things. A path that is sensitive anywhere in a job is hidden in every value of that
job. And each secret of the job or of its stack is hidden in all other text, wherever a provider has
copied it. If masking fails, nothing of the value is shown.
"""

from collections.abc import Collection, Iterable, Iterator
from decimal import Decimal

from shadowplan.formats.value_text import show_value
from shadowplan.lifecycle.jobs import StoredObject
from shadowplan.lifecycle.objects import from_state_path, typed
from shadowplan.lifecycle.secret_maps import fingerprints, paths_of_copies
from shadowplan.lifecycle.sensitivity import HIDDEN, public_path, secret_values, secrets_in
from shadowplan.records.events import InstanceState, JobEvent
from shadowplan.secrets.digests import write_only_paths
from shadowplan.secrets.known import Secrets
from shadowplan.secrets.stored import job_values
from shadowplan.values.paths import MISSING, lookup
from shadowplan.values.schema import BlockSchema, Schema
from shadowplan.values.types import DYNAMIC, Path, TypeMismatch
from shadowplan.values.wire_value import Typed, ValueSet, WireUnknown, WireValue, bare, children

_MAX_TEXT = 1000


class Mask:
    """Masks the values of one object. `values` are all that its job has seen, with their marks.

    `secrets` are more secrets of that job, and `of_stack` those of the whole stack.
    """

    def __init__(
        self,
        block: BlockSchema,
        values: Iterable[Typed] = (),
        secrets: Collection[str] = (),
        of_stack: Secrets | None = None,
    ) -> None:
        self._block = block
        self._secrets = secrets
        self._of_stack = Secrets() if of_stack is None else of_stack
        self._listed: set[str] = set()
        self._unlisted = [(block, value) for value in values]  # Their secrets are not listed yet.
        self._marks = {mark for _, value in self._unlisted for mark in value.sensitive}
        self._unsearched = list(self._unlisted)  # Copies of sensitive maps are not marked yet.
        self._maps: set[str] = set()  # The fingerprints of its own sensitive maps.

    @property
    def hides_all(self) -> bool:
        return () in self._marks

    @property
    def holds_secret(self) -> bool:
        """Whether any of the values has a secret in it."""
        return self.hides_all or any(self._own_secrets())

    def note(
        self, value: WireValue, sensitive: Iterable[Path] = (), block: BlockSchema | None = None
    ) -> None:
        """Learn one more value. `block` is its own schema, where that is another version's."""
        block = block or self._block
        marked = typed(block, value, {*self._marks, *sensitive})
        self._unlisted.append((block, marked))
        self._unsearched.append((block, marked))
        self._marks |= marked.sensitive

    def note_job(self, event: JobEvent, schema: Schema) -> None:
        """Learn a job's values. If one cannot be read, nothing says what in it is sensitive."""
        try:
            for value, paths in job_values(event, schema):
                self.note(value, paths)
        except Exception:
            self._marks.add(())

    def note_state(self, state: InstanceState, schema: Schema | None) -> None:
        """Learn an instance's state. `schema` is the one that it was written with, if known."""
        if state.applied and state.applied.config:
            self._marks.update(state.applied.config.sensitive)
        for stored in state.objects.values():
            self._marks.update(map(from_state_path, stored.sensitive))
            if schema and (value := stored_value(stored, schema)) is not None:
                self.note(value, block=schema.block)

    def path(self, path: Path) -> Path:
        """Return the part of a path that may be shown. The keys of a sensitive map are secret."""
        self._mark_copies()
        return public_path(path, [Typed(DYNAMIC, None, frozenset(self._marks))])

    def hidden(self, text: str) -> str:
        """Return the text with each secret in it replaced."""
        return self._of_stack.hidden(text, self._own_secrets())

    def text(self, text: str) -> str:
        """Return the text with each secret in it replaced, and cut to a length that can be read."""
        return _cut(self.hidden(text))

    def show(self, value: WireValue, path: Path) -> str:
        """Write the part of a whole value that is at a path, which has been through `path`."""
        try:
            part = lookup(value, path)
            if part is MISSING:
                return "(absent)"
            self._mark_copies(value)
            beneath = (mark[len(path) :] for mark in self._marks if mark[: len(path)] == path)
            marks = frozenset(tuple(map(self._scrubbed, mark)) for mark in beneath)
            return _cut(show_value(Typed(DYNAMIC, self._scrubbed(part), marks)))
        except Exception:
            return HIDDEN

    def leaves(self, value: WireValue) -> dict[Path, WireValue]:
        """Return each part of a whole value that has no parts itself, by its path.

        A sensitive part is the text `HIDDEN`, and the other strings have no secrets left in them.
        """
        try:
            self._mark_copies(value)
            marks = self._marks | self._block.sensitive_paths(value)
            return dict(self._leaves(value, (), marks.union(write_only_paths(self._block, value))))
        except Exception:
            return {(): HIDDEN}

    def _leaves(
        self, value: WireValue, path: Path, marks: set[Path]
    ) -> Iterator[tuple[Path, WireValue]]:
        value = bare(value)
        if value is None or isinstance(value, WireUnknown):
            yield path, value
        elif path in marks:
            yield path, HIDDEN
        elif isinstance(value, ValueSet) and any(mark[: len(path)] == path for mark in marks):
            # A set's elements move as their content changes, so an index into one names nothing.
            yield path, HIDDEN
        elif isinstance(value, dict | list | tuple) and value:
            for step, child in children(value):
                yield from self._leaves(child, (*path, step), marks)
        else:
            yield path, self.hidden(value) if isinstance(value, str) else self._unless_secret(value)

    def _mark_copies(self, *values: WireValue) -> None:
        """Mark each copy of a sensitive map, in these values and in those that were noted."""
        noted, self._unsearched = self._unsearched, []
        for block, marked in noted:
            self._maps.update(fingerprints(secret_values(block, marked)))
        for value in (*values, *(marked.value for _, marked in noted)):
            self._marks.update(paths_of_copies(value, self._hidden_if_known))

    def _hidden_if_known(self, text: str) -> str:
        is_known = text in self._maps or text in self._secrets or text in self._of_stack.texts
        return HIDDEN if is_known else text

    def _own_secrets(self) -> Iterator[str]:
        while self._unlisted:
            self._listed.update(secrets_in(*self._unlisted[-1]))
            self._unlisted.pop()
        yield from self._listed
        yield from self._secrets

    def _scrubbed(self, value: WireValue) -> WireValue:
        """Hide the secrets in a value before it is quoted, which could change their spelling."""
        value = bare(value)
        if isinstance(value, dict):
            return {self.text(key): self._scrubbed(member) for key, member in value.items()}
        if isinstance(value, list | ValueSet):
            return type(value)(map(self._scrubbed, value))
        return self.text(value) if isinstance(value, str) else self._unless_secret(value)

    def _unless_secret(self, value: WireValue) -> WireValue:
        """Return the text `HIDDEN` for a number that is a copy of a secret, or else the value."""
        is_number = isinstance(value, int | Decimal) and not isinstance(value, bool)
        return HIDDEN if is_number and self.hidden(str(value)) != str(value) else value


def stored_value(stored: StoredObject, schema: Schema) -> WireValue:
    """Return an object's value, or None if the schema is not the object's own."""
    if stored.flatmap or stored.schema_version != schema.version:
        return None
    try:
        return schema.codec.from_json(stored.attributes)
    except TypeMismatch:
        return None


def _cut(text: str) -> str:
    return text if len(text) <= _MAX_TEXT else f"{text[: _MAX_TEXT - 1]}…"
