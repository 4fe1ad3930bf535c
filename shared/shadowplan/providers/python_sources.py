"""The code of a provider that is written in Python, found without running it.

That is the named module and the author's own modules that this imports, however indirectly:
those of its package, and unless it is installed, those beside it. Weak spot: a module that is
imported by a computed name is not found.
"""

import ast
import hashlib
from collections.abc import Iterator
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

from shadowplan.providers.cache import file_digest

_DottedName = tuple[str, ...]


def module_digest(module: str) -> str:
    """Return a digest of the module's code, or nothing if there is no such module."""
    _, digests = _own_files(module)
    if len(digests) <= 1:
        return "".join(digests.values())
    ordered = [digests[file] for file in sorted(digests)]
    return hashlib.sha256(" ".join(ordered).encode()).hexdigest()[: len(ordered[0])]


def top_level_code(module: str) -> set[Path]:
    """Return the top-level modules and packages that hold the module's code."""
    root, digests = _own_files(module)
    return {root / file.relative_to(root).parts[0] for file in digests}


def _own_files(module: str) -> tuple[Path, dict[Path, str]]:
    """Return the folder that the module is imported from, and the digest of each of its files."""
    spec = find_spec(module)
    if not spec or not spec.origin:
        return Path(), {}
    start, steps = Path(spec.origin), module.split(".")
    depth = len(steps) if start.stem == "__init__" else len(steps) - 1
    root = start.parents[depth]
    is_installed = root.name in ("site-packages", "dist-packages")
    digests, pending = {}, [start]
    while pending:
        file = pending.pop()
        if file in digests:
            continue
        digests[file] = file_digest(str(file))
        for name in _imports(file, file.parent.relative_to(root).parts, digests[file]):
            if name[0] == steps[0] or not is_installed:
                pending += _files(root, name)
    return root, digests


def _files(root: Path, name: _DottedName) -> Iterator[Path]:
    path = root.joinpath(*name)
    return filter(Path.is_file, (path / "__init__.py", path.with_suffix(".py")))


@lru_cache(maxsize=4096)
def _imports(file: Path, package: _DottedName, _digest: str) -> frozenset[_DottedName]:
    """Return each name that the file imports and that may be a module, except for ours."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        return frozenset()  # Starting it will say what is wrong.
    found: set[_DottedName] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found |= {tuple(alias.name.split(".")) for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else ()
            if node.module:
                base += tuple(node.module.split("."))
            found |= {base, *((*base, alias.name) for alias in node.names)}
    return frozenset(name for name in found if name and name[0] != "shadowplan")
