"""A scope for single expressions: locals, resources that are not yet created, and one folder."""

from pathlib import Path

from shadowplan.language.evaluate import evaluate
from shadowplan.language.failures import EvalError
from shadowplan.language.functions import FunctionError
from shadowplan.language.limits import Budget
from shadowplan.language.references import references
from shadowplan.language.syntax import parse_expression
from shadowplan.values.language_value import object_val, string, unknown
from shadowplan.values.types import STRING

CASES = Path(__file__).parents[2] / "cases"


class Folder:
    home = "/home/someone"

    def __init__(self, path=CASES, applying=False):
        self.path, self.cwd, self.applying = path, str(path), applying
        self.files = self

    def left_out(self, folder):
        return []

    def read_file(self, path):
        return (self.path / path).read_bytes()

    def file_kind(self, path):
        found = self.path / path
        return "dir" if found.is_dir() else "file" if found.exists() else None

    def list_files(self, folder):
        top = self.path / folder
        return [str(one.relative_to(top)) for one in top.rglob("*") if one.is_file()]

    def plan_timestamp(self):
        return string("2030-01-02T03:04:05Z")

    def impure(self, site, name, args, make):
        return make() if self.applying else unknown(STRING)


class Inputs:
    def __init__(self, host=None, **values):
        self.host, self.values = host or Folder(), values

    def value(self, source, budget=None):
        self.budget = budget or Budget()
        expr = parse_expression(source)
        for reference in references(expr):  # A stack's static checks do this, also under `try`.
            self.resolve(reference)
        return evaluate(expr, self)

    def resolve(self, reference):
        if reference.root == "local" and reference.steps and reference.steps[0] in self.values:
            return self.values[reference.steps[0]], 1
        if reference.steps[:1] == ("later",):
            return object_val({"id": unknown(STRING)}), 1
        raise EvalError(reference.span, "There is no such name.")

    def provider_function(self, name, args):
        raise FunctionError("There is no such provider.")
