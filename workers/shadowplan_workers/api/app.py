"""The API's routes. Each operation that has a route gets a handler, whose signature is made from
the operation's fields. Litestar reads requests by those signatures, and documents them."""

import asyncio
import codecs
import inspect
from decimal import Decimal
from functools import cache
from importlib.metadata import version
from typing import Annotated, Any, cast
from urllib.parse import unquote

import msgspec
from litestar import Litestar, Request, Response, get
from litestar.handlers import HTTPRouteHandler
from litestar.openapi import OpenAPIConfig, ResponseSpec
from litestar.openapi.spec import Components, Schema, SecurityScheme
from litestar.params import Parameter
from litestar.plugins import OpenAPISchemaPlugin
from litestar.response import ServerSentEvent
from litestar.types import ASGIApp
from litestar.typing import FieldDefinition

from shadowplan.errors import ForbiddenError, InputError
from shadowplan.service.backend import Backend
from shadowplan.service.local import LocalService
from shadowplan.service.operation import Operation
from shadowplan.service.routes import API_PREFIX, HEADER_OF_FIELD, HttpProblem, Route, all_routes
from shadowplan.service.runs import GetRun, GetRunEvents
from shadowplan.values import exact_json
from shadowplan_workers.api.admission import OPENAPI_PATH, Admission, Bearer
from shadowplan_workers.api.problems import MEDIA_TYPE, problem_response
from shadowplan_workers.api.threads import OperationThreads
from shadowplan_workers.api.waiting import Waits, while_connected

_NAME_IN_PATH = {"run_id": "id"}
_PROBLEMS = {
    400: "The request is malformed.",
    401: "The token is missing, unknown, expired or revoked.",
    403: "The token lacks a right.",
    404: "It does not exist, or is outside the token's stacks.",
    409: "Something has changed since the request was prepared.",
    413: "The request is too large.",
    422: "A provider or a policy refused.",
    429: "The token makes too many requests.",
    503: "Redis or a shadow is not available.",
}
_PROBLEM_SPECS = {
    status: ResponseSpec(HttpProblem, False, description, MEDIA_TYPE)
    for status, description in _PROBLEMS.items()
}
_json_decoder = msgspec.json.Decoder(float_hook=Decimal)


class _ExactRequest(Request[Any, Bearer, Any]):
    async def body(self) -> bytes:
        """Return the body, less the byte order mark that some editors put before JSON."""
        body = await super().body()
        if not body:
            raise InputError(
                "This request needs a JSON object as its body. /api/v1/openapi.json describes it."
            )
        return body.removeprefix(codecs.BOM_UTF8)

    async def json(self) -> Any:
        """Parse the body so that a variable's number never passes through a float."""
        try:
            return _json_decoder.decode(await self.body())
        except (msgspec.DecodeError, ValueError, ArithmeticError, RecursionError):
            raise InputError("The request's body is not JSON, or is nested too deeply.") from None


class _AnyJsonSchema(OpenAPISchemaPlugin):
    """Documents an answer's raw JSON, such as a state file, as any JSON value."""

    def is_plugin_supported_field(self, field_definition: FieldDefinition) -> bool:
        return field_definition.annotation is msgspec.Raw

    def to_openapi_schema(self, field_definition: FieldDefinition, schema_creator: Any) -> Schema:
        return Schema()


def api_app(backend: Backend) -> ASGIApp:
    """Return the app that serves everything under /api/."""
    waits = Waits(backend)
    threads = OperationThreads(backend)

    @cache
    def document() -> bytes:
        return msgspec.json.encode(app.openapi_schema.to_schema())

    @get(OPENAPI_PATH, include_in_schema=False, sync_to_thread=True)
    def openapi() -> Response[bytes]:
        return Response(document(), media_type="application/json")

    app = Litestar(
        [
            openapi,
            _stream_handler(backend, waits),
            *(_handler(route, threads, waits) for route in all_routes()),
        ],
        request_class=_ExactRequest,
        request_max_body_size=None,  # `Admission` has a limit for each token.
        exception_handlers={Exception: _answer_error},
        logging_config=None,
        plugins=[_AnyJsonSchema()],
        openapi_config=OpenAPIConfig(
            title="shadowplan",
            version=version("shadowplan"),
            components=Components(
                security_schemes={"token": SecurityScheme("http", scheme="bearer")}
            ),
            security=[{"token": []}],
        ),
    )
    return Admission(app, backend)


def _answer_error(request: Request[Any, Any, Any], error: Exception) -> Response[bytes]:
    response = problem_response(error)
    if response.status_code == 404 and request.scope["path"].rstrip("/").endswith("/tfstate"):
        # `tofu` would take a 404 for an empty state, and go on without the outputs.
        return problem_response(ForbiddenError(str(error)))
    return response


def _handler(route: Route, threads: OperationThreads, waits: Waits) -> HTTPRouteHandler:
    async def handle(request: _ExactRequest, **arguments: Any) -> Response[bytes]:
        operation = _operation(route, request, arguments)
        if isinstance(operation, GetRun) and operation.wait:
            waiting = waits.wait_for_run(operation, request.auth)
            body = exact_json.dumps(await while_connected(waiting, request.receive))
        else:
            body = await threads.answer(operation, request.auth)
        return Response(body, media_type="application/json")

    parameters = _parameters(route)
    cast(Any, handle).__signature__ = inspect.Signature(parameters, return_annotation=route.answer)
    handle.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    handle.__annotations__["return"] = route.answer
    steps = {name: f"{{{_NAME_IN_PATH.get(name, name)}:str}}" for name in route.in_path}
    description = inspect.getdoc(route.operation) or ""
    return HTTPRouteHandler(
        API_PREFIX + route.path.format_map(steps),
        http_method=cast(Any, route.method),
        status_code=route.operation.http_status,
        media_type="application/json",
        operation_id=route.operation.__name__,
        summary=description.partition("\n")[0],
        description=f'{description}\n\nIt needs the right "{route.operation.right}".',
        responses=_PROBLEM_SPECS,
    )(handle)


def _parameters(route: Route) -> list[inspect.Parameter]:
    """Return the handler's parameters. A prefix keeps them apart from Litestar's own names."""
    fields = _fields_of(route)
    wanted: dict[str, tuple[Any, Any]] = {"request": (_ExactRequest, inspect.Parameter.empty)}
    for name in route.in_path:
        wanted[_NAME_IN_PATH.get(name, name)] = str, inspect.Parameter.empty
    for name in route.in_headers:
        wanted[name] = Annotated[str | None, Parameter(header=HEADER_OF_FIELD[name])], None
    if not route.has_body:
        for name in route.others:
            field = fields[name]
            default = inspect.Parameter.empty if field.required else field.default
            wanted[f"query_{name}"] = Annotated[field.type, Parameter(query=name)], default
    elif route.others:
        wanted["data"] = _body_type(route), inspect.Parameter.empty
    return [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=type_)
        for name, (type_, default) in wanted.items()
    ]


def _body_type(route: Route) -> type[msgspec.Struct]:
    """Return a struct with the operation's fields, less those in the path and the headers."""
    fields: list[tuple[str, Any, Any]] = []
    for field in msgspec.structs.fields(route.operation):
        default = field.default
        if field.default_factory is not msgspec.NODEFAULT:
            default = msgspec.field(default_factory=field.default_factory)
        if field.name in route.others:
            fields.append((field.name, field.type, default))
    name = f"{route.operation.__name__}Request"
    return msgspec.defstruct(name, fields, kw_only=True, forbid_unknown_fields=True)


def _operation(route: Route, request: _ExactRequest, arguments: dict[str, Any]) -> Operation[Any]:
    in_query = () if route.has_body else route.others
    _refuse_other_parameters(request, in_query)
    fields = {name: _decoded(arguments[_NAME_IN_PATH.get(name, name)]) for name in route.in_path}
    for name in route.in_headers:
        if arguments[name] == "":
            raise InputError(f"{HEADER_OF_FIELD[name]} is empty. Give a value, or leave it out.")
        if arguments[name] is not None:
            # A key may hold a bare "%", and two such keys must not become one.
            fields[name] = unquote(arguments[name], errors="backslashreplace")
    for name in in_query:
        fields[name] = _within_bounds(route, name, arguments[f"query_{name}"])
    if "data" in arguments:
        fields |= msgspec.structs.asdict(arguments["data"])
    return route.operation(**fields)


def _refuse_other_parameters(request: _ExactRequest, known: tuple[str, ...]) -> None:
    for name in request.query_params:
        if name not in known:
            advice = f"It takes {', '.join(known)}." if known else "It takes none."
            raise InputError(f"This request has no parameter {name!r} in its query. {advice}")


def _decoded(step: str) -> str:
    """Decode a step of the path. Replacing what is not UTF-8 would give two stacks one name."""
    try:
        return unquote(step, errors="strict")
    except UnicodeDecodeError:
        raise InputError(f"{step!r} in the path is not UTF-8. Encode the name as that.") from None


def _within_bounds(route: Route, name: str, value: Any) -> Any:
    """Check a parameter against its field's bounds, which Litestar heeds only in a body."""
    try:
        return msgspec.convert(value, _fields_of(route)[name].type)
    except msgspec.ValidationError as error:
        raise InputError(f"{name}: {error}.") from None


@cache
def _fields_of(route: Route) -> dict[str, msgspec.structs.FieldInfo]:
    return {field.name: field for field in msgspec.structs.fields(route.operation)}


def _stream_handler(backend: Backend, waits: Waits) -> HTTPRouteHandler:
    @get(
        f"{API_PREFIX}runs/{{id:str}}/stream",
        operation_id="StreamRunEvents",
        summary="Stream a run's events, from its beginning to its end.",
        description='A "job" has one of the events that `runs/{id}/events` lists. The last is the '
        '"end", with the run, or an "error", with a problem. It needs the right "read".',
        media_type="text/event-stream",
        responses=_PROBLEM_SPECS,
    )
    async def stream(
        request: _ExactRequest,
        id: str,
        after: Annotated[str, Parameter(header="Last-Event-ID")] = "0-0",
    ) -> ServerSentEvent:
        _refuse_other_parameters(request, ())
        first_page = GetRunEvents(_decoded(id), after)
        service = LocalService(backend, request.auth.caller)
        # A mistake gets its own status, which it could not once the stream has begun.
        await asyncio.to_thread(service.call, GetRun(first_page.run_id))
        await asyncio.to_thread(service.call, GetRunEvents(first_page.run_id, after, limit=1))
        return ServerSentEvent(waits.stream_events(first_page, request.auth.token))

    return stream
