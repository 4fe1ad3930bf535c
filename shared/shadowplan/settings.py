"""Settings, from `shadowplan.toml`, overridden by the environment.

Each top-level setting NAME is also the variable SHADOWPLAN_NAME. Lists there are separated by
commas, and `plugin_dirs` like PATH. Tables can be set only in the file.
"""

import os
import re
import tempfile
import tomllib
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NoReturn

import msgspec

from shadowplan.config.reach import Reach
from shadowplan.encoding import as_text
from shadowplan.errors import InputError, suggestion
from shadowplan.lifecycle.extensions.policies import Policy
from shadowplan.providers.credentials_entry import CredentialsEntry
from shadowplan.setting_types import Positive, Seconds, Section
from shadowplan.shadow_settings import ShadowSettings

if typing.TYPE_CHECKING:
    from shadowplan.providers.credentials import Credentials

FILE_NAME = "shadowplan.toml"
PREFIX = "SHADOWPLAN_"
EMBEDDED_FOLDER = ".shadowplan"

_FILE_VARIABLE = f"{PREFIX}CONFIG"
# Kubernetes and Docker invent such variables for a service named, say, shadowplan-console.
_INVENTED = re.compile(r"_(PORT|SERVICE)(_|$)")
_SENTRY_VARIABLES = {
    "SENTRY_DSN": "sentry_dsn",
    "SENTRY_ENVIRONMENT": "environment",
    "SENTRY_RELEASE": "release",
}


class ProcessLimits(Section, frozen=True, kw_only=True):
    max_processes: Positive = 32
    max_age_seconds: Seconds = 300
    max_calls: Positive = 100_000
    max_memory_mb: Positive = 2048


class RateLimit(Section, frozen=True, kw_only=True):
    """A limit on provider calls. Each provider configuration has its own, unless `per` differs."""

    provider: str = "*"
    types: str | tuple[str, ...] = "*"
    stacks: str | tuple[str, ...] = "*"
    per: Literal["configuration", "type", "fleet"] = "configuration"
    concurrency: Positive | None = None
    calls_per_second: Seconds | None = None
    count_plans: bool = False

    def __post_init__(self) -> None:
        if not self.concurrency and not self.calls_per_second:
            raise ValueError("A rate limit needs concurrency or calls_per_second")


class DriftWatch(Section, frozen=True, kw_only=True):
    stacks: str | tuple[str, ...] = "*"
    interval_seconds: Seconds


class RemoteState(Section, frozen=True, kw_only=True):
    """The stacks that match `stacks` may read the outputs of those that match `read`."""

    stacks: str | tuple[str, ...]
    read: str | tuple[str, ...]


class Approvals(Section, frozen=True, kw_only=True):
    """These stacks take only saved plans that `count` others have approved."""

    stacks: str | tuple[str, ...]
    count: Positive = 1


class RetentionLimits(Section, frozen=True, kw_only=True):
    days: Seconds = 30
    quiet_minutes: Seconds = 60
    max_feed_entries: Positive = 1_000_000


class Settings(Section, frozen=True, kw_only=True):
    journal_url: str = ""
    broker_url: str = ""
    findings_url: str = ""
    staging_findings_urls: tuple[str, ...] = ()  # Where retention also looks for open findings.
    key: str = ""
    url: str = ""  # Of `shadowplan web`. With it, everything goes through the API.
    token: str = ""
    plain_http_hosts: tuple[str, ...] = ()  # Besides loopback, those that get a token with no TLS.
    api_requests_per_second: Seconds = 1000  # For each token, in each `web` process.
    throwaway_journal: bool = False  # Workers take a Redis that may lose writes.
    plugin_dirs: tuple[str, ...] = ()
    python_providers: dict[str, str] = {}
    provider_processes: ProcessLimits = ProcessLimits()

    customizers: tuple[str, ...] = ()
    pre_diff_hooks: tuple[str, ...] = ()
    post_diff_hooks: tuple[str, ...] = ()
    policies: tuple[Policy, ...] = ()
    allow_provisioners: bool | None = None  # Unset: only on the embedded default.
    provisioners: dict[str, str] = {}
    credentials: tuple[CredentialsEntry, ...] = ()
    remote_states: tuple[RemoteState, ...] = ()
    approvals: tuple[Approvals, ...] = ()
    allow_paths: tuple[str, ...] = ()  # Outside a stack's folder, from which a client packs files.

    concurrency: Positive = 16  # For each queue.
    lease_seconds: Seconds = 30
    rate_limits: tuple[RateLimit, ...] = ()
    drift_watch: tuple[DriftWatch, ...] = ()
    retention: RetentionLimits = RetentionLimits()
    run_retention_days: Seconds = 7
    spool_dir: str = f"{EMBEDDED_FOLDER}/spool"
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    shadow: ShadowSettings = ShadowSettings()
    sentry_dsn: str = ""
    environment: str = ""
    release: str = ""
    console_url: str = ""
    console_token: str = ""
    console_hosts: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return "Settings(…)"  # It holds the key and passwords.

    @property
    def embedded(self) -> bool:
        return not (self.journal_url or self.url)

    @property
    def install_dir(self) -> Path:
        return self.provider_dirs[0]

    @property
    def provider_dirs(self) -> list[Path]:
        folders = [*self.plugin_dirs, f"{EMBEDDED_FOLDER}/plugins", ".terraform/providers"]
        return [Path(os.path.expanduser(folder)).absolute() for folder in folders]

    def stack_credentials(self) -> "Credentials":
        """Return the credentials of stacks, which keep confined programs from our own files."""
        from shadowplan.providers.credentials import Credentials

        private = [settings_file(os.environ), Path(self.spool_dir), Path(EMBEDDED_FOLDER)]
        private.append(Path(tempfile.gettempdir()))  # Every stack's folder is in there.
        for name, path in os.environ.items():
            if name.startswith((PREFIX, "SENTRY_DSN")) and name.endswith("_FILE") and path:
                private.append(Path(path))
        return Credentials(self.credentials, private)

    def reach(self, *, named_by_root: bool = False, recorded: bool = False) -> Reach:
        allowed = [Path(path).expanduser() for path in self.allow_paths]
        private = [settings_file(os.environ), Path(self.spool_dir), *self.provider_dirs]
        return Reach(allowed, private, named_by_root, recorded, shared_workers=not self.embedded)


def settings_file(environ: Mapping[str, str]) -> Path:
    return Path(environ.get(_FILE_VARIABLE) or FILE_NAME)


def load_settings(environ: Mapping[str, str] | None = None, **overrides: Any) -> Settings:
    environ = os.environ if environ is None else environ
    path = settings_file(environ)
    from_file = _read_file(path) if environ.get(_FILE_VARIABLE) or path.exists() else {}
    _convert(from_file, str(path))
    given = {name: value for name, value in overrides.items() if value is not None}
    found = from_file | _read_environment(environ) | given
    named = "journal_url" in found or any(
        f"{PREFIX}JOURNAL_URL{end}" in environ for end in ("", "_FILE")
    )
    if named and not str(found.get("journal_url", "")).strip():
        raise InputError(
            f"{PREFIX}JOURNAL_URL, or journal_url, is set and empty, as an unset CI secret leaves "
            "it. A new journal would create everything again. Give the URL, or unset it to use "
            "the embedded default."
        )
    _check_api_settings(found, environ, is_journal_given="journal_url" in given)
    if "journal_url" in given and "url" not in given:
        found.pop("url", None)  # A Python caller's own choice wins over the environment's.
    return _convert(found, "")


def _check_api_settings(
    found: Mapping[str, Any], environ: Mapping[str, str], *, is_journal_given: bool
) -> None:
    """Refuse half of the API's settings, which would fall back to a new, empty journal."""
    if is_journal_given or str(found.get("url", "")).strip():
        return
    meant = {f"{PREFIX}{name}{end}" for name in ("URL", "TOKEN") for end in ("", "_FILE")}
    if (
        "url" in found or "token" in found or meant & environ.keys()
    ) and "journal_url" not in found:
        raise InputError(
            f"{PREFIX}URL is empty or missing, as an unset CI secret leaves it. A new journal "
            "would create everything again. Give the API's address, or unset it and "
            f"{PREFIX}TOKEN to use the embedded default."
        )


def _read_file(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(as_text(path.read_bytes()))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check {_FILE_VARIABLE}.") from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}. Mend that line.") from None


def _read_environment(environ: Mapping[str, str]) -> dict[str, Any]:
    types = typing.get_type_hints(Settings)
    names = {f"{PREFIX}{name.upper()}": name for name in types} | _SENTRY_VARIABLES
    found: dict[str, Any] = {}
    for variable, text in environ.items():
        if (name := names.get(variable.removesuffix("_FILE"))) and variable not in names:
            if text.strip() and environ.get(plain := variable.removesuffix("_FILE"), "").strip():
                raise InputError(f"Both {plain} and {variable} are set. Unset one.")
            text = _read_secret(variable, text) if text.strip() else ""
        if name is None:
            if near := _near_variable(variable, names):
                raise InputError(f"{variable} is not a setting.{near}")
        elif text.strip():
            parts = text.split(os.pathsep if name in ("plugin_dirs", "allow_paths") else ",")
            is_list = typing.get_origin(types[name]) is tuple
            found[name] = (
                [part.strip() for part in parts if part.strip()] if is_list else text.strip()
            )
    return found


def _read_secret(variable: str, path: str) -> str:
    try:
        return as_text(Path(path).read_bytes()).strip() or _refuse_empty(variable)
    except (OSError, UnicodeError):
        raise InputError(f"{variable} names {path}, which cannot be read as text.") from None


def _refuse_empty(variable: str) -> NoReturn:
    raise InputError(f"{variable} names an empty file. Put the value in it.")


def _near_variable(variable: str, names: Mapping[str, str]) -> str:
    """Suggest the setting that a variable nearly spells. Other programs may share our prefix."""
    if not variable.startswith(PREFIX) or variable == _FILE_VARIABLE or _INVENTED.search(variable):
        return ""
    known = [name.removeprefix(PREFIX) for name in (*names, _FILE_VARIABLE) if PREFIX in name]
    near = suggestion(variable.removeprefix(PREFIX), known, cutoff=0.8)
    return near.replace('"', f'"{PREFIX}', 1)


def _convert(raw: dict[str, Any], file: str) -> Settings:
    try:
        return msgspec.convert(raw, Settings, strict=False)
    except msgspec.ValidationError as error:
        problem, _, where = str(error).partition(" - at `$")
        path = where.strip(".`")
        if unknown := re.match(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
            name = f"{path}.{unknown[1]}".lstrip(".")
            advice = _name_advice(unknown[1], path)
            raise InputError(f"{file}: {name!r} is not a setting.{advice}") from None
        if file:
            raise InputError(f"{file}: {path}: {problem}. {_value_advice(problem, path)}") from None
        name = path.partition("[")[0]
        is_table = "Expected `object`" in problem
        advice = f"Set it only in {FILE_NAME}." if is_table else _value_advice(problem, path)
        raise InputError(f"{PREFIX}{name.upper()}: {problem}. {advice}") from None


def _name_advice(name: str, table: str) -> str:
    if table and name in Settings.__struct_fields__:
        return " Move it above the first table: all that follows a [heading] belongs to it."
    fields = getattr(_type_at(table), "__struct_encode_fields__", ())
    return suggestion(name, fields) or " Remove it."


def _value_advice(problem: str, path: str) -> str:
    wanted = _type_at(path)
    if wanted is bool:
        return "Use true or false."
    if problem.startswith("Invalid enum"):
        return f"Use {' or '.join(typing.get_args(wanted))}."
    if problem == "Expected `array`, got `object`":
        return f"Head each one with two brackets: [[{path}]]."
    if problem.startswith("Expected `array`"):
        return "Put it in square brackets."
    return "See docs/settings.md."


def _type_at(path: str) -> Any:
    """Return the type of the setting at a path. For a list, that is the type of its elements."""
    found: Any = Settings
    for name in re.findall(r"\w+", re.sub(r"\[[^]]*\]", "", path)):
        fields = msgspec.structs.fields(found) if hasattr(found, "__struct_fields__") else ()
        found = {field.encode_name: field.type for field in fields}.get(name)
        while typing.get_origin(found) not in (None, Literal):
            found = next(choice for choice in typing.get_args(found) if choice is not type(None))
    return found
