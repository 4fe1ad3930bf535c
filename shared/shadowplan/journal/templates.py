"""Templates: files that an operator has published, and that any caller may run by name."""

from shadowplan.config.inputs import Sources
from shadowplan.journal import keys
from shadowplan.journal.connection import redis_of
from shadowplan.journal.store import Journal


def put_template(journal: Journal, name: str, sources: Sources) -> None:
    """Store a template, in place of any that has this name. Its bundle must be stored already."""
    redis_of(journal).hset(keys.TEMPLATES, name, journal.keyring.seal(sources, name))
    journal.durability.confirm()


def read_template(journal: Journal, name: str) -> Sources | None:
    sealed = redis_of(journal).hget(keys.TEMPLATES, name)
    return journal.keyring.open(sealed, name, Sources) if sealed else None


def template_names(journal: Journal) -> list[str]:
    return sorted(name.decode() for name in redis_of(journal).hkeys(keys.TEMPLATES))
