"""What a run is given: which bundle, and the stack's own variables. These structs are stored."""

import posixpath
from typing import Literal

import msgspec

from shadowplan.config.bundle import Bundle, Placed
from shadowplan.config.repository import RepositoryId


class Given(msgspec.Struct, frozen=True, omit_defaults=True):
    """A variable file, or the value of one variable, with where it came from.

    `origin` is a file's path as the user wrote it, `--var`, the `TF_VAR_` variable's name, or
    `variables` for Python and for a tool's saved plan. A value that is no file is the stack's own.
    """

    origin: str
    text: str
    name: str = ""  # Empty for a file.
    json: bool = False  # The text is JSON, and not what a person typed.
    automatic: bool = False  # A file that was found beside the stack's files.
    kept: bool = False  # From an earlier run, so the files may no longer declare it.
    tool_refuses: bool = False  # A file in an encoding that terraform and tofu do not read.
    withheld: tuple[str, ...] = ()  # Ephemeral variables that it set. Their values are left out.

    # The rest describes a file. It is the "code"'s if git tracks it and it matches the commit, and
    # otherwise the "stack"'s own. Before format 3 that was not noted. A "suspected" file has no
    # text: it agrees with a tool's saved plan, which may have taken its values from it.
    owner: Literal["code", "stack", "suspected", "unknown"] = "unknown"
    repository: RepositoryId | None = None
    path: str = ""  # From the top of that repository.
    committed: str = ""  # The digest of what git had at that path, if that is not `text`.

    # These describe an input of a Terragrunt unit, whose owner is the "code". See `unit_inputs.py`.
    reads: tuple[tuple[str, str], ...] = ()  # The units and outputs that it is made from.
    is_copy: bool = False  # It is one output, as it is.

    @property
    def is_file(self) -> bool:
        return not self.name

    @property
    def file_name(self) -> str:
        return posixpath.basename(self.origin)

    @property
    def is_from_environment(self) -> bool:
        return not self.is_file and self.origin == f"TF_VAR_{self.name}"

    @property
    def is_from_saved_plan(self) -> bool:
        """Whether a tool's saved plan listed it. This has a meaning only in a recorded stack."""
        return self.json and self.kept


class OtherState(msgspec.Struct, frozen=True):
    """Another tool's state file in the stack's folder, which holds resources."""

    path: str
    lineage: str
    serial: int


class Sources(msgspec.Struct, frozen=True, omit_defaults=True):
    """All that a stack is planned from: its files and its variables.

    Of `variables`, the last one wins. Format 1 has `files` in place of a `bundle`.
    """

    files: dict[str, str] = {}
    variables: tuple[Given, ...] = ()
    bundle: str = ""
    folder: str = ""  # As the user wrote it, for messages.
    cwd: str = ""
    home: str = ""
    other_states: tuple[OtherState, ...] = ()
    states: dict[str, bytes] = {}  # By path: the outputs of each state file that the stack reads.
    local: bool = False  # It was given on the embedded default, whose worker can reach `cwd`.
    rolled_out: bool = False  # A roll-out brought these files, so they were meant for many stacks.
    tofu_files: bool = True  # False if Terraform ran it, which passes over `.tofu` files.
    # The rest is known if the root module lies in a git repository, from format 3 on.
    repository: RepositoryId | None = None
    root: str = ""  # The root module's folder, from the top of the repository.
    commit: str = ""
    clean: bool = False  # Every tracked file matched the commit.
    other_files: str = ""  # See `other_files.py`. Only a stack with a data source has it.
    backend_files: dict[str, dict[str, str]] = {}  # See `backend_files.py`.
    # For a Terragrunt unit: the settings of its state's place, as `init` had or would get them.
    unit_backend: dict[str, str] = {}
    encryption_variable: bool = False  # The tool that ran it had `TF_ENCRYPTION`.

    def __repr__(self) -> str:
        return f"Sources({self.bundle or list(self.files)})"

    @property
    def inputs(self) -> object:
        """A value that is equal for the same files and variables, wherever they were given."""
        return self.files, self.bundle, [(value.name, value.text) for value in self.variables]

    def is_same_place(self, other: "Sources") -> bool:
        """Return whether both are the same root module, perhaps in two checkouts."""
        if self.repository and other.repository:
            return self.root == other.root and self.repository.is_same(other.repository)
        return self.cwd == other.cwd

    def pack(self) -> bytes:
        return msgspec.msgpack.encode(self)

    def inline_bundle(self) -> Bundle:
        files = {name: text.encode() for name, text in self.files.items()}
        return Bundle(files, {"": Placed(".", tuple(files))})


def unpack_sources(packed: bytes) -> Sources:
    return msgspec.msgpack.decode(packed, type=Sources) if packed else Sources()
