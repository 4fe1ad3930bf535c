"""Seeded repositories as teams have them, each with the commits that could be made to it."""

import json
import posixpath
import random

from tests.support.checkouts import versions_file
from tests.support.parts import CURRENT

SECRET = "planted-secret"
# Where a variable's value may be written. Paths are from the root, or with "/" from the top.
TRACKED_AUTOMATIC = (
    "terraform.tfvars",
    "terraform.tfvars.json",
    "a.auto.tfvars",
    "z.auto.tfvars.json",
)
TRACKED_BY_OPTION = ("env/prod.tfvars", "/shared/common.tfvars")
LINKED = "/shared/linked.tfvars"
UNTRACKED = ("own.auto.tfvars", "/own.tfvars")
BY_OPTION = (*TRACKED_BY_OPTION, "/own.tfvars", "-var")
POSITIONS = (*TRACKED_AUTOMATIC, *TRACKED_BY_OPTION, LINKED, *UNTRACKED, "-var", "TF_VAR")


class Generated:
    """`files`, `links` and `untracked` are by path from the top.

    Each of `edits` is a function that returns a commit's changes. There, None deletes a file, and a
    `Link` makes a symbolic link.
    """

    def __init__(self, seed):
        self.random = chance = random.Random(seed)
        self.root = chance.choice([".", "live", "envs/prod"])
        self.up = posixpath.relpath(".", self.root)
        self.recorded = chance.random() < 0.5
        self.saved_plan = self.recorded and chance.random() < 0.2
        self.files, self.links, self.untracked = {}, {}, {}
        self.options, self.environment, self.providers = [], {}, set()
        self.edits = {}
        self._variables()
        self._code()
        for feature, share in FEATURES:
            if chance.random() < share:
                feature(self)
        pins = {name: CURRENT[name] for name in sorted(self.providers)}
        self.files[self.path("versions.tf")] = versions_file(pins)
        self.offer("readme", "/README.md", "Notes\n")
        self.offer("readme in the root", "NOTES.md", "Notes\n")
        self.offer("comment", "comment.tf", "# A comment.\n")

    def commit(self):
        """Return the names of one or two edits, and their changes."""
        names = self.random.sample(sorted(self.edits), self.random.choice([1, 1, 2]))
        changes = {}
        for name in names:
            changes = self.edits[name]() | changes
        return names, changes

    def path(self, name):
        return name[1:] if name[0] == "/" else posixpath.normpath(f"{self.root}/{name}")

    def write(self, name, text):
        self.files[self.path(name)] = text

    def link(self, name, target):
        self.links[self.path(name)] = self.link_text(name, target)

    def link_text(self, name, target):
        return posixpath.relpath(self.path(target), posixpath.dirname(self.path(name)) or ".")

    def offer(self, edit, name, text):
        self.edits[edit] = lambda: {self.path(name): text}

    def offer_replacing(self, edit, name, old, new):
        assert old in self.files[self.path(name)]
        self.offer(edit, name, self.files[self.path(name)].replace(old, new))

    def user(self, name, expression, repetition=""):
        """Return a resource or an output that changes with the expression."""
        argument = self.random.choice(["input", "triggers_replace", "value"])
        if argument == "value" and not repetition:
            return f'output "{name}" {{\n  value = {expression}\n}}\n'
        argument = "input" if argument == "value" else argument
        return (
            f'resource "terraform_data" "{name}" {{\n{repetition}\n{argument} = {expression}\n}}\n'
        )

    def _variables(self):
        chance, names = self.random, ["a", "b", "c"]
        values = {}
        for position in chance.sample(POSITIONS, chance.randint(1, 5)):
            values[position] = {
                name: f"{name}{POSITIONS.index(position)}"
                for name in chance.sample(names, chance.randint(1, 2))
            }
        # tofu refuses a saved plan in which an option overrode a value that needs no option.
        by_option = {name for at in values if at in BY_OPTION for name in values[at]}
        if any(by_option & values[at].keys() for at in values if at not in BY_OPTION):
            self.saved_plan = False
        declarations = [f'variable "{name}" {{ default = "{name}-default" }}\n' for name in names]
        users = [self.user(f"var_{name}", f"var.{name}") for name in names]
        self.write("variables.tf", "".join(declarations + users))
        self.write("env/dev.tfvars", 'a = "dev"\n')
        self.offer_replacing("default", "variables.tf", '"b-default"', '"b-other"')
        self.offer("another environment's file", "env/dev.tfvars", 'a = "edited"\n')
        self.offer("new automatic file", "m.auto.tfvars", f'{chance.choice(names)} = "new"\n')
        for position in sorted(values, key=POSITIONS.index):
            self._place_values(position, values[position], chance.choice(names))

    def _place_values(self, position, values, edited):
        if position == "-var":
            self.options += [f"-var={name}={value}" for name, value in values.items()]
            return
        if position == "TF_VAR":
            self.environment = {f"TF_VAR_{name}": value for name, value in values.items()}
            return
        path = self.path(position)
        if position in BY_OPTION:
            self.options.append(f"-var-file={posixpath.relpath(path, self.root)}")
        if position in UNTRACKED:
            self.untracked[path] = _variable_file(position, values)
            return
        self.files[path] = _variable_file(position, values)
        if position == LINKED:
            self.link("linked.auto.tfvars", LINKED)
        fewer = dict(list(values.items())[1:]) or {edited: "only"}
        self.offer(
            f"set in {position}", position, _variable_file(position, values | {edited: "set"})
        )
        self.offer(f"unset in {position}", position, _variable_file(position, fewer))
        if position in TRACKED_AUTOMATIC:
            self.offer(f"delete {position}", position, None)

    def _code(self):
        many = 'resource "terraform_data" "many" {\n  count = 2\n  input = count.index\n}\n'
        named = 'resource "terraform_data" "old" {}\n'
        self.write("main.tf", many + named + 'output "fixed" { value = 1 }\n')
        renamed = named.replace("old", "new")
        move = "moved {\n  from = terraform_data.old\n  to = terraform_data.new\n}\n"
        self.offer_replacing("count", "main.tf", "= 2", f"= {self.random.choice([1, 3])}")
        self.offer_replacing("rename", "main.tf", named, renamed)
        self.offer_replacing("move", "main.tf", named, renamed + move)
        self.offer_replacing("output", "main.tf", "value = 1", "value = 2")
        if self.random.random() < 0.3:
            self.offer("mistake", "mistake.tf", 'output "wrong" { value = file("missing") }\n')


class Link(str):
    """The target of a symbolic link, in a commit's changes."""


def _variable_file(name, values):
    if name.endswith(".json"):
        return json.dumps(values)
    return "".join(f'{variable} = "{value}"\n' for variable, value in values.items())


def shared_file(made):
    path = made.random.choice(["UP/shared/name.txt", "${path.module}/UP/shared/name.txt"])
    made.write("shared.tf", made.user("shared", f'file("{path.replace("UP", made.up)}")'))
    made.write("/shared/name.txt", "one")
    made.write("/shared/unread.txt", "one")
    made.offer("shared file", "/shared/name.txt", "two")
    made.offer("unread file", "/shared/unread.txt", "two")


def linked_file(made):
    made.write("linked.tf", made.user("linked", 'filesha256("policy.json")'))
    made.write("/policies/one.json", "1")
    made.write("/policies/two.json", "2")
    made.link("policy.json", "/policies/one.json")
    made.offer("link's target", "/policies/one.json", "3")
    made.offer("link", "policy.json", Link(made.link_text("policy.json", "/policies/two.json")))


def file_by_variable(made):
    """The stack's own value picks the file, and the pull request's checkout does not know it."""
    expression = f'file("{made.up}/sizes/${{var.size}}.txt")'
    made.write("size.tf", 'variable "size" { default = "small" }\n' + made.user("size", expression))
    made.write("/sizes/small.txt", "1")
    made.write("/sizes/large.txt", "9")
    made.options.append("-var=size=large")
    made.offer("chosen file", "/sizes/large.txt", "8")
    made.offer("file not chosen", "/sizes/small.txt", "2")


def path_in_a_variable(made):
    made.write("path.tf", 'variable "conf" {}\n' + made.user("conf", "file(var.conf)"))
    made.write("/confs/prod.yaml", "1")
    made.write("/confs/next.yaml", "2")
    made.offer("file that a variable names", "/confs/prod.yaml", "3")
    if made.random.random() < 0.3:
        made.options.append(f"-var=conf={made.up}/confs/prod.yaml")
        return
    made.write("env/conf.tfvars", f'conf = "{made.up}/confs/prod.yaml"\n')
    made.options.append("-var-file=env/conf.tfvars")
    made.offer_replacing("path in a variable", "env/conf.tfvars", "prod.yaml", "next.yaml")


def untracked_file(made):
    made.write("generated.tf", made.user("generated", 'file("generated.txt")'))
    made.untracked[made.path("generated.txt")] = "production's own"


def template(made):
    expression = 'templatefile("${path.module}/boot.tftpl", { name = var.a })'
    made.write("template.tf", made.user("boot", expression))
    made.write("boot.tftpl", f'#!/bin/sh\necho ${{name}} ${{file("{made.up}/parts/tail.sh")}}\n')
    made.write("/parts/tail.sh", "exit 0")
    made.offer_replacing("template", "boot.tftpl", "echo", "printf")
    made.offer("file that a template reads", "/parts/tail.sh", "exit 1")


def listed_files(made):
    folder = f"{made.up}/rules"
    each = f'for_each = fileset("{folder}", "*.yaml")'
    made.write("rules.tf", made.user("rule", f'yamldecode(file("{folder}/${{each.key}}"))', each))
    made.write("/rules/a.yaml", "port: 1\n")
    made.write("/rules/b.yaml", "port: 2\n")
    made.offer("listed file", "/rules/a.yaml", "port: 3\n")
    made.offer("comment in a listed file", "/rules/a.yaml", "# Why.\nport: 1\n")
    made.offer("new listed file", "/rules/c.yaml", "port: 4\n")
    made.offer("deleted listed file", "/rules/b.yaml", None)


def module(made):
    call = f'module "app" {{\n  source = "{made.up}/modules/app"\n  name = var.b\n}}\n'
    made.write("module.tf", call + made.user("from_module", "module.app.label"))
    inner = made.user("own", '[var.name, file("${path.module}/../../settings/app.txt")]')
    label = 'output "label" { value = "app-${var.name}" }\n'
    made.write("/modules/app/main.tf", 'variable "name" {}\n' + inner + label)
    made.write("/settings/app.txt", "one")
    made.offer_replacing("module", "/modules/app/main.tf", '"app-', '"web-')
    made.offer("module's file", "/settings/app.txt", "two")
    made.offer("module's readme", "/modules/app/README.md", "Notes\n")


def absolute_path(made):
    made.write("where.tf", made.user("where", '[path.cwd, abspath("${path.module}/x")]'))


def archive(made):
    made.providers.add("archive")
    block = f"""data "archive_file" "code" {{
      type        = "zip"
      source_dir  = "${{path.module}}/{made.up}/src"
      output_path = "${{path.module}}/code.zip"
      excludes    = ["notes.txt"]
    }}
    """
    made.write("archive.tf", block + made.user("function", "data.archive_file.code.output_md5"))
    made.write("/src/main.py", "one")
    made.write("/src/notes.txt", "one")
    made.write("/lib/util.py", "one")
    made.link("/src/util.py", "/lib/util.py")
    made.offer("archived file", "/src/main.py", "two")
    made.offer("new archived file", "/src/new.py", "new")
    made.offer("archived link's target", "/lib/util.py", "two")
    made.offer("excluded file", "/src/notes.txt", "two")


def sensitive_variable(made):
    variable = 'variable "password" { sensitive = true }\n'
    login = 'resource "terraform_data" "login" { input = "admin:${var.password}" }\n'
    made.write("secret.tf", variable + login)
    made.offer_replacing("text beside a secret", "secret.tf", "admin:", "root:")
    if made.random.random() < 0.5:
        made.options.append(f"-var=password={SECRET}-one")
    else:
        made.write("secret.auto.tfvars", f'password = "{SECRET}-one"\n')
        made.offer_replacing("secret", "secret.auto.tfvars", "-one", "-two")


def random_password(made):
    made.providers.add("random")
    password = 'resource "random_password" "db" {\n  length = 16\n  keepers = { c = var.c }\n}\n'
    follower = 'resource "terraform_data" "db" { input = random_password.db.result }\n'
    made.write("password.tf", password + follower)
    made.offer_replacing("password's length", "password.tf", "16", "20")


def deferred_read(made):
    gate = 'resource "terraform_data" "gate" { input = "first-${var.c}" }\n'
    if made.random.random() < 0.5:
        made.providers.add("local")
        waiting = "depends_on = [terraform_data.gate]"
        read = f'data "local_file" "late" {{\nfilename = "late.txt"\n{waiting}\n}}\n'
        made.write("deferred.tf", gate + read + made.user("late", "data.local_file.late.content"))
        made.write("late.txt", "one")
        made.offer("file of a deferred read", "late.txt", "two")
    else:
        made.providers.add("cloudinit")
        part = 'part { content = "boot ${terraform_data.gate.output}" }'
        read = f'data "cloudinit_config" "late" {{\n{part}\n}}\n'
        user = made.user("late", "data.cloudinit_config.late.rendered")
        made.write("deferred.tf", gate + read + user)
        made.offer_replacing("config of a deferred read", "deferred.tf", "boot ", "start ")
    made.offer_replacing("what defers a read", "deferred.tf", "first-", "second-")


def remote_state(made):
    outputs = {name: {"value": name, "type": "string"} for name in ("old", "new")}
    state = {"version": 4, "serial": 1, "lineage": "net", "outputs": outputs, "resources": []}
    made.write("/net/README.md", "")
    made.untracked["net/terraform.tfstate"] = json.dumps(state)
    config = f'config = {{ path = "{made.up}/net/terraform.tfstate" }}'
    block = f'data "terraform_remote_state" "net" {{\n backend = "local"\n {config}\n}}\n'
    made.write("net.tf", block + made.user("net", "data.terraform_remote_state.net.outputs.old"))
    made.offer_replacing("another output", "net.tf", "outputs.old", "outputs.new")


# Each with the share of repositories that have it. Those that need a provider cost the most.
FEATURES = (
    (shared_file, 0.4),
    (linked_file, 0.3),
    (file_by_variable, 0.3),
    (path_in_a_variable, 0.2),
    (untracked_file, 0.2),
    (template, 0.3),
    (listed_files, 0.3),
    (module, 0.3),
    (absolute_path, 0.2),
    (sensitive_variable, 0.3),
    (remote_state, 0.3),
    (archive, 0.2),
    (random_password, 0.1),
    (deferred_read, 0.2),
)
