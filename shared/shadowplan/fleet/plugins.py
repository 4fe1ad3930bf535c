"""The code that a worker may run. It comes from the worker's settings, never from a job."""

import hashlib
import sys
from pathlib import Path

import msgspec

from shadowplan.lifecycle.extensions.rules import load_rules
from shadowplan.lifecycle.hooks import load_hooks
from shadowplan.providers.catalog import Catalog
from shadowplan.providers.pool import ProviderPool
from shadowplan.provisioners import Provisioners
from shadowplan.settings import Settings


class Plugins:
    def __init__(self, settings: Settings) -> None:
        self.remote_states = settings.remote_states
        self.credentials = settings.stack_credentials()
        self.approvals = settings.approvals
        self.rules = load_rules(settings.customizers, settings.policies)
        self.hooks = load_hooks(settings.pre_diff_hooks, settings.post_diff_hooks)
        self.provisioners = Provisioners(bool(settings.allow_provisioners), settings.provisioners)
        self.catalog = Catalog(settings.provider_dirs, settings.python_providers)
        self.pool = ProviderPool(**msgspec.structs.asdict(settings.provider_processes))
        self.rules_digest = _rules_digest(settings)


def _rules_digest(settings: Settings) -> str:
    """Return a fingerprint of the customizers, hooks, policies, provisioners and approvals.

    A worker declines a run that was started under another fingerprint, and `--max-age` trusts no
    plan that was made under one. It covers the modules that the settings name, but not what those
    import.
    """
    entries = [settings.customizers, settings.pre_diff_hooks, settings.post_diff_hooks]
    provisioners = bool(settings.allow_provisioners), settings.provisioners
    named = entries, settings.policies, provisioners
    digest = hashlib.sha256(msgspec.json.encode(named, order="deterministic"))
    if settings.approvals:
        digest.update(msgspec.json.encode(settings.approvals))
    for entry in (entry for kind in entries for entry in kind):
        module = sys.modules[entry.rpartition("=")[2].partition(":")[0].strip()]
        if (file := Path(getattr(module, "__file__", None) or "")).is_file():
            digest.update(file.read_bytes())
    return digest.hexdigest()[:12]
