"""What a client's settings say about the files that it may pack."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple


class Reach(NamedTuple):
    """A stack reaches its root, its modules and its git repository without any of this."""

    allowed: Sequence[Path] = ()  # The `allow_paths` setting.
    private: Sequence[Path] = ()  # Never packed, wherever they lie.
    named_by_root: bool = False  # What the root module itself names is allowed too.
    # Another tool runs the stack. It reads what `.terraformignore` names, so that is packed.
    recorded: bool = False
    # The workers are not this folder's own, so every stack's providers work in a copy of its files.
    shared_workers: bool = False
    # Paths beside the root that the variables of the stacks which will get these files name.
    likely: Sequence[str] = ()
    # By call: the source and version that those stacks have, for calls that compute them.
    likely_modules: Mapping[str, tuple[str, str]] = {}
    # The files that gave those stacks' backends their settings, from the top of the repository.
    backend_files: Sequence[str] = ()
    tofu_files: bool = True  # Terraform, unlike OpenTofu, passes over `.tofu` files.
