"""The classes that a provider's author fills in. Each call gets a new object of the class."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from shadowplan.errors import InputError
from shadowplan.lifecycle.extensions.resource_diff import ResourceDiff
from shadowplan.sdk.declarations import Members
from shadowplan.sdk.resource_data import ResourceData


class DataSource:
    """The base class of a data source. Declare its `schema`, and define `read`.

    `client` is what the provider's `configure` returned. A method fails by raising.
    """

    schema: ClassVar[Members] = {}

    def __init__(self, client: Any) -> None:
        self.client = client

    def read(self, data: ResourceData) -> None:
        """Look the data up, and `set` the computed attributes."""
        raise NotImplementedError


class Resource:
    """The base class of a resource type. Declare its `schema`, and define its methods.

    `create`, `read` and `delete` are required. So is `update`, unless every member that can be
    configured has `force_new`. `client` is what the provider's `configure` returned. A method fails
    by raising.

    `version` is the schema's version, and `upgraders[n]` turns the attributes of version n into
    those of version n + 1.
    """

    schema: ClassVar[Members] = {}
    version: ClassVar[int] = 0
    upgraders: ClassVar[Mapping[int, Callable[[dict[str, Any]], dict[str, Any]]]] = {}

    def __init__(self, client: Any) -> None:
        self.client = client

    def create(self, data: ResourceData) -> None:
        """Create the object.

        Set `data.id` as soon as the object exists. A later failure then saves it as tainted.
        """
        raise NotImplementedError

    def read(self, data: ResourceData) -> None:
        """Read the object, and `set` what may have drifted. If it is gone, set `data.id = ""`."""
        raise NotImplementedError

    def update(self, data: ResourceData) -> None:
        """Change the object to match the plan.

        After a failure the state keeps its old values, apart from those that were `set`.
        """
        raise NotImplementedError

    def delete(self, data: ResourceData) -> None:
        """Delete the object. After a failure it stays in the state."""
        raise NotImplementedError

    def import_state(self, data: ResourceData) -> None:
        """Prepare an import: from `data.id`, set whatever else `read` needs. `read` comes next."""
        raise InputError(f"{data.resource_type} does not support import.")

    def customize_diff(self, diff: ResourceDiff) -> None:
        """Edit the plan, or raise to refuse it.

        It is called after the ordinary diff, even an empty one, but never for a destroy.
        """
