"""The one point through which the engine reaches the outside.

A call is a method name, a request and a response. Both are dicts of msgpack-able data with
protocol 6's field names, whichever protocol the provider speaks:

- A DynamicValue is its msgpack as bytes, or its JSON as text. An identity is its value alone.
- A raw state or identity is `{"json": bytes}` or `{"flatmap": {…}}`.
- A path is a list of names, keys and indexes.
- A diagnostic is `{"severity": "error" | "warning", "summary", "detail", "path"}`.
- Any other nested message is a dict, and a field at its empty default is left out.
- The built-in provider may add `sensitive_paths` to a data source's answer.

Provisioners and hooks are called the same way, so they are recorded and replayed like the rest.
"""

from typing import Any, Protocol

from shadowplan.errors import ProviderError

# Providers turn features on by this number, so it is the release whose behaviour we follow.
TERRAFORM_VERSION = "1.11.5"

Message = dict[str, Any]

VALIDATE_PROVIDER = "ValidateProviderConfig"
CONFIGURE = "ConfigureProvider"
VALIDATE = "ValidateResourceConfig"
VALIDATE_DATA = "ValidateDataResourceConfig"
UPGRADE = "UpgradeResourceState"
UPGRADE_IDENTITY = "UpgradeResourceIdentity"
READ = "ReadResource"
READ_DATA = "ReadDataSource"
PLAN = "PlanResourceChange"
APPLY = "ApplyResourceChange"
IMPORT = "ImportResourceState"
MOVE = "MoveResourceState"
GET_FUNCTIONS = "GetFunctions"
CALL_FUNCTION = "CallFunction"
VALIDATE_EPHEMERAL = "ValidateEphemeralResourceConfig"
OPEN = "OpenEphemeralResource"
RENEW = "RenewEphemeralResource"
CLOSE = "CloseEphemeralResource"
VALIDATE_PROVISIONER = "ValidateProvisionerConfig"
PROVISION = "ProvisionResource"
PRE_DIFF = "PreDiffHook"
POST_DIFF = "PostDiffHook"

# An intent is journalled before each of these, and nothing ever retries one blindly.
SIDE_EFFECTS = frozenset({APPLY, PROVISION})

# The fields that hold a value of the type's own schema.
VALUE_FIELDS = frozenset(
    {
        "config",
        "current_state",
        "new_state",
        "planned_state",
        "prior_state",
        "proposed_new_state",
        "state",
        "target_state",
        "upgraded_state",
    }
)


class CallFailed(ProviderError):
    """A call got no answer. Unless `sent` is false, the provider may have acted on it."""

    def __init__(self, message: str, *, output: str = "", sent: bool = True) -> None:
        super().__init__(message)
        self.output = output
        self.sent = sent


class ProviderProtocol(Protocol):
    def call(self, method: str, request: Message) -> Message:
        """Make one call, or raise `CallFailed` if no answer comes.

        Errors that the provider reports are diagnostics in the response.
        """
