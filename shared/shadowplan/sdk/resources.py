"""The classes that a provider's author fills in. Each call gets a new object of the class."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from shadowplan.errors import InputError
from shadowplan.lifecycle.extensions.resource_diff import ResourceDiff
from shadowplan.sdk.declarations import Members
from shadowplan.sdk.resource_data import ResourceData


class DataSource:
    """`client` is what the provider's `configure` returned."""

    schema: ClassVar[Members] = {}

    def __init__(self, client: Any) -> None:
        self.client = client

    def read(self, data: ResourceData) -> None:
        raise NotImplementedError


class Resource:
    """`client` is what the provider's `configure` returned. A method fails by raising.

    `upgraders[n]` turns the attributes of schema version n into those of n + 1.
    """

    schema: ClassVar[Members] = {}
    version: ClassVar[int] = 0
    upgraders: ClassVar[Mapping[int, Callable[[dict[str, Any]], dict[str, Any]]]] = {}

    def __init__(self, client: Any) -> None:
        self.client = client

    def create(self, data: ResourceData) -> None:
        """Set `data.id` as soon as the object exists: a later failure then saves it, tainted."""
        raise NotImplementedError

    def read(self, data: ResourceData) -> None:
        """Set what may have drifted. If the object is gone, set `data.id = ""`."""
        raise NotImplementedError

    def update(self, data: ResourceData) -> None:
        """After a failure the state keeps its old values, apart from those that were `set`."""
        raise NotImplementedError

    def delete(self, data: ResourceData) -> None:
        raise NotImplementedError

    def import_state(self, data: ResourceData) -> None:
        """Given `data.id`, set whatever else `read` needs. `read` is called next."""
        raise InputError(f"{data.resource_type} does not support import.")

    def customize_diff(self, diff: ResourceDiff) -> None:
        """Runs after the ordinary diff, even an empty one, but never for a destroy."""
