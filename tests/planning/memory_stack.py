"""A stack of `terraform_data` resources, planned and applied in memory by the real planner."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

from shadowplan.config.gather import gather, read_given
from shadowplan.lifecycle.engine import run_job
from shadowplan.lifecycle.provider import APPLY
from shadowplan.planning.basis import basis_of
from shadowplan.planning.jobs import Performer
from shadowplan.planning.memory import Memory, MemoryRun
from shadowplan.planning.model import Goal
from shadowplan.planning.moves import find_moves
from shadowplan.providers.builtin.provider import BuiltinProvider, builtin_schemas
from shadowplan.providers.builtin.remote_state import FoundState


def hcl(text):
    """Expand the tables' shorthand: `@a` is terraform_data.a, and `;` ends a line."""
    text = re.sub(r"(?<![\w\].])@(\w+) \{", r'resource "terraform_data" "\1" {', text)
    text = re.sub(r"\?(\w+) \{", r'data "terraform_remote_state" "\1" {;backend = "local";', text)
    text = text.replace("{ ", "{\n").replace(" }", "\n}")
    return text.replace("@", "terraform_data.").replace(";", "\n")


def short(address):
    return address.replace("data.terraform_remote_state.", "?").replace("terraform_data.", "@")


class MemoryStack(Performer):
    """It is its own world and performer. `failing` holds the jobs that fail, as in `create @a`."""

    has_hooks = False

    def __init__(self):
        self.states = {}
        self.outputs = {}
        self.failing = set()
        self.performed = []
        self._runs = 0

    def plan(self, main, child="", **goal):
        """Plan these files, and return each change by its short address. Errors are raised."""
        with TemporaryDirectory() as folder:
            Path(folder, "m").mkdir()
            Path(folder, "m/main.tf").write_text(hcl(child))
            Path(folder, "main.tf").write_text(hcl(main))
            found = gather(folder, read_given(), environ={})
        self._runs += 1
        for option in ("targets", "replace"):
            goal[option] = tuple(map(hcl, goal.get(option, ())))
        moved_from = find_moves(found.config, self.states)
        wanted = Goal("stack", run=f"run-{self._runs}", moved_from=moved_from, **goal)
        basis = basis_of(wanted, found.config, found.sources, self)
        self.run = MemoryRun(basis, Memory(self.states), self)
        walk = self.run.plan()
        self.saved = self.run.save_plan(walk, self.outputs)
        if self.saved is None:
            raise next(iter(walk.errors.values()))
        self.plans = {
            short(plan.address) + " deposed" * bool(plan.slot): plan
            for job, plan in self.run.memory.plans.items()
            if job not in self.saved.withheld
        }
        return {name: plan.action for name, plan in self.plans.items() if plan.action != "no-op"}

    def apply(self, main, child="", **goal):
        """Plan and apply these files, and return the calls that changed something, in order."""
        self.plan(main, child, **goal)
        self.performed = []
        _, closed = self.run.apply(self.saved)
        self.states, self.outputs = dict(self.run.memory.states()), closed.outputs
        return self.performed

    def perform(self, job, task, before_call):
        name = f"{job.operation} {short(job.address)}"
        provider = BuiltinProvider(lambda *_: FoundState({}))

        def call(method, request):
            if method == APPLY:
                self.performed.append(name)
                if name in self.failing:
                    failure = {"severity": "error", "summary": "Told to fail"}
                    return {"diagnostics": [failure], "new_state": request["prior_state"]}
            return provider.call(method, request)

        return run_job(task.job, task.schema, SimpleNamespace(call=call))

    def customizes(self, type_):
        return False

    def build(self, source):
        return SimpleNamespace(source=source, version="1", digest="builtin")

    def schemas(self, source):
        return builtin_schemas()

    def digest(self, data):
        return data.hex()

    def note_secrets(self, texts):
        pass
