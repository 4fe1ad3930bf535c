"""The check before a token's run confines a stack that has had the worker's own credentials."""

from shadowplan.addresses.sources import BUILTIN, short_source
from shadowplan.config.inputs import unpack_sources
from shadowplan.config.load import load_config
from shadowplan.config.safeguards import SafeguardError
from shadowplan.journal.bundles import get_bundle
from shadowplan.journal.stacks import StackRecord
from shadowplan.journal.store import Journal
from shadowplan.providers.credentials import Credentials
from shadowplan.providers.grants import INERT_PROVIDERS

_NEED_NO_CREDENTIALS = INERT_PROVIDERS | {BUILTIN, "hashicorp/local", "hashicorp/archive"}


def check_keeps_credentials(
    credentials: Credentials, journal: Journal, stack: str, record: StackRecord | None
) -> None:
    """Refuse to confine a stack that would then have no credentials, and may have used some."""
    if record is None or record.confined or credentials.has_entry_for(stack):
        return
    if users := _users_of_credentials(journal, stack, record):
        raise SafeguardError(
            f"Files or variables from a token would confine the stack {stack}, and so take the "
            f"worker's own credentials away from {', '.join(users)}. Nothing was stored. Add an "
            f'entry to the settings: [[credentials]] with stacks = "{stack}", and with `inherit` '
            "and `files` for what the stack needs."
        )


def _users_of_credentials(journal: Journal, stack: str, record: StackRecord) -> list[str]:
    sources = set(record.versions)
    for _, state in journal.states(stack):
        if state.provider:
            sources.add(short_source(state.provider.source))
    users = sorted(sources - _NEED_NO_CREDENTIALS)
    if not (users or record.recorded) and _has_provisioners(journal, record):
        users.append("its provisioners")
    return users


def _has_provisioners(journal: Journal, record: StackRecord) -> bool:
    if not record.sources:
        return False
    sources = unpack_sources(record.sources)
    bundle = get_bundle(journal, sources.bundle) if sources.bundle else sources.inline_bundle()
    return any(resource.provisioners for resource in load_config(bundle).resources.values())
