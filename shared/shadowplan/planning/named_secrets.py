"""The secrets that a stack's files name, though no object in its state need mark them."""

from collections.abc import Iterable
from contextlib import suppress

from shadowplan.addresses import ProviderRef
from shadowplan.errors import ShadowplanError
from shadowplan.planning.evaluation.bodies import setup_of
from shadowplan.planning.planner import Planner
from shadowplan.secrets.digests import certain_credentials
from shadowplan.values.language_value import secrets


def named_secrets(planner: Planner, providers: Iterable[ProviderRef]) -> set[str]:
    """Return the values of sensitive variables in any module, and these providers' credentials.

    The same value may be used again without a mark. Nothing ephemeral is among them, since they
    are stored. What cannot be evaluated is left out: it has no value that could be shown.
    """
    found: set[str] = set()
    for path, module in planner.config.modules.items():
        for name, variable in module.variables.items():
            if variable.sensitive and not variable.ephemeral:
                with suppress(ShadowplanError):
                    for instance in planner.planned.module_instances(path):
                        found |= secrets(planner.planned.given(instance, name).deep_marks())
    for ref in set(providers):
        with suppress(ShadowplanError):
            block = planner.world.schemas(ref.source).provider.block
            found |= certain_credentials(block, setup_of(planner.planned, ref).config)
    return found
