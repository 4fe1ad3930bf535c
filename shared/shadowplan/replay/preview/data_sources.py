"""Which data sources a preview reads: plain look-ups, which run no program and mint nothing."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from shadowplan.addresses import parse_config_resource
from shadowplan.config.bundle import Bundle
from shadowplan.config.other_files import is_other_file
from shadowplan.config.path_arguments import FILE_PROVIDERS, PLAIN_FILE_TYPES
from shadowplan.config.remote_outputs import REMOTE_STATE
from shadowplan.lifecycle.jobs import Subject
from shadowplan.lifecycle.sensitivity import texts_in
from shadowplan.records.events import InstanceState
from shadowplan.values import exact_json
from shadowplan.values.globs import matches
from shadowplan.values.wire_value import WireValue, bare

ARCHIVE = "archive_file"
READ_PATHS = ("filename", "source_dir", "source_file")

# The clouds name their look-ups after what they look up, so these are known by what they are not.
_ACTING = re.compile(
    r"invo(cation|ke)|token|_auth$|authorization|signed_|_sas$|random_|ciphertext|_sign$|_jwt$"
    r"|session_(credentials|token)|credentials$|_export$|_sdk$|query_results|_command$"
    r"|client_config$|_kms_secret|_kms_data_key|_random$|service_account_key$|_download"
)
_LOOK_UPS = {
    "hashicorp/aws": "aws_*",
    "hashicorp/google": "google_*",
    "hashicorp/google-beta": "google_*",
    "hashicorp/azurerm": "azurerm_*",
    "hashicorp/kubernetes": "kubernetes_*",
    "hashicorp/tls": ("tls_public_key", "tls_certificate"),
    "hashicorp/cloudinit": "cloudinit_config",
    "hashicorp/null": "null_data_source",
}
# Their data sources only call an API, so no change to the repository can alter their answers.
_REMOTE_ONLY = frozenset({*_LOOK_UPS, "hashicorp/http", "hashicorp/dns", "hashicorp/vault"})


def is_plain_look_up(subject: Subject, config: WireValue, bundle: Bundle) -> bool:
    """Return whether reading the data source with this config is known to be harmless."""
    if subject.source == "hashicorp/local":
        is_file = subject.type in ("local_file", "local_sensitive_file")
        return is_file and _is_held(config.get("filename"), bundle)
    if (subject.source, subject.type) == ("hashicorp/archive", ARCHIVE):
        sources = [bare(config.get(name)) for name in ("source_dir", "source_file")]
        return all(source is None or _is_held(source, bundle) for source in sources)
    if (subject.source, subject.type) == ("hashicorp/helm", "helm_template"):
        return _is_plain_chart(config, bundle)
    is_look_up = matches(subject.type, _LOOK_UPS.get(subject.source, ()))
    return is_look_up and not _ACTING.search(subject.type)


def is_named(subject: Subject, read_data: Sequence[str]) -> bool:
    """Return whether the `read_data` setting asks for this instance to be read."""
    return subject.mode == "data" and matches(subject.type, read_data)


def reads_files(source: str, mode: str) -> bool:
    """Return whether such a block's plan can change with a file, though its config does not."""
    return source == "hashicorp/helm" or (mode == "data" and source in FILE_PROVIDERS)


def paths_last_read(states: Mapping[str, InstanceState]) -> Iterator[str]:
    """Yield the files and folders that a stack's file data sources were last given to read."""
    for address, state in states.items():
        block = parse_config_resource(address)
        if state.current and block.mode == "data" and block.type in PLAIN_FILE_TYPES:
            attributes = exact_json.loads(state.current.attributes or b"{}")
            yield from filter(None, map(attributes.get, READ_PATHS))


def may_run_a_program(source: str, mode: str, type_: str) -> bool:
    return mode == "data" and type_ != REMOTE_STATE and source not in _REMOTE_ONLY


def can_affect_a_program(paths: Iterable[str], config: WireValue) -> bool:
    """Return whether a change to these files could change what a data source's program answers.

    A program can read anything. Only Terraform's own files are taken to be of no interest to it,
    and Markdown, unless its config names them.
    """
    texts = list(texts_in(config, numbers=False))
    for path in paths:
        name = posixpath.basename(path)
        if is_other_file(path) or any(name in text for text in texts):
            return True
    return False


def not_read(type_: str) -> str:
    """Return why such an instance is not covered, with the two rules that would cover it."""
    return (
        f"data.{type_} was not read. To read it, add --read-data {type_}; to accept its recorded "
        f'answer, add [[shadow.ignore]] type = "{type_}", path = "*", reason = "…"'
    )


def _is_held(path: WireValue, bundle: Bundle) -> bool:
    """Return whether the bundle knows what is at the path, even if that is nothing."""
    path = bare(path)
    if not isinstance(path, str) or posixpath.isabs(path):
        return False
    place = posixpath.normpath(path)
    return bundle.holds(place) or (bundle.covers(place) and not bundle.withheld_by(place))


def _is_plain_chart(config: WireValue, bundle: Bundle) -> bool:
    chart, repository = bare(config.get("chart")) or "", bare(config.get("repository")) or ""
    if not (isinstance(chart, str) and isinstance(repository, str)):
        return False
    # Either can run a program, or read a folder that the chart names.
    if bare(config.get("postrender")) or bare(config.get("dependency_update")):
        return False
    if bundle.holds(posixpath.join(repository, chart)):
        return True
    # Helm takes a chart from the disk if it is there, whatever the repository.
    is_path = chart.startswith(("/", ".", "~")) or ".." in chart
    return (repository or chart).startswith(("https://", "http://", "oci://")) and not is_path
