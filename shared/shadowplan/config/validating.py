"""`validate`: checking a stack's files against the installed providers, with no journal."""

from shadowplan.config.checks import check
from shadowplan.config.model import Config
from shadowplan.language.problems import Problems
from shadowplan.lifecycle.validation import validate
from shadowplan.providers.catalog import Build, Catalog
from shadowplan.providers.locks import locked_build
from shadowplan.providers.pool import ProviderPool, Unconfigured


def validate_config(config: Config, catalog: Catalog) -> Problems:
    """Return the mistakes in every block. No provider is configured, so none needs credentials."""
    builds = {source: _build_for(config, catalog, source) for source in config.used_sources()}
    with ProviderPool() as pool:
        return check(
            config,
            lambda source: pool.schemas(builds[source]),
            lambda source, kind, type_name, schema, value: validate(
                schema, Unconfigured(pool, builds[source]), kind, type_name, value
            ),
            every=True,
        )


def _build_for(config: Config, catalog: Catalog, source: str) -> Build:
    constraint = config.constraint(source)
    lock = config.locks.get(source)
    if lock and not catalog.is_python(source):
        return locked_build(catalog, source, lock.version, lock.hashes, constraint)
    return catalog.find(source, constraint, "")
