"""What `doctor` finds out about this machine: its providers, and the code that settings name."""

from collections.abc import Iterator, Mapping

from shadowplan.errors import ShadowplanError
from shadowplan.lifecycle.extensions.rules import load_rules
from shadowplan.providers import mirror
from shadowplan.providers.catalog import Catalog
from shadowplan.replay.filters import parse_candidate
from shadowplan.settings import Settings
from shadowplan.upkeep.doctor.checks import Check

_NAMED = 8


def check_providers(
    settings: Settings, in_use: Mapping[tuple[str, str], str], *, is_shadow: bool = False
) -> Iterator[Check]:
    """Check that the providers are installed. `in_use` names a stack that needs each version."""
    catalog = Catalog(settings.provider_dirs, settings.python_providers)
    needed = {pair: f"the stack {stack}" for pair, stack in in_use.items()}
    for candidate in settings.shadow.candidates:
        needed[parse_candidate(candidate)] = "the shadow's candidate"
    missing = [
        (source, version, user)
        for (source, version), user in sorted(needed.items())
        if not catalog.is_python(source) and not catalog.has(source, version)
    ]
    for source, version, user in missing:
        text = f"{source} {version}, for {user}, is not installed on this machine."
        mend = f"On every worker, run `shadowplan init --provider {source}@{version}`."
        yield Check("providers", "failed", text, mend)
    for source in settings.python_providers:
        try:
            catalog.find(source)
        except ShadowplanError as error:
            yield Check("providers", "failed", str(error))
    found = {source for folder in settings.provider_dirs for source in mirror.sources(folder)}
    names = sorted(found | settings.python_providers.keys())
    if names and not missing:
        more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
        yield Check("providers", "ok", f"Installed: {', '.join(names[:_NAMED])}{more}.")
    elif is_shadow and not missing:
        yield Check("providers", "ok", "None is installed, and replaying the engine needs none.")
    elif not missing:
        mend = "Run `shadowplan init` beside a stack, or set SHADOWPLAN_PLUGIN_DIRS."
        yield Check("providers", "warning", "None is installed on this machine.", mend)


def check_rules(settings: Settings) -> Iterator[Check]:
    if settings.customizers:
        load_rules(settings.customizers, settings.policies)
        yield Check("rules", "ok", f"Customizers that load: {len(settings.customizers)}.")
