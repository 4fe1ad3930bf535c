"""import-linter keeps the packages in layers. This keeps the modules within one from circling."""

import ast
from pathlib import Path

from shadowplan.config.ordering import order

TOP = Path(__file__).parents[1]
# A string holds templates, which hold expressions. A template function compiles its template.
RECURSIVE = [
    {
        f"shadowplan.language.syntax.{name}"
        for name in ("tree", "embedded", "expressions", "templates")
    },
    {f"shadowplan.language.evaluate.{name}" for name in ("calls", "compiler")},
]


def imported_by(path, modules):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in modules else node.module


def test_only_the_parser_and_the_evaluator_import_in_a_circle():
    modules = {}
    for folder in ("shared", "workers"):
        for path in (TOP / folder).rglob("*.py"):
            name = ".".join(path.relative_to(TOP / folder).with_suffix("").parts)
            modules[name.removesuffix(".__init__")] = path
    needs = {name: modules.keys() & imported_by(path, modules) for name, path in modules.items()}
    _, circles = order(needs)
    assert circles
    assert [circle for circle in circles if not any(set(circle) <= own for own in RECURSIVE)] == []
