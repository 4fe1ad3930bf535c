"""Every error that shadowplan raises, split by whose fault it is.

A message names the cause and the next step. It never holds a sensitive value.
"""

from collections.abc import Iterable
from difflib import get_close_matches

LOST_JOURNAL = (
    "no longer holds the journal that was written to it, so a run could create everything again. "
    "Stop the workers, and put its data back or run `shadowplan restore`. To go on with what it "
    "holds now, run `shadowplan journal accept`."
)


class ShadowplanError(Exception):
    """The root of all errors."""


class InputError(ShadowplanError):
    """A stack, a setting or an argument is wrong."""


class NotFoundError(InputError):
    """A stack, a run or a plan does not exist, or is outside the token's scope."""


class ForbiddenError(InputError):
    """The token lacks a right that the request needs."""


class AuthenticationError(InputError):
    """The token is missing, unknown, expired or revoked."""


class TooLargeError(InputError):
    """A request to the API is larger than the limit."""


class FilesMissingError(InputError):
    """A request cites a file that the server no longer has. Clients then send it whole."""


class StalePlanError(InputError):
    """State, the stack's stored inputs or a provider changed after the plan was saved."""


class HeldError(InputError):
    """A roll-out leaves a stack alone, until a person has looked at it."""


class ApprovalNeededError(HeldError):
    """The stack takes only approved plans, and this run's plan lacks approvals."""


class VetoError(ShadowplanError):
    """A customizer, hook or policy refused a plan."""


class ProviderError(ShadowplanError):
    """A provider failed or broke the protocol."""


class OutcomeUnknownError(ProviderError):
    """A create was sent and never answered, so its object may or may not exist."""


class InfrastructureError(ShadowplanError):
    """Redis, the broker, a worker or a download is not available."""


class UnreachableError(InfrastructureError):
    """Redis or the API gave no answer. It may be back soon."""


class RateLimitError(InfrastructureError):
    """The token makes more requests than the API allows. It may try again in a second."""


class NoWorkerError(InfrastructureError):
    """No live worker serves the queue that a run is waiting on."""


class WrongKeyError(InfrastructureError):
    """The configured key does not open a record."""


class RecordError(InfrastructureError):
    """A stored record is damaged, or has a newer format."""


class InternalError(ShadowplanError):
    """A bug in shadowplan."""


class RunFailedError(ShadowplanError):
    """A run failed or was cancelled.

    `errors` maps each failed instance's address to its error. An error that belongs to no
    instance is under the empty string.
    """

    def __init__(
        self, message: str, run_id: str = "", errors: dict[str, ShadowplanError] | None = None
    ) -> None:
        super().__init__(message)
        self.run_id = run_id
        self.errors = errors or {}


def error_named(name: str) -> type[ShadowplanError]:
    """Return the class with this name, or the root of all errors if this release has none."""
    found = globals().get(name)
    if isinstance(found, type) and issubclass(found, ShadowplanError):
        return found
    return ShadowplanError


def suggestion(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """Return a sentence that suggests the nearest known name, or "" if none is near."""
    near = get_close_matches(name, list(known), n=1, cutoff=cutoff)
    return f' Did you mean "{near[0]}"?' if near else ""


def raised_at(error: BaseException) -> str:
    """Describe an exception by its type and place.

    Its text is left out, as it could quote a value.
    """
    import traceback

    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{frame.filename.rpartition('/')[2]}, line {frame.lineno}"
    return f"{type(error).__name__} in {frame.name} ({place})"
