"""What staging gets of a stack as a whole: its files, its variables and its outputs."""

from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from shadowplan.config.inputs import Sources
from shadowplan.config.model import Config
from shadowplan.config.variables import root_values
from shadowplan.journal.bundles import put_bundle
from shadowplan.journal.keys import instance_id
from shadowplan.journal.stack_files import StackFiles
from shadowplan.journal.store import Journal
from shadowplan.language.problems import Problems
from shadowplan.records.events import InstanceState
from shadowplan.secrets.copies import Withheld, leaves
from shadowplan.secrets.files import copy_files
from shadowplan.secrets.known import Secrets
from shadowplan.secrets.places import BlockOf, Places, secret_places
from shadowplan.values import exact_json

_places: WeakKeyDictionary[Config, Places] = WeakKeyDictionary()


def copy_sources(
    journal: Journal,
    stack: str,
    config: Config,
    sources: Sources,
    block_of: BlockOf,
    planned: Iterable[str] = (),
) -> tuple[Sources, bool] | None:
    """With its bundle stored, and whether that is exact. `planned` are more texts that are public,
    unless they hold a secret. None if the copy is withheld."""
    known, problems = journal.copies.known(stack), Problems()
    variables = root_values(config.root.variables, sources.variables, problems)
    known.add(config.secrets_with(variables))
    if config not in _places:
        _places[config] = secret_places(config, block_of)
    texts = {*_in_clear(journal, stack), *planned}
    public = [text for text in texts if text not in known.texts and not known.found_in(text)]
    try:
        copied = copy_files(config, sources, variables, _places[config], known, public)
    except Withheld:
        return None
    name = put_bundle(journal, copied.bundle, secret=False)
    return None if problems else (replace(copied.sources, bundle=name), copied.exact)


def copy_stack_files(files: StackFiles, sources: Sources, known: Secrets) -> StackFiles:
    return replace(
        files,
        sources=sources,
        outputs=copy_outputs(files.outputs, known),
        written="",
        secrets=(),
        stand_ins=True,
    )


def copy_outputs(outputs: bytes, known: Secrets) -> bytes:
    def copy(value: Any) -> Any:
        if isinstance(value, dict):
            return {known.replaced(key): copy(member) for key, member in value.items()}
        if isinstance(value, list):
            return [copy(member) for member in value]
        return known.replaced(value) if isinstance(value, str) else value

    hidden = {"value": "", "type": "string", "sensitive": True}
    stored = exact_json.loads(outputs)
    return exact_json.dumps(
        {name: hidden if one.get("sensitive") else copy(one) for name, one in stored.items()}
    )


def _in_clear(journal: Journal, stack: str) -> Iterable[str]:
    setups: set[str] = set()
    for address, sealed in journal.sealed_states(stack):
        yield address
        state = journal.keyring.open_copy(sealed, instance_id(stack, address), InstanceState)
        if state and state.applied and state.applied.config:
            setups.add(state.applied.provider_setup)
            schema = journal.schema(state.applied.schema)
            yield from map(str, leaves(schema.codec.decode(state.applied.config.value)))
    for setup in map(journal.provider_setup, filter(None, setups)):
        yield from map(str, leaves(journal.schema(setup.schema).codec.decode(setup.config)))
