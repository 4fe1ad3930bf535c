"""What a preview is asked, and what it answers for each stack. All of it can travel as msgpack."""

import msgspec

from shadowplan.config.bundle import Bundle
from shadowplan.config.merging import ProposedInputs
from shadowplan.planning.model import PlannedOutput
from shadowplan.replay.findings.verdicts import Cause, Verdict
from shadowplan.shadow_settings import ShadowSettings


class Proposal(msgspec.Struct, frozen=True):
    """One root module's files and variables, to be tried in place of a stack's own."""

    inputs: ProposedInputs
    bundle: Bundle


class FirstCause(msgspec.Struct, frozen=True):
    """The change that others follow from."""

    cause: Cause
    stack: str
    address: str


class ChangedOutput(msgspec.Struct, frozen=True):
    """An output as its readers would get it."""

    planned: PlannedOutput | None  # None if it would be removed.
    first_cause: FirstCause | None  # None if it was not covered. Its value is then unknown.


class StackChange(msgspec.Struct, frozen=True):
    """What a stack's preview hands on to the stacks that read it."""

    outputs: dict[str, ChangedOutput] = {}
    secrets: tuple[str, ...] = ()  # To be hidden in the readers' findings too.


class StackTask(msgspec.Struct, frozen=True, kw_only=True):
    """The preview of one stack. With no `proposal`, it keeps its files."""

    stack: str
    options: ShadowSettings  # The candidates, the filters, and what may be read.
    proposal: Proposal | None = None
    upstream: dict[str, StackChange] = {}  # By the name of a stack that it reads.
    # Plan every instance, and not only those that the change can reach. A roll-out needs that,
    # since it applies whatever the stack has pending too.
    whole: bool = False
    confined: bool = False  # A token asked, so providers get only the stack's own credentials.
    # The name of that token, if it may preview any files on this stack, and so reach its secrets.
    trusted_token: str = ""


class StackResult(msgspec.Struct, frozen=True):
    """What a preview found for one stack.

    Its verdicts are masked. Its `change` is not, and must not leave the preview.
    """

    stack: str
    verdicts: list[Verdict] = []
    change: StackChange = StackChange()
    stacks_read: tuple[str, ...] = ()  # Those whose outputs its candidate took from the journal.
    hidden: dict[str, int] = {}  # By outcome: verdicts that the caller may only know the number of.
