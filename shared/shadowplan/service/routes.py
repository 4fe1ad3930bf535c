"""How operations map to HTTP. The server and the client both take it from here.

A field that the route names is in the path, and `idempotency_key` is a header. The other fields
are the query of a GET or a DELETE, and the JSON body of any other method.
"""

import pkgutil
import re
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple, get_type_hints

import msgspec

from shadowplan import service
from shadowplan.service.operation import Operation

API_PREFIX = "/api/v1/"
HEADER_OF_FIELD = {"idempotency_key": "Idempotency-Key"}


class Route(NamedTuple):
    operation: type[Operation[Any]]
    method: str
    path: str  # Under the prefix, with the names of fields in braces.
    in_path: tuple[str, ...]
    in_headers: tuple[str, ...]
    others: tuple[str, ...]
    answer: Any  # Its type.

    @property
    def has_body(self) -> bool:
        return self.method not in ("GET", "DELETE")


class HttpProblem(msgspec.Struct, kw_only=True):
    """An error, as RFC 9457 has it. `kind` is the name of its class in the Python API."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    kind: str


@cache
def route_of(operation: type[Operation[Any]]) -> Route:
    """Return the route of an operation that has one."""
    method, path = operation.route.split(" ")
    fields = operation.__struct_fields__
    in_path = tuple(re.findall(r"{(\w+)}", path))
    in_headers = tuple(name for name in fields if name in HEADER_OF_FIELD)
    others = tuple(name for name in fields if name not in (*in_path, *in_headers))
    answer = get_type_hints(operation.perform)["return"]
    return Route(operation, method, path, in_path, in_headers, others, answer)


def all_routes() -> list[Route]:
    """Return the route of every operation in the service that has one."""
    for module in pkgutil.walk_packages(service.__path__, f"{service.__name__}."):
        import_module(module.name)
    routes = [route_of(operation) for operation in Operation.__subclasses__() if operation.route]
    return sorted(routes, key=lambda route: (route.path, route.method))
