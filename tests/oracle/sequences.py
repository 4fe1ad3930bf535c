"""Seeded series of configs, each a few edits away from the one before.

A block keeps a seed for each of its members, and an edit changes one. A reference is drawn when the
member is, and is written as plain text while its target is missing or comes later, so that no
config has a cycle and yet dependencies can turn around between steps.
"""

import random
from dataclasses import dataclass, field

from tests.oracle import lab

_WORDS = ("a", "b", "c", "é")
_KEYS = ("x", "y", "z")
_TROUBLES = ("gone", "edited", "fail-create", "fail-halfway", "fail-update", "fail-delete")
_LAB_MEMBERS = (
    *("zone", "size", "note", "secret", "password", "tags", "groups", "aliases", "extra"),
    *("mounts", "grants", "limits", "rule", "route", "disk", "log"),
)


@dataclass(frozen=True)
class _Kind:
    members: tuple
    exports: tuple
    ignorable: tuple = ()
    weight: int = 1


_LAB_IGNORABLE = (*_LAB_MEMBERS, 'tags["pin"]', 'tags["x"]', "route[0].via", "aliases[1]")
_KINDS = {
    "lab_thing": _Kind(_LAB_MEMBERS, ("id", "revision", "note", "secret"), _LAB_IGNORABLE, 8),
    "lab_legacy": _Kind(_LAB_MEMBERS, ("id", "revision", "note"), _LAB_IGNORABLE, 2),
    "data.lab_lookup": _Kind(("key", "tags", "filter"), ("answer",), weight=2),
    "null_resource": _Kind(("triggers",), ("id",), ("triggers", 'triggers["x"]')),
    "random_bytes": _Kind(("keepers",), ("hex",), ("keepers", 'keepers["x"]')),
    "random_shuffle": _Kind(("input", "keepers"), ("result[0]",), ("input", "input[0]")),
    "time_offset": _Kind(("offset_days", "triggers"), ("rfc3339",), ("offset_days", "triggers")),
    "local_file": _Kind(("content", "file_permission"), ("id", "content"), ("content",)),
    "tls_cert_request": _Kind(("subject", "dns_names"), ("id",), ("subject", "dns_names")),
    "cloudinit_config": _Kind(("part",), ("rendered",), ("part", "part[0].content")),
    "data.cloudinit_config": _Kind(("part",), ("rendered",)),
    "archive_file": _Kind(("source",), ("output_md5",), ("source",)),
}


@dataclass
class _Block:
    kind: str
    number: int
    name: str
    members: dict = field(default_factory=dict)  # Name -> (seed, the number of a block).
    repeat: int | tuple | None = None  # A count, or the keys of a for_each.
    lifecycle: dict = field(default_factory=dict)
    depends_on: int = -1
    triggered_by: tuple = (-1, "")

    @property
    def address(self):
        return f"{self.kind}.{self.name}"

    @property
    def managed(self):
        return not self.kind.startswith("data.")

    @property
    def keys(self):
        """As they follow an address, and as they follow a path."""
        if self.repeat is None:
            return {"": "0"}
        if isinstance(self.repeat, int):
            return {f"[{index}]": str(index) for index in range(self.repeat)}
        return {f'["{key}"]': key for key in self.repeat}

    @property
    def own_key(self):
        if self.repeat is None:
            return "0"
        return "${count.index}" if isinstance(self.repeat, int) else "${each.key}"


class _Writer:
    """Draws one member's value."""

    def __init__(self, seed, block, target):
        self.rng, self.block, self.target = random.Random(seed), block, target

    def text(self):
        rng, target = self.rng, self.target
        word, style, pick = rng.choice(_WORDS), rng.random(), rng.randrange(99)
        if style < 0.35 and target and target.keys:
            key, exports = list(target.keys)[pick % len(target.keys)], _KINDS[target.kind].exports
            reference = f"${{{target.address}{key}.{exports[pick // 3 % len(exports)]}}}"
            return f"{word}-{reference}"
        special = {0: "${var.guarded}", 1: "${local.shared}", 2: self.block.own_key}
        return special.get(pick % 20, word)

    def texts(self, least=0):
        values = self.some(self.text, least)
        if self.rng.random() < 0.2 and not least and self.target:
            counted = isinstance(self.target.repeat, int)
            export = _KINDS[self.target.kind].exports[0]
            return f"${{{self.target.address}[*].{export}}}" if counted else values
        return values

    def some(self, make, least=0):
        return [make() for _ in range(self.rng.randint(least, 3))]

    def mapping(self, make, keys=_KEYS):
        return {key: make() for key in keys if self.rng.random() < 0.6}

    def fields(self, *required, optional=()):
        return {name: self.text() for name in required} | self.mapping(self.text, optional)

    def rule(self):
        peers = self.some(lambda: self.fields("cidr", optional=["tag"]))
        return self.fields("port", optional=["remark"]) | {"peer": peers[1:]}

    def member(self, name):
        rng, fields, some = self.rng, self.fields, self.some
        makers = {
            "size": lambda: rng.choice([1, 2, 0.5, "3"]),
            "offset_days": lambda: rng.randint(1, 3),
            "file_permission": lambda: rng.choice(["0644", "0600"]),
            "tags": lambda: self.mapping(self.text, ("pin", *_KEYS)),
            "triggers": lambda: self.mapping(self.text),
            "keepers": lambda: self.mapping(self.text),
            "groups": self.texts,
            "aliases": self.texts,
            "input": lambda: self.texts(1),
            "dns_names": lambda: some(lambda: f"{rng.choice(_KEYS)}.test"),
            "extra": lambda: rng.choice([self.text(), 7, self.texts(), self.mapping(self.texts)]),
            "mounts": lambda: some(lambda: fields("path", optional=["mode"])),
            "grants": lambda: some(lambda: fields("who")),
            "limits": lambda: fields(optional=["cpu"]),
            "rule": lambda: some(self.rule),
            "route": lambda: some(lambda: fields("via", optional=["weight"])),
            "disk": lambda: {"root": fields()} | self.mapping(lambda: fields(optional=["kind"])),
            "log": lambda: fields(optional=["level", "token"]),
            "filter": lambda: some(lambda: fields("name")),
            "subject": lambda: [fields("common_name", optional=["organization"])],
            "part": lambda: some(lambda: fields("content", optional=["filename"]), 1),
            "source": lambda: [
                {"filename": key, "content": self.text()}
                for key in rng.sample(_KEYS, rng.randint(1, 3))
            ],
        }
        return makers.get(name, self.text)()


_ALWAYS = {"secret", "input", "offset_days", "content", "part", "source"}


def _fixed(block):
    path = f"HERE/b{block.number}-{block.own_key}"
    return {
        "lab_thing": {"label": path},
        "lab_legacy": {"label": path},
        "random_bytes": {"length": 8},
        "random_shuffle": {"seed": "s"},
        "time_offset": {"base_rfc3339": "2026-01-01T00:00:00Z"},
        "local_file": {"filename": f"ON_DISK/{path}"},
        "tls_cert_request": {"private_key_pem": "${tls_private_key.key.private_key_pem}"},
        "cloudinit_config": {"gzip": False, "base64_encode": False},
        "data.cloudinit_config": {"gzip": False, "base64_encode": False},
        "archive_file": {"type": "zip", "output_path": path},
    }.get(block.kind, {})


class _Series:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.blocks, self.moved, self.outputs = [], [], {}
        self.guarded, self.made, self.troubles = False, 0, []
        for _ in range(self.rng.randint(2, 4)):
            self.add()
        for _ in range(self.rng.randint(1, 5)):
            self.edit([self.repeat, self.lifecycle, self.relate, self.output])

    def edit(self, edits):
        self.rng.choice(edits)(self.rng.choice(self.blocks))

    def other(self, block):
        earlier = self.blocks[: self.blocks.index(block)]
        return self.rng.choice(earlier or self.blocks).number

    def add(self, _=None):
        (kind,) = self.rng.choices(list(_KINDS), [one.weight for one in _KINDS.values()])
        self.made += 1
        block = _Block(kind, self.made, f"b{self.made}")
        self.blocks.insert(self.rng.randint(len(self.blocks) // 2, len(self.blocks)), block)
        members = _KINDS[kind].members
        for name in members:
            if name in _ALWAYS or self.rng.random() < max(0.3, 1.5 / len(members) - 0.1):
                block.members[name] = (self.rng.random(), self.other(block))

    def remove(self, block):
        if self.blocks[1:]:
            self.blocks.remove(block)

    def change(self, block):
        ignored = [one for one in block.lifecycle.get("ignore_changes", ()) if one in block.members]
        name = self.rng.choice([*block.members, *ignored, *_KINDS[block.kind].members[:8]])
        block.members[name] = (self.rng.random(), self.other(block))
        if name not in _ALWAYS and self.rng.random() < 0.2:
            del block.members[name]

    def force(self, block):
        if block.kind.startswith("lab_"):
            block.members["zone"] = (self.rng.random(), self.other(block))
        else:
            self.change(block)

    def repeat(self, block):
        rng, old = self.rng, next(iter(block.keys), None)
        keys = tuple(sorted(rng.sample(_KEYS, rng.randint(1, 2))))
        block.repeat = rng.choice([None, 0, 1, 2, 2, keys, keys])
        fresh = not any(block.name in move[end] for move in self.moved for end in move)
        keyed = block.repeat == keys and old in ("", "[0]") and fresh
        if keyed and block.kind.startswith(("lab_", "null_")) and rng.random() < 0.5:
            self.move(block.address + old, block.address + next(iter(block.keys)))

    def rename(self, block):
        if block.managed:
            old, block.name = block.address, f"{block.name}r"
            self.move(old, block.address)

    def move(self, source, target):
        self.moved.append({"from": source, "to": target})

    def reorder(self, block):
        self.blocks.remove(block)
        self.blocks.insert(self.rng.randint(0, len(self.blocks)), block)
        self.relate(self.blocks[-1])

    def lifecycle(self, block):
        rng, kind = self.rng, _KINDS[block.kind]
        if not block.managed:
            return
        if rng.random() < 0.5:
            setting = not block.lifecycle.get("create_before_destroy")
            block.lifecycle["create_before_destroy"] = setting
        else:
            likely = [one for one in kind.ignorable if one.partition("[")[0] in block.members]
            paths = sorted({rng.choice(likely or kind.ignorable) for _ in range(3)})
            block.lifecycle["ignore_changes"] = rng.choice([paths, paths, paths, [], "all"])

    def relate(self, block):
        if block.managed and self.rng.random() < 0.5:
            block.triggered_by = (self.other(block), self.rng.choice(["block", "instance", "id"]))
        else:
            block.depends_on = self.other(block)

    def output(self, block):
        name = self.rng.choice(_KEYS)
        self.outputs[name] = (self.rng.random(), block.number)
        if self.rng.random() < 0.2:
            del self.outputs[name]

    def guard(self, _):
        self.guarded = not self.guarded

    def config(self):
        config = {
            "terraform": {"required_providers": lab.REQUIRED},
            "variable": {"guarded": {"default": "hush", "sensitive": self.guarded}},
            "locals": {"shared": "common"},
        }
        earlier = {}
        for block in self.blocks:
            section = config.setdefault("resource" if block.managed else "data", {})
            bodies = section.setdefault(block.kind.removeprefix("data."), {})
            bodies[block.name] = _body(block, earlier)
            earlier[block.number] = block
            if block.kind == "tls_cert_request":
                section["tls_private_key"] = {"key": {"algorithm": "ED25519"}}
        for name, (seed, number) in self.outputs.items():
            writer = _Writer(seed, _Block("", 0, ""), earlier.get(number))
            value = [writer.text() for _ in range(3)]
            config.setdefault("output", {})[name] = {"value": value, "sensitive": True}
        return config | ({"moved": list(self.moved)} if self.moved else {})

    def instances(self, kinds=""):
        return [
            (block.address + key, f"HERE/b{block.number}-{suffix}")
            for block in self.blocks
            for key, suffix in block.keys.items()
            if block.managed and block.kind.startswith(kinds)
        ]

    def step(self):
        rng, applied = self.rng, self.instances()
        step = {"files": dict.fromkeys(self.troubles), "plan": {}}
        things = self.instances("lab_")
        if rng.random() < 0.3:
            self.moved = []
        for _ in range(rng.randint(1, 4)):
            self.edit(
                [self.change] * 6
                + [self.force, self.repeat, self.lifecycle] * 2
                + [self.add, self.remove, self.rename, self.reorder, self.relate]
                + [self.output, self.guard]
            )
        things += self.instances("lab_")
        count = rng.choice([0, 0, 1, 2]) if things else 0
        self.troubles = [f"{rng.choice(things)[1]}.{rng.choice(_TROUBLES)}" for _ in range(count)]
        step["files"] |= dict.fromkeys(self.troubles, "")
        if (files := self.instances("local_")) and rng.random() < 0.2:
            step["files"][rng.choice(files)[1]] = rng.choice([None, "edited"])
        chance, lasting = rng.random(), [one for one in applied if one in self.instances()]
        if chance < 0.08 and applied:
            step["taint"] = rng.choice(applied)[0]
        elif chance < 0.16 and lasting:
            step["plan"]["replace"] = [rng.choice(lasting)[0]]
        elif chance < 0.22:
            step["plan"]["refresh"] = False
        elif chance < 0.30 and lasting:
            step["plan"]["targets"] = [
                rng.choice([rng.choice(lasting)[0], self.blocks[-1].address])
            ]
        return step | {"config": self.config()}


def _body(block, earlier):
    body = _fixed(block) | {
        name: _Writer(seed, block, earlier.get(number)).member(name)
        for name, (seed, number) in block.members.items()
    }
    if isinstance(block.repeat, int):
        body["count"] = block.repeat
    elif block.repeat:
        body["for_each"] = dict.fromkeys(block.repeat, "v")
    if block.depends_on in earlier:
        body["depends_on"] = [earlier[block.depends_on].address]
    lifecycle = dict(block.lifecycle)
    trigger, precision = earlier.get(block.triggered_by[0]), block.triggered_by[1]
    if trigger and trigger.managed and trigger.keys:
        instance = trigger.address + next(iter(trigger.keys))
        export = _KINDS[trigger.kind].exports[0]
        named = {"block": trigger.address, "instance": instance, "id": f"{instance}.{export}"}
        lifecycle["replace_triggered_by"] = [named[precision]]
    return body | ({"lifecycle": lifecycle} if lifecycle else {})


def sequence(seed):
    """Four steps, and now and then a fifth that destroys."""
    series = _Series(seed)
    steps = [{"config": series.config()}, *(series.step() for _ in range(3))]
    if series.rng.random() < 0.3:
        steps.append({"config": series.config(), "plan": {"destroy": True}})
    return steps
