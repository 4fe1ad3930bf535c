"""When provisioners are called, and what their failure means."""

from collections.abc import Sequence

from shadowplan.lifecycle.exchange import Exchange, Halt
from shadowplan.lifecycle.jobs import Provisioning
from shadowplan.lifecycle.provider import PROVISION, VALIDATE_PROVISIONER, Message
from shadowplan.values.wire_value import WireValue


def validate_provisioners(exchange: Exchange, provisioners: Sequence[Provisioning]) -> None:
    for one in provisioners:
        exchange.call(VALIDATE_PROVISIONER, _request(one), "input")


def provision(exchange: Exchange, provisioners: Sequence[Provisioning], state: WireValue) -> None:
    for one in provisioners:
        request = _request(one) | {"state": exchange.block.codec.encode(state)}
        response = exchange.send(PROVISION, request)
        exchange.output += exchange.scrub(response.get("output", ""))
        if one.continue_on_failure:
            softened = [{**d, "severity": "warning"} for d in response.get("diagnostics", ())]
            response = {"diagnostics": softened}
        if exchange.absorb(response):
            raise Halt


def _request(one: Provisioning) -> Message:
    return {"name": one.name, "provisioner_config": one.config, "sensitive": one.sensitive}
