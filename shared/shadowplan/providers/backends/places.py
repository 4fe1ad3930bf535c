"""Where a backend keeps a workspace's state, and one name for that place.

A `backend` block and a `terraform_remote_state` that mean the same state get the same name. It has
no credentials, so it may be shown. It has no endpoint either, because the two often come by theirs
in different ways. So equal names are no proof that a reader may see a state.
"""

import posixpath
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

DEFAULT_WORKSPACE = "default"
# Any other parameter in an address could be a token.
_NAMING_PARAMETERS = ("name", "id", "ref", "state", "workspace", "repository", "project", "key")


def s3_key(key: str, prefix: str, workspace: str) -> str:
    if workspace == DEFAULT_WORKSPACE:
        return key
    return posixpath.normpath("/".join(part for part in (prefix, workspace, key) if part))


def gcs_object(prefix: str, workspace: str) -> str:
    return posixpath.normpath(posixpath.join(prefix.lstrip("/"), f"{workspace}.tfstate"))


def azure_blob(key: str, workspace: str) -> str:
    return key if workspace == DEFAULT_WORKSPACE else f"{key}env:{workspace}"


def local_path(config: Mapping[str, object], workspace: str) -> str:
    """Return the path of the file that the `local` backend keeps, from the root module."""
    if workspace == DEFAULT_WORKSPACE:
        return posixpath.normpath(str(config.get("path") or "terraform.tfstate"))
    folder = config.get("workspace_dir") or "terraform.tfstate.d"
    return posixpath.normpath(f"{folder}/{workspace}/terraform.tfstate")


def place_of(
    backend: str,
    config: Mapping[str, Any],
    workspace: str,
    environment: Mapping[str, str] = {},
    folder: str = "",
) -> str:
    """Return the name of a state's place, or nothing if the config does not say enough.

    `folder` is the root module's absolute path, which only the `local` backend needs.
    """
    texts = {name: value for name, value in config.items() if isinstance(value, str)}
    workspace = workspace or DEFAULT_WORKSPACE
    match backend, texts:
        case "s3", {"bucket": bucket, "key": key}:
            prefix = texts.get("workspace_key_prefix", "env:")
            return f"s3://{bucket}/{s3_key(key, prefix, workspace)}"
        case "gcs", {"bucket": bucket}:
            return f"gs://{bucket}/{gcs_object(texts.get('prefix', ''), workspace)}"
        case "azurerm", {"storage_account_name": account, "container_name": container, "key": key}:
            return f"azurerm://{account}/{container}/{azure_blob(key, workspace)}"
        case "http", _:
            return _address(texts.get("address") or environment.get("TF_HTTP_ADDRESS", ""))
        case "local", _ if folder:
            return posixpath.normpath(posixpath.join(folder, local_path(texts, workspace)))
    return ""


def _address(url: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        return ""
    naming = [pair for pair in parse_qsl(parts.query) if pair[0].lower() in _NAMING_PARAMETERS]
    host = parts.netloc.rpartition("@")[2].lower()
    return parts._replace(netloc=host, query=urlencode(sorted(naming)), fragment="").geturl()
