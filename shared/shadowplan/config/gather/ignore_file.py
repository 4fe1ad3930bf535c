"""`.terraformignore`, whose rules are Terraform's and not git's.

A pattern matches at any depth unless it starts with a slash, even if it has one in the middle. The
last line that matches decides, so `!` takes a file back from a folder that an earlier line named.
"""

from pathlib import Path

from shadowplan.encoding import as_text
from shadowplan.errors import InputError
from shadowplan.language.problems import printable

NAME = ".terraformignore"


class IgnoreFile:
    def __init__(self, file: Path) -> None:
        from pathspec import PathSpec

        try:
            lines = [line.strip() for line in as_text(file.read_bytes(), "replace").splitlines()]
            patterns = [_anchored(line) for line in lines if line.strip("!") and line[0] != "#"]
            self._spec = PathSpec.from_lines("gitignore", patterns)
        except (OSError, ValueError) as error:
            raise InputError(printable(f"{file} cannot be used: {error}. Correct it.")) from None
        self.takes_back = any(pattern.startswith("!") for pattern in patterns)

    def ignores(self, path: str, *, is_folder: bool) -> bool:
        return self._spec.match_file(f"{path}/" if is_folder else path)


def ignore_file_in(folder: Path) -> IgnoreFile | None:
    return IgnoreFile(folder / NAME) if (folder / NAME).is_file() else None


def _anchored(line: str) -> str:
    """Return the pattern that means to git what the line means to Terraform."""
    negation = "!" if line.startswith("!") else ""
    pattern = line.removeprefix("!")
    return negation + (pattern if pattern.startswith("/") else f"**/{pattern}")
