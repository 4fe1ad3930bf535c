"""The digest of a provider that is written in Python, found without running it.

It covers the named module and the author's own modules that this imports, however indirectly:
those of its package, and unless it is installed, those beside it. Weak spot: a module that is
imported by a computed name.
"""

import ast
import hashlib
from collections.abc import Iterator
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

from shadowplan.providers.cache import file_digest

_Name = tuple[str, ...]


def module_digest(module: str) -> str:
    """Empty if there is no such module."""
    spec = find_spec(module)
    if not spec or not spec.origin:
        return ""
    start, name = Path(spec.origin), tuple(module.split("."))
    root = start.parents[len(name) - (start.stem != "__init__")]
    installed = root.name in ("site-packages", "dist-packages")
    digests, pending = {}, [start]
    while pending:
        if (file := pending.pop()) not in digests:
            digests[file] = file_digest(str(file))
            imported = _imports(file, file.parent.relative_to(root).parts, digests[file])
            own = (one for one in imported if one[0] == name[0] or not installed)
            pending += [found for one in own for found in _files(root, one)]
    if len(digests) == 1:
        return digests[start]
    joined = " ".join(digests[file] for file in sorted(digests))
    return hashlib.sha256(joined.encode()).hexdigest()[: len(digests[start])]


def _files(root: Path, name: _Name) -> Iterator[Path]:
    path = root.joinpath(*name)
    return filter(Path.is_file, (path / "__init__.py", path.with_suffix(".py")))


@lru_cache(maxsize=4096)
def _imports(file: Path, package: _Name, _digest: str) -> frozenset[_Name]:
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        return frozenset()  # Starting it will say what is wrong.
    found: set[_Name] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found |= {tuple(one.name.split(".")) for one in node.names}
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else ()
            base += tuple(node.module.split(".")) if node.module else ()
            found |= {base, *((*base, one.name) for one in node.names)}
    return frozenset(name for name in found if name and name[0] != "shadowplan")
