"""Which data sources a preview reads: plain look-ups, which run no program and mint nothing."""

import posixpath
import re
from collections.abc import Sequence

from shadowplan.config.bundle import Bundle
from shadowplan.config.path_arguments import FILE_PROVIDERS
from shadowplan.lifecycle.jobs import Subject
from shadowplan.values.globs import matches
from shadowplan.values.schema import Block
from shadowplan.values.value import Value, bare

# The clouds name their look-ups after what they look up, so these are known by what they are not.
_ACTING = re.compile(
    r"invo(cation|ke)|token|_auth$|authorization|signed_|_sas$|random_|ciphertext|_sign$|_jwt$"
    r"|session_(credentials|token)|credentials$|_export$|_sdk$|query_results|_command$"
    r"|client_config$|_kms_secret|_kms_data_key|_random$|service_account_key$|_download"
)
_BY_PROVIDER = {
    "hashicorp/aws": "aws_*",
    "hashicorp/google": "google_*",
    "hashicorp/google-beta": "google_*",
    "hashicorp/azurerm": "azurerm_*",
    "hashicorp/kubernetes": "kubernetes_*",
    "hashicorp/tls": ("tls_public_key", "tls_certificate"),
    "hashicorp/cloudinit": "cloudinit_config",
    "hashicorp/null": "null_data_source",
}


def is_plain_look_up(subject: Subject, block: Block, config: Value, bundle: Bundle | None) -> bool:
    name, source = subject.type, subject.source
    if source == "hashicorp/local" and name in ("local_file", "local_sensitive_file"):
        path = bare(config.get("filename"))
        inside = bundle and isinstance(path, str) and bundle.holds(path)
        return bool(inside)
    if source == "hashicorp/helm" and name == "helm_template":
        chart, repository = (bare(config.get(name)) or "" for name in ("chart", "repository"))
        if not (isinstance(chart, str) and isinstance(repository, str)):
            return False
        remote = (repository or chart).startswith(("https://", "http://", "oci://"))
        inside = bundle and bundle.holds(posixpath.join(repository, chart))
        # Either can run a program, or read a folder that the chart names.
        acting = bare(config.get("postrender")) or bare(config.get("dependency_update"))
        return not acting and bool(inside or (remote and not _is_path(chart)))
    return matches(name, _BY_PROVIDER.get(source, ())) and not _ACTING.search(name)


def _is_path(chart: str) -> bool:
    """Helm takes a chart from the disk if it is there, whatever the repository."""
    return chart.startswith(("/", ".", "~")) or ".." in chart


def reads_files(subject: Subject) -> bool:
    """Whether its plan can change with a file, though its config does not."""
    reading = subject.mode == "data" and subject.source in FILE_PROVIDERS
    return reading or subject.source == "hashicorp/helm"


def unread(type_: str) -> str:
    """The reason, with the two rules that end it."""
    return (
        f"data.{type_} was not read. To read it, add --read-data {type_}; to accept its recorded "
        f'answer, add [[shadow.ignore]] type = "{type_}", path = "*", reason = "…"'
    )


def is_named(subject: Subject, read_data: Sequence[str]) -> bool:
    return subject.mode == "data" and matches(subject.type, read_data)
