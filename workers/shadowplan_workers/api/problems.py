"""Errors as RFC 9457 problems. The status follows from the error's class."""

import logging
from http import HTTPStatus

import msgspec
from litestar import Response
from litestar.exceptions import HTTPException

from shadowplan import errors
from shadowplan.service.routes import HttpProblem

MEDIA_TYPE = "application/problem+json"

# The first class that an error is an instance of decides.
_STATUSES: list[tuple[type[errors.ShadowplanError], int]] = [
    (errors.AuthenticationError, 401),
    (errors.ForbiddenError, 403),
    (errors.NotFoundError, 404),
    (errors.FilesMissingError, 409),
    (errors.StalePlanError, 409),
    (errors.TooLargeError, 413),
    (errors.InputError, 400),
    (errors.VetoError, 422),
    (errors.ProviderError, 422),
    (errors.RateLimitError, 429),
    (errors.InfrastructureError, 503),
]
_HEADERS_OF_STATUS = {
    401: {"WWW-Authenticate": 'Bearer realm="shadowplan"'},
    429: {"Retry-After": "1"},
}

log = logging.getLogger(__name__)


def problem_of(error: Exception) -> HttpProblem:
    """Describe an error for the caller. A bug's text is left out, since it may hold a value."""
    if isinstance(error, errors.ShadowplanError):
        status = next((code for kind, code in _STATUSES if isinstance(error, kind)), 500)
        kind = next(kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
        return _problem(status, str(error), kind.__name__)
    if isinstance(error, HTTPException) and error.status_code < HTTPStatus.INTERNAL_SERVER_ERROR:
        return _problem(error.status_code, _explained(error), "InputError")
    log.error("A request raised %s.", errors.raised_at(error))
    detail = "This is a bug in shadowplan. The server's log has the place. Please report it."
    return _problem(500, detail, "InternalError")


def problem_response(error: Exception) -> Response[bytes]:
    problem = problem_of(error)
    return Response(
        msgspec.json.encode(problem),
        status_code=problem.status,
        media_type=MEDIA_TYPE,
        headers=_HEADERS_OF_STATUS.get(problem.status, {}) | _allowed_methods(error),
    )


def _problem(status: int, detail: str, kind: str) -> HttpProblem:
    text = detail.encode(errors="backslashreplace").decode()
    return HttpProblem(title=HTTPStatus(status).phrase, status=status, detail=text, kind=kind)


def _explained(error: HTTPException) -> str:
    """Say what the framework refused: a path, a method, or fields of the wrong type."""
    if isinstance(error.extra, list) and error.extra:
        mistakes = [f"{_name_of(field.get('key'))}: {field['message']}" for field in error.extra]
        what = "; ".join(dict.fromkeys(mistakes))
    else:
        what = error.detail.rstrip(".")
    return f"{what}. /api/v1/openapi.json describes each request."


def _name_of(key: str | None) -> str:
    """Return what the caller wrote, given the name of a handler's argument or of a body's field."""
    if key is None or key == "data":
        return "body"
    return key.removeprefix("query_")


def _allowed_methods(error: Exception) -> dict[str, str]:
    return dict(error.headers or {}) if isinstance(error, HTTPException) else {}
