"""When provisioners are called, and what their failure means."""

from collections.abc import Sequence

from shadowplan.lifecycle.exchange import Exchange, Halt
from shadowplan.lifecycle.jobs import REPLACEMENTS, Action, DiffJob, Provisioning
from shadowplan.lifecycle.provider import PROVISION, VALIDATE_PROVISIONER, Message
from shadowplan.values.wire_value import WireValue

# Workers do not have these. A stack may keep them for as long as none has to run.
REMOTE_PROVISIONERS = ("remote-exec", "file")


def validate_provisioners(exchange: Exchange, job: DiffJob, action: Action) -> None:
    """Validate the job's provisioners, but for those that matter only if they run, and will not."""
    is_tainted = job.stored is not None and job.stored.tainted
    matters = {
        "": True,
        "create": action in ("create", *REPLACEMENTS),
        "destroy": action in ("delete", "delete-create") and not is_tainted,
    }
    for provisioner in job.provisioners:
        if matters[provisioner.only_if_run]:
            response = exchange.send(VALIDATE_PROVISIONER, _request(provisioner))
            if exchange.absorb(response, "input", code="provisioner"):
                raise Halt


def provision(exchange: Exchange, provisioners: Sequence[Provisioning], state: WireValue) -> None:
    for provisioner in provisioners:
        request = _request(provisioner) | {"state": exchange.block.codec.encode(state)}
        response = exchange.send(PROVISION, request)
        exchange.output += exchange.scrub(response.get("output", ""))
        if provisioner.continue_on_failure:
            softened = [
                {**diagnostic, "severity": "warning"}
                for diagnostic in response.get("diagnostics", ())
            ]
            response = {"diagnostics": softened}
        if exchange.absorb(response, code="provisioner"):
            raise Halt


def _request(provisioner: Provisioning) -> Message:
    return {
        "name": provisioner.name,
        "provisioner_config": provisioner.config,
        "sensitive": provisioner.sensitive,
    }
