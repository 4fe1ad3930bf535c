"""What a run's providers and provisioners are granted, in each of its phases."""

from dataclasses import replace
from pathlib import Path

from shadowplan.config.folders import top_of
from shadowplan.fleet.plugins import Plugins
from shadowplan.fleet.queue.model import Context
from shadowplan.providers.credentials_entry import Purpose
from shadowplan.providers.grants import Grant
from shadowplan.values.globs import matches


class RunGrants:
    def __init__(self, plugins: Plugins, context: Context) -> None:
        self._credentials = plugins.credentials
        self._stack = context.request.stack
        self._confined = context.confined
        self._lineage = context.lineage
        self._needs_approvals = any(matches(self._stack, rule.stacks) for rule in plugins.approvals)

    def check(self) -> None:
        """Raise if this worker could not grant them, without running any command."""
        for purpose in ("plan", "apply"):
            self._credentials.check(
                self._stack, purpose, confined=self._confined, only_marked=self._is_strict(purpose)
            )

    def current(self, *, applying: bool) -> Grant:
        purpose: Purpose = "apply" if applying else "plan"
        grant = self._credentials.grant(
            self._stack, purpose, confined=self._confined, only_marked=self._is_strict(purpose)
        )
        if not grant.confined:
            return grant
        # A stack that takes a deleted one's name must not get that one's processes.
        return replace(grant, owner=f"{self._stack} {self._lineage}")

    def _is_strict(self, purpose: Purpose) -> bool:
        """Whether only marked credentials serve, since a plan can run an unapproved program."""
        return self._needs_approvals and purpose == "plan"


def in_folder(grant: Grant, root: Path | None) -> Grant:
    """Let a confined program that works in a stack's root use all of that stack's own folder."""
    if grant.confined and root:
        return replace(grant, stack_folder=top_of(root))
    return grant
