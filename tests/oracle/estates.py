"""Seeded estates: a few stacks that read each other's outputs, and one commit to them."""

import random
from typing import NamedTuple

SECRET = "s3cr3t-5d1e7720ab"

_WAYS_TO_READ = (
    "data.terraform_remote_state.{source}.outputs.{name}",
    'data.terraform_remote_state.{source}.outputs["{name}"]',
    "local.{source}.{name}",
    'lookup(local.{source}, "{name}", null)',
    "module.{source}.all.{name}",
)
# The last two give the same text for most changed values, which only an apply can show.
_WAYS_TO_USE = (
    "{}",
    "{}",
    '"${{{}}}-x"',
    "upper({})",
    "tostring(length({}))",
    '({} == "" ? "a" : "b")',
)
_PASS_ON = 'variable "all" {}\noutput "all" { value = var.all }\n'
_EDITS = {
    "a constant": ('label = "one"', 'label = "two"'),
    "a replacement": ('generation = "1"', 'generation = "2"'),
    "a longer list": ('zones = ["a", "b"]', 'zones = ["a", "b", "c"]'),
    "a shorter list": ('zones = ["a", "b"]', 'zones = ["b"]'),
    "a secret": (f"{SECRET}-old", f"{SECRET}-new"),
    "a new output": ("locals {", 'output "added" { value = 1 }\nlocals {'),
    "a comment": ("locals {", "# Nothing changes.\nlocals {"),
}


class Root(NamedTuple):
    name: str
    recorded: bool
    sources: list[str]


class Estate:
    """`roots` are in an order in which each one reads only those before it."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        count = self.random.randint(3, 5)
        # A tool cannot read a managed stack's state file, so the recorded stacks come first.
        recorded = self.random.choice([0, 0, count, self.random.randint(1, count - 1)])
        self.roots, self.files = [], {"modules/pass_on/main.tf": _PASS_ON}
        for number in range(count):
            earlier = [root.name for root in self.roots]
            sources = self.random.sample(earlier, min(number, self.random.randint(1, 2)))
            self.roots.append(Root(f"s{number}", number < recorded, sources))
            self.files[f"s{number}/main.tf"] = self._main(sources)

    def reads(self, stack_of=None):
        """Return each root's reads. Without `stack_of`, they all name state files."""
        managed = {root.name for root in self.roots if stack_of and not root.recorded}
        files = {}
        for root in self.roots:
            blocks = ["# What this root reads."]
            for source in root.sources:
                place = f'backend = "local"\nconfig = {{ path = "../{source}/terraform.tfstate" }}'
                if source in managed:
                    place = f'backend = "shadowplan"\nconfig = {{ stack = "{stack_of(source)}" }}'
                blocks.append(f'data "terraform_remote_state" "{source}" {{\n{place}\n}}')
            files[f"{root.name}/reads.tf"] = "\n".join(blocks) + "\n"
        return files

    def commit(self):
        """Return the edit of each changed root, and the changed files."""
        sources = sorted({source for root in self.roots for source in root.sources})
        edited = self.random.sample(sources, min(len(sources), self.random.choice([1, 1, 2])))
        weighted = [*_EDITS, *["a constant", "a replacement"] * 4]
        edits = {name: self.random.choice(weighted) for name in edited}
        changes = {}
        for name, edit in edits.items():
            path = f"{name}/main.tf"
            changes[path] = self.files[path].replace(*_EDITS[edit], 1)
        return edits, changes

    def _main(self, sources):
        choose = self.random.choice
        blocks = [
            'locals {\nlabel = "one"\ngeneration = "1"\nzones = ["a", "b"]\n}',
            'resource "terraform_data" "base" { triggers_replace = local.generation }',
        ]
        texts = ["local.label", "terraform_data.base.id"]
        zones, key = "local.zones", f'"{SECRET}-old"'
        for source in sources:
            way = choose(_WAYS_TO_READ)
            outputs = f"data.terraform_remote_state.{source}.outputs"
            if "local." in way:
                blocks.append(f"locals {{ {source} = {outputs} }}")
            if "module." in way:
                blocks.append(
                    f'module "{source}" {{\nsource = "../modules/pass_on"\nall = {outputs}\n}}'
                )
            for name in ("first", "second"):
                texts += [way.format(source=source, name=name)] * 2
            texts.append(way.format(source=source, name="both") + choose([".id", ".label"]))
            zones = choose([zones, way.format(source=source, name="zones")])
            key = choose([key, way.format(source=source, name="key")])

        def text():
            return choose(_WAYS_TO_USE).format(choose(texts))

        for number in range(self.random.randint(1, 3)):
            argument = choose(["input", "triggers_replace"])
            blocks.append(f'resource "terraform_data" "r{number}" {{ {argument} = {text()} }}')
            result = "output" if argument == "input" else "id"
            texts.append(f"terraform_data.r{number}.{result}")
        blocks += [
            f'resource "terraform_data" "zone" {{\nfor_each = toset({zones})\ninput = {text()}\n}}',
            f'resource "terraform_data" "login" {{ triggers_replace = sensitive({key}) }}',
            f'output "first" {{ value = "${{local.label}}/${{{text()}}}" }}',
            f'output "second" {{ value = {choose([text(), "terraform_data.base.id"])} }}',
            'output "both" { value = { id = terraform_data.base.id, label = local.label } }',
            f'output "zones" {{ value = {zones} }}',
            f'output "key" {{\nvalue = {key}\nsensitive = true\n}}',
        ]
        return "\n".join(blocks) + "\n"
