"""What a Python provider's create, read, update and delete work on."""

from typing import Any

from shadowplan.lifecycle.extensions.key_reader import DiffError, KeyReader
from shadowplan.values.from_plain import from_plain
from shadowplan.values.schema import BlockSchema
from shadowplan.values.types import TypeMismatch
from shadowplan.values.wire_value import WireValue


class ResourceData(KeyReader):
    """One object's attributes, as `create`, `read`, `update` and `delete` see them.

    Reading a key gives what was last `set`, and otherwise the planned or stored value. The methods
    that read are those of `KeyReader`.
    """

    def __init__(
        self, block: BlockSchema, *, prior: WireValue, planned: WireValue, resource_type: str
    ) -> None:
        super().__init__(block, prior=prior, planned=planned, resource_type=resource_type)
        self.written: dict[str, WireValue] = {}

    @property
    def id(self) -> str:
        """The object's id, or "" if it has none. Setting it to "" says that the object is gone."""
        return str(self._planned["id"] or "")

    @id.setter
    def id(self, value: str) -> None:
        self.set("id", value or None)

    def set(self, key: str, value: Any) -> None:
        """Replace a top-level attribute or block entirely."""
        name, *rest = self._key("set", key).path
        if rest or name != key:
            raise DiffError("set", key, "only a top-level attribute or block can be set.")
        try:
            self.written[key] = from_plain(self._block.type.attributes[key], value)
        except TypeMismatch as error:
            raise DiffError("set", key, f"the value has the wrong type: {error}.") from None
        self._planned = {**self._planned, key: self.written[key]}
