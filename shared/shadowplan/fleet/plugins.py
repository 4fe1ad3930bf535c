"""The code that a worker may run. It comes from the worker's settings, never from a job."""

import msgspec

from shadowplan.lifecycle.extensions.hooks import load_hooks
from shadowplan.lifecycle.extensions.rules import load_rules
from shadowplan.providers.catalog import Catalog
from shadowplan.providers.pool import ProviderPool
from shadowplan.provisioners import Provisioners
from shadowplan.settings import Settings


class Plugins:
    def __init__(self, settings: Settings) -> None:
        self.policies = settings.policies
        self.rules = load_rules(settings.customizers, settings.policies)
        self.hooks = load_hooks(settings.pre_diff_hooks, settings.post_diff_hooks)
        self.provisioners = Provisioners(bool(settings.allow_provisioners), settings.provisioners)
        self.catalog = Catalog(settings.provider_dirs, settings.python_providers)
        self.pool = ProviderPool(**msgspec.structs.asdict(settings.provider_processes))
