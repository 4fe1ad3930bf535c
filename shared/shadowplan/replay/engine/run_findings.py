"""How a replayed run differs from the real one, in words, with sensitive values masked."""

from collections.abc import Sequence

from shadowplan.addresses import ProviderRef
from shadowplan.errors import ShadowplanError, raised_at
from shadowplan.formats.plan_view import OutputValue
from shadowplan.lifecycle.jobs import AnyJob, Marked, Provisioning, RefreshJob
from shadowplan.lifecycle.sensitivity import HIDDEN, hide
from shadowplan.planning.model import JobId
from shadowplan.planning.tasks.task import Task
from shadowplan.records.events import ProviderSetup
from shadowplan.replay.filters import type_of
from shadowplan.replay.findings.verdicts import MAX_SIDES, Cause, Finding, Sides
from shadowplan.secrets.mask import Mask
from shadowplan.values.blocks import null_attributes
from shadowplan.values.codec import Codec
from shadowplan.values.paths import differences, format_path, lookup, touches
from shadowplan.values.schema import BlockSchema
from shadowplan.values.types import Path
from shadowplan.values.wire_value import Typed, WireValue, is_known

# What the planner decides about a job. The rest is the driver's, or follows from these.
_DECIDED = (
    "lifecycle",
    "dependencies",
    "replace_reason",
    "delete_reason",
    "dependency_pending",
    "provider_meta",
    "import_id",
    "forget",
    "stored_as",
    "unprovisioned",
    "refresh",
)


class OutOfReach(Exception):
    """Something that the run needs is no longer kept, or does not open with this key."""


class RunFindings:
    def __init__(self) -> None:
        self.secrets: set[str] = set()
        self.all: list[Finding] = []
        self._providers: dict[tuple[int, int], object] = {}  # It keeps what its ids are of.

    def job(self, job: JobId, *, in_production: bool) -> None:
        sides = ("Production", "the shadow") if in_production else ("The shadow", "production")
        message = (
            f"{sides[0]} has a {job.operation} job for {job.address}, and {sides[1]} has none."
        )
        self._add(
            "missing-job" if in_production else "extra-job", job.address, job.operation, message
        )

    def move(self, address: str, real: str | None, shadow: str | None) -> None:
        if real != shadow:
            before, now = real or "nowhere", shadow or "nowhere"
            message = f"{address} moves from {before} in production, and from {now} here."
            self._add("config", address, "move", message)

    def wait(self, job: JobId, other: JobId, in_production: bool) -> None:
        sides = ("production", "the shadow") if in_production else ("the shadow", "production")
        message = (
            f"The {job.operation} of {job.address} waits for the {other.operation} of "
            f"{other.address} in {sides[0]}, and not in {sides[1]}."
        )
        self._add(
            "missing-wait" if in_production else "extra-wait", job.address, job.operation, message
        )

    def failure(self, address: str, error: Exception) -> None:
        """Note that planning failed here. Only the text of our own errors is free of secrets."""
        reason = (
            str(error).partition("\n")[0]
            if isinstance(error, ShadowplanError)
            else raised_at(error)
        )
        message = f"Planning {address or 'the run'} failed here, and not in production: {reason}"
        self._add("crash", address, "planning", message)

    def inputs(self, job: JobId, real: AnyJob, task: Task[AnyJob]) -> None:
        shadow, block = task.job, task.schema.block
        if isinstance(real, RefreshJob):
            return
        for name in _DECIDED:
            if getattr(real, name, None) != getattr(shadow, name, None):
                self._add(
                    "config",
                    job.address,
                    name,
                    f"The {job.operation} of {job.address} has a different {name}.",
                )
        if _provisioning(real) != _provisioning(shadow):
            self._add(
                "config", job.address, "provisioners", f"{job.address} has other provisioners."
            )
        configs: list[Marked | None] = [getattr(side, "config", None) for side in (real, shadow)]
        if configs[0] == configs[1] or (job.operation == "delete" and None in configs):
            return
        old, new = (_comparable(config or Marked(), block) for config in configs)
        paths = [
            *differences(old.value, new.value),
            *sorted(old.sensitive ^ new.sensitive, key=repr),
        ]
        self._values(
            "config", job.address, f"The config of {job.address}", block, (old, new), paths
        )

    def provider(
        self, job: JobId, ref: ProviderRef | None, real: ProviderSetup, task: Task[AnyJob]
    ) -> None:
        """Note a job whose provider, or its settings, differ. Credentials are not compared."""
        own, config = task.setup
        if ref and ref.identity != own.identity:
            message = f"{job.address} has the provider {ref} in production, and {own} here."
            self._add("provider", job.address, "provider", message)
        elif (key := (id(real), id(task.setup))) not in self._providers:
            self._providers[key] = real, task.setup
            recorded = Typed(config.type, Codec(config.type).decode(real.config), config.sensitive)
            paths = [
                path
                for path in differences(recorded.value, config.value)
                if not touches(real.redacted, path) and is_known(lookup(config.value, path))
            ]
            hidden = config.sensitive.union(real.redacted)
            sides = (
                Typed(config.type, recorded.value, hidden),
                Typed(config.type, config.value, hidden),
            )
            self._values(
                "provider", job.address, f"The provider {own}", BlockSchema(), sides, paths
            )

    def output(self, name: str, real: OutputValue | None, shadow: OutputValue | None) -> None:
        if real != shadow:
            shown = [hide(_shown(output), self.secrets) for output in (real, shadow)]
            message = f"The output {name} is {shown[0]} in production, and {shown[1]} here."
            self._add("output", f"output.{name}", "", message)

    def _values(
        self,
        kind: str,
        address: str,
        what: str,
        block: BlockSchema,
        sides: tuple[Typed, Typed],
        found: Sequence[Path],
    ) -> None:
        if not found:
            return
        mask = Mask(block, sides, self.secrets)
        paths = list(dict.fromkeys(map(mask.path, found)))[:MAX_SIDES]
        shown = tuple(
            Sides(
                path=format_path(path, sides[0].type),
                real=mask.show(sides[0].value, path),
                shadow=mask.show(sides[1].value, path),
            )
            for path in paths
        )
        first = shown[0]
        message = (
            f"{what} differs: {first.path} is {first.real} in production, {first.shadow} here."
        )
        anonymous = (format_path(paths[0], sides[0].type, anonymous=True),)
        cause = Cause(source="", version="", type=type_of(address), kind=kind, paths=anonymous)
        paths_shown = tuple(side.path for side in shown)
        self.all.append(
            Finding(cause=cause, address=address, paths=paths_shown, message=message, sides=shown)
        )

    def _add(self, kind: str, address: str, method: str, message: str) -> None:
        type_ = "an output" if kind == "output" else type_of(address) or "a run"
        cause = Cause(source="", version="", type=type_, kind=kind, method=method)
        self.all.append(Finding(cause=cause, address=address, message=message))


def _comparable(config: Marked, block: BlockSchema) -> Typed:
    value: WireValue = null_attributes(
        block, block.codec.decode(config.value), lambda attribute: attribute.write_only
    )
    return Typed(block.type, value, frozenset(config.sensitive))


def _provisioning(job: AnyJob) -> list[object]:
    steps: Sequence[Provisioning] = getattr(job, "provisioners", ())
    return [(step.name, step.continue_on_failure, step.ephemeral or step.config) for step in steps]


def _shown(output: OutputValue | None) -> str:
    if output is None:
        return "absent"
    return (
        HIDDEN
        if output.sensitive
        else Mask(BlockSchema(), [output.value]).show(output.value.value, ())
    )
