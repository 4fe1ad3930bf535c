"""One stored object as people read it, for `state show`."""

from collections.abc import Callable, Iterator

from shadowplan.addresses import Address
from shadowplan.formats.value_text import Line, member_lines
from shadowplan.language.problems import printable
from shadowplan.lifecycle.jobs import StoredObject
from shadowplan.lifecycle.objects import read_object
from shadowplan.values.schema import Schema
from shadowplan.values.wire_value import Typed


def object_lines(
    address: Address, stored: StoredObject, schema: Schema | None, hidden: Callable[[str], str]
) -> Iterator[Line]:
    """Yield the object as a block. Only its schema can say what is sensitive in it."""
    yield "heading", printable(f"# {address}:{' (tainted)' if stored.tainted else ''}")
    kind = "data" if address.mode == "data" else "resource"
    yield "plain", printable(f'{kind} "{address.type}" "{address.name}" {{')
    if schema is None or stored.schema_version != schema.version:
        yield "plain", "    # No run here has read it yet, so it is not known what is sensitive."
        yield "plain", "    # Run `shadowplan refresh`, or see it in clear with `state pull`."
    else:
        value = read_object(stored, schema)
        for style, line in member_lines(Typed(value.type, None), value, hidden=hidden):
            # These are the lines of a create, less its signs and the room for them.
            unsigned = line.replace("+", " ", 1) if style == "create" else line
            yield "plain", unsigned.removeprefix("    ")
    yield "plain", "}"
