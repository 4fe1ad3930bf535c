"""The files of a repository that `init -backend-config` may be given.

`init` is not recorded, so such a file is known only by its name. Those of its settings that say
where a state is kept are stored with the stack. A preview can then tell which file leads to the
stack's real backend, and whether a pull request points that file elsewhere.
"""

import re

from shadowplan.config.repository import Repository
from shadowplan.encoding import as_text
from shadowplan.language.forms import as_string
from shadowplan.language.problems import Problems
from shadowplan.language.syntax import AttributeNode, parse_file

# The settings that say where the state is kept. For any other backend, all of them count.
PLACE_SETTINGS = {
    "local": {"path", "workspace_dir"},
    "s3": {"bucket", "key", "workspace_key_prefix"},
    "gcs": {"bucket", "prefix"},
    "azurerm": {"storage_account_name", "container_name", "key"},
    "http": {"address"},
    "consul": {"address", "path"},
    "kubernetes": {"namespace", "secret_suffix"},
    "remote": {"hostname", "organization", "workspaces"},
    "cloud": {"hostname", "organization", "workspaces"},
}
_USUAL_NAME = re.compile(r".*\.tfbackend|.*backend.*\.(hcl|conf|config|cfg|tfvars)", re.IGNORECASE)


def backend_files(repository: Repository, backend: str) -> dict[str, dict[str, str]]:
    """Return, by path, the settings of this backend's place that each such tracked file has."""
    names = PLACE_SETTINGS.get(backend)
    if not names:
        return {}
    found = {}
    for path in sorted(filter(_USUAL_NAME.fullmatch, repository.tracked)):
        file = repository.top / path
        if path.isprintable() and file.is_file() and not file.is_symlink():
            settings = _texts_in(as_text(file.read_bytes(), "replace"))
            if placing := {name: settings[name] for name in sorted(names & settings.keys())}:
                found[path] = placing
    return found


def _texts_in(text: str) -> dict[str, str]:
    """Return the attributes of an HCL file whose values are plain text."""
    texts = {}
    for entry in parse_file("backend.tfvars", text, Problems()).entries():
        if isinstance(entry, AttributeNode) and (value := as_string(entry.expr)) is not None:
            texts[entry.name] = value
    return texts
