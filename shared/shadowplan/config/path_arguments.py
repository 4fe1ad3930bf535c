"""Which of a provider's arguments are paths.

No schema says so. The providers whose whole job is files are listed here, and for any other the
argument's name decides. Weak spot: a provider that writes a new file to a bare relative path, from
an argument whose name does not suggest one, is not noticed until that file exists.
"""

import re
from typing import Literal

# "maybe" is for names such as `path`, which more often belong to a remote API than to the disk.
Role = Literal["read", "write", "run", "maybe"]

# They always work in the stack's folder.
FILE_PROVIDERS = frozenset({"hashicorp/local", "hashicorp/archive", "hashicorp/external"})
# These open the paths that they are given, and nothing beside them.
PLAIN_FILE_TYPES = frozenset({"local_file", "local_sensitive_file", "archive_file"})

_RUN = re.compile(r"working_dir(ectory)?|program")
_WRITE = re.compile(r"output_(path|file|filename|dir|directory)|destination_dir")
_READ = re.compile(r"filename|chart|source_(dir|file|path)|config_paths?|file_path|zip_file")
_MAYBE = re.compile(r"source|context|file_name|(.*_)?(paths?|files?|filename|dir|directory)")
_LEADING_UP = re.compile(r"(?<![\w./])\.\./[\w./@+-]{1,500}")
_WORD = re.compile(r"""[^\s'"`=;&|<>(),]+""")


def role_of(mode: str, type_: str, name: str, *, nested: bool = False) -> Role | None:
    """Return what a provider does with an argument, or None if it is no path."""
    if type_ in ("local_file", "local_sensitive_file"):
        if name == "filename":
            return "write" if mode == "managed" else "read"
        return "read" if name == "source" else None
    if nested and name == "filename":
        return None  # The name of a part of something, such as an archive or a cloud-init file.
    if nested and name == "context":
        return "read"  # Of a container's build.
    if _RUN.fullmatch(name) or (type_, name) == ("external", "query"):
        return "run"
    if _WRITE.fullmatch(name):
        return "write"
    if _READ.fullmatch(name):
        return "read"
    return "maybe" if _MAYBE.fullmatch(name) else None


def may_be_path(text: str) -> bool:
    return 0 < len(text) < 4096 and "\n" not in text and "://" not in text


def paths_leading_up(text: str) -> set[str]:
    """Return the words of a variable file or a value that look like paths to beside the root."""
    return set(_LEADING_UP.findall(text))


def words_of(command: str) -> list[str]:
    """Return the pieces of a command line that could each be a path."""
    return _WORD.findall(command)
