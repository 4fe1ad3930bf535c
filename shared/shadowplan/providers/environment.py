"""The environment that providers and provisioners inherit."""

import os
import re
from collections.abc import Mapping

# These hold the encryption key, Redis passwords and the Sentry DSN. Other SENTRY_* variables are
# the Sentry provider's.
_OURS = re.compile(r"(SHADOWPLAN|CELERY)_.*|SENTRY_(DSN|DSN_FILE|ENVIRONMENT|RELEASE)")
_SECRET = ("_KEY", "_URL", "_URLS", "_DSN", "_TOKEN")
# These differ between two shells of one user, and mean nothing to a provider.
_INCIDENTAL = re.compile(
    r"_|(OLD)?PWD|SHLVL|HOSTNAME|COLUMNS|LINES|WINDOWID|.*COLOR.*"
    r"|(TERM|TMUX|SSH_(CLIENT|CONNECTION|TTY)|XDG_SESSION|PYTEST_|TF_VAR_).*"
)
_CREDENTIAL = re.compile(
    r"PASSW|PASSPHRASE|SECRET|TOKEN|CREDENTIAL|APIKEY|CONNECTION_?STR"
    r"|(^|_)(KEY|AUTH|PASS|PAT|JWT|DSN|SAS)($|_)",
    re.IGNORECASE,
)
_NAMES_A_PLACE = re.compile(r"_(FILE|PATH|DIR|URL|URI|ENDPOINT|SOCK|NAME|TYPE|METHOD)$|ENDPOINT_")
_URL_PASSWORD = re.compile(r"://[^/\s:]*:([^/\s]+)@")
_SHORTEST_SECRET = 8  # A shorter value, such as "true" or "default", is more likely a setting.
_ACCOUNT = re.compile(
    r"^(AWS|ARM|AZURE|GOOGLE|CLOUDSDK|OCI|OS|VAULT|CONSUL|NOMAD|DOCKER)_|^(KUBE|PG)"
    r"|(^|_)(PROFILE|ACCOUNT|PROJECT|TENANT|REGION|ENDPOINT|ADDR|URL|HOST|USER(NAME)?)($|_)"
)


def child_environment(environment: Mapping[str, str] | None = None) -> dict[str, str]:
    inherited = os.environ if environment is None else environment
    return {name: value for name, value in inherited.items() if not _OURS.fullmatch(name)}


def telling_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that may change what a provider does."""
    inherited = child_environment(environment)
    return {name: value for name, value in inherited.items() if not _INCIDENTAL.fullmatch(name)}


def picks_an_account(name: str) -> bool:
    return bool(_ACCOUNT.search(name) or _CREDENTIAL.search(name))


def inherited_secrets() -> set[str]:
    """Return the credentials that a program could take from the worker's own environment."""
    return secrets_in(child_environment())


def secrets_in(environment: Mapping[str, str]) -> set[str]:
    """Return the values that look like credentials, by their names or as a URL's password."""
    found: set[str] = set()
    for name, value in environment.items():
        found.update(_URL_PASSWORD.findall(value))
        named = _CREDENTIAL.search(name) and not _NAMES_A_PLACE.search(name)
        if named and not os.path.exists(value):
            found.add(value)
    return {secret for secret in found if len(secret) >= _SHORTEST_SECRET}


def hide_private_variables() -> None:
    """Blank our secret variables where `ps e` and /proc/PID/environ look, but not in `os.environ`.

    Those show the memory that the process started with, which any child of ours could read.
    """
    names = [name for name in os.environ if _OURS.fullmatch(name) and name.endswith(_SECRET)]
    if not names:
        return
    import ctypes

    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_void_p
    for name in map(os.fsencode, names):
        original = getenv(name)
        os.putenv(name, os.environb[name])  # The C library moves it to the heap.
        if original and original != getenv(name):
            ctypes.memset(original, ord("*"), len(os.environb[name]))
