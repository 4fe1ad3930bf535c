"""A git repository that production runs from, and pull requests checked out beside it."""

import json
import os
import shutil
import uuid

from tests.support.git import clone, commit
from tests.support.tofu import Tofu

IGNORED = (
    ".terraform/\n.terraform.lock.hcl\n*.tfstate*\n.offline.tfrc\n*.tfplan\n*.zip\n"
    ".terragrunt-cache/\n"
)


def versions_file(versions):
    pins = (f'{n} = {{ source = "hashicorp/{n}", version = "{v}" }}\n' for n, v in versions.items())
    return f"terraform {{\nrequired_providers {{\n{''.join(pins)}}}\n}}\n"


class Repository:
    """Its stacks are on the fleet, or `recorded` from tofu. Their names start with `prefix`."""

    def __init__(self, fleet, files, *, recorded, untracked=None, links=None):
        self.fleet, self.recorded = fleet, recorded
        self.prefix = f"r{uuid.uuid4().hex[:8]}"
        self.home = fleet.folder.parent / self.prefix
        self.folder = self.home / "production"
        self.env = {}
        for name, target in (links or {}).items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).symlink_to(target)
        commit(self.folder, {".gitignore": IGNORED + "\n".join(untracked or ()), **files})
        for name, text in (untracked or {}).items():
            (self.folder / name).write_text(text)
        self._clones = 0

    def stack(self, root):
        return f"{self.prefix}-{root.replace('/', '-').strip('.') or 'top'}"

    def tofu(self, root="."):
        tool = Tofu(self.folder / root, self.fleet.plugin_dir)
        tool.env |= self.env
        return tool

    def apply(self, root=".", *options, stack=None, saved_plan=False):
        """Options are written with one dash, and paths in them are from the root."""
        stack = stack or self.stack(root)
        if not self.recorded:
            command = ("apply", ".", "--stack", stack, "--auto-approve", *options)
            return self._in(root, *command, env=self.env)
        tool = self.tofu(root)
        if not (tool.folder / ".terraform").exists():
            tool.init()
        if saved_plan:
            tool.run("plan", "-out=saved.tfplan", *options)
        options = ("saved.tfplan",) if saved_plan else ("-auto-approve", *options)
        command = ("record", "--stack", stack, "--", tool.binary, "apply", *options)
        done = self._in(root, *command, env=tool.env | self.fleet.env | self.env)
        assert "shadowplan: " not in done.stderr, done.stderr
        return done

    def commit(self, changes):
        commit(self.folder, changes)

    def pull_request(self, changes, *options):
        """Return a fresh clone with one more commit. `options` are `git clone`'s."""
        self._clones += 1
        checkout = clone(self.folder, self.home / f"pr{self._clones}", *options)
        commit(checkout, changes)
        return checkout

    def preview(self, path, *options, code=None, stacks=None, by=None):
        """Run the check from outside both checkouts, and return its JSON and exit code."""
        pattern = ("--stack", stacks or f"{self.prefix}-*")
        done = (by or self.fleet).run("preview", path, *pattern, "--json", *options, code=code)
        return Report(done, self.prefix)

    def remove(self):
        shutil.rmtree(self.home)

    def _in(self, root, *arguments, env):
        usual, self.fleet.folder = self.fleet.folder, self.folder / root
        settings = usual / "shadowplan.toml"
        named = {"SHADOWPLAN_CONFIG": os.fspath(settings)} if settings.exists() else {}
        try:
            return self.fleet.run(*arguments, env=env | named)
        finally:
            self.fleet.folder = usual


class Report(dict):
    def __init__(self, done, prefix):
        super().__init__(json.loads(done.stdout) if done.stdout else {"findings": []})
        self.code, self.text, self._prefix = done.returncode, done.text, f"{prefix}-"

    @property
    def changes(self):
        """Each finding's kind by address, but for outputs."""
        findings = [finding for finding in self["findings"] if finding["kind"] != "output"]
        return {finding["address"]: finding["kind"] for finding in findings}

    @property
    def by_stack(self):
        """Each finding's kind by ROOT/ADDRESS."""
        return {self._short(finding["job"]): finding["kind"] for finding in self["findings"]}

    @property
    def not_covered(self):
        """The reason for each ROOT/ADDRESS that is not covered."""
        return {
            self._short(example["job"]): reason["reason"]
            for reason in self["skipped_because"]
            for example in reason["examples"]
        }

    def _short(self, job):
        return job.removeprefix(self._prefix).removeprefix("top/")
