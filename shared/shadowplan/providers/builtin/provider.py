"""The built-in `terraform` provider, which keeps no state and needs no configuration."""

from functools import cache

from shadowplan.errors import ShadowplanError
from shadowplan.lifecycle import provider as calls
from shadowplan.lifecycle.provider import Message
from shadowplan.providers.builtin import data_resource, functions, remote_state
from shadowplan.providers.builtin.remote_state import ReadOutputs
from shadowplan.providers.schemas import ProviderSchemas, schema_response
from shadowplan.values.schema import BlockSchema, Schema

_ANSWERS = {
    calls.VALIDATE: data_resource.validate,
    calls.UPGRADE: data_resource.upgrade,
    calls.MOVE: data_resource.move,
    calls.READ: data_resource.read,
    calls.PLAN: data_resource.plan,
    calls.APPLY: data_resource.apply,
    calls.IMPORT: data_resource.import_,
    calls.VALIDATE_DATA: remote_state.validate,
    calls.CALL_FUNCTION: functions.call,
}


class BuiltinProvider:
    def __init__(self, read_outputs: ReadOutputs = remote_state.no_states) -> None:
        self._read_outputs = read_outputs

    def call(self, method: str, request: Message) -> Message:
        try:
            if method == calls.READ_DATA:
                return remote_state.read(request, self._read_outputs)
            return _ANSWERS[method](request) if method in _ANSWERS else {}
        except ShadowplanError as error:
            path = list(getattr(error, "path", ()))
            return {"diagnostics": [{"severity": "error", "summary": str(error), "path": path}]}


@cache
def builtin_schemas() -> ProviderSchemas:
    response = schema_response(
        Schema(block=BlockSchema()),
        {"terraform_data": data_resource.SCHEMA},
        {"terraform_remote_state": remote_state.SCHEMA},
        functions.SIGNATURES,
    )
    return ProviderSchemas.from_responses(6, response)
