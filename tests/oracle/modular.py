"""Seeded series of HCL folders with nested modules, each a few edits away from the one before.

An item is a block or a module call. What it refers to is drawn from a seed among those before it in
its module, so no folder has a cycle.
"""

import json
import random
from dataclasses import dataclass, field

_TROUBLES = ("gone", "edited", "fail-create", "fail-halfway", "fail-update", "fail-delete")
_REPEATS = (None, None, None, 0, 1, 2, ("x",), ("x", "y"), True, False)
_REQUIRED = 'terraform {\n  required_providers {\n    lab = { source = "acme/lab" }\n  }\n}\n'


@dataclass(frozen=True)
class Kind:
    """`body` has a `{0}`, `{1}`… for each value that is drawn, and may have `{label}`."""

    body: str
    exports: tuple
    weight: int = 1
    slots: int = 3


LAB = {
    "lab_thing": Kind(
        'label = "{label}"\nzone = {0}\nnote = {1}\n'
        'dynamic "route" {{\nfor_each = [{2}]\ncontent {{ via = route.value }}\n}}',
        ("id", "revision", "note"),
        6,
    ),
    "terraform_data": Kind("input = {0}\ntriggers_replace = [{1}]", ("id", "output"), 2),
    "null_resource": Kind("triggers = {{ x = {0} }}", ("id",)),
    "data.lab_lookup": Kind("key = {0}", ("answer",)),
}


@dataclass(eq=False)
class Item:
    kind: str  # Or "module".
    number: int
    name: str
    seeds: list
    repeat: object = None  # A count, the keys of a for_each, or whether it is enabled.
    flags: set = field(default_factory=set)
    items: list = field(default_factory=list)
    refactorings: list = field(default_factory=list)

    @property
    def address(self):
        return f"{self.kind}.{self.name}"

    @property
    def keys(self):
        """As they follow an address, and as they stand in a label."""
        if self.repeat is None or isinstance(self.repeat, bool):
            return {} if self.repeat is False else {"": ""}
        if isinstance(self.repeat, int):
            return {f"[{index}]": str(index) for index in range(self.repeat)}
        return {f'["{key}"]': key for key in self.repeat}

    @property
    def own_key(self):
        if self.repeat is None or isinstance(self.repeat, bool):
            return ""
        return "${count.index}" if isinstance(self.repeat, int) else "${each.key}"


class Series:
    def __init__(self, seed, kinds=LAB, required=_REQUIRED):
        self.rng, self.kinds, self.required = random.Random(seed), kinds, required
        self.root, self.made, self.troubles = Item("module", 0, "", [seed] * 4), 0, []
        self._fill(self.root, 0)

    def _fill(self, module, depth):
        for _ in range(self.rng.randint(1, 2) + (depth == 0)):
            self._add(module)
        for _ in range(self.rng.choice([(1, 2), (0, 1), (0,)][depth])):
            self._fill(self._add(module, "module"), depth + 1)

    def _add(self, module, kind=""):
        rng, self.made = self.rng, self.made + 1
        kind = kind or rng.choices(list(self.kinds), [k.weight for k in self.kinds.values()])[0]
        seeds = [rng.random() for _ in range(4)]
        item = Item(kind, self.made, f"b{self.made}", seeds, rng.choice(_REPEATS[:9]))
        item.flags = {flag for flag in ("after", "first", "checked") if rng.random() < 0.15}
        module.items.insert(rng.randint(0, len(module.items)), item)
        return item

    def modules(self, module=None):
        yield (module := module or self.root)
        for one in module.items:
            yield from self.modules(one) if one.kind == "module" else ()

    def instances(self, module=None, prefix="", path=""):
        """Each as its item, its address and its label."""
        for item in (module or self.root).items:
            for key, suffix in item.keys.items():
                address = prefix + item.address + key
                if item.kind == "module":
                    yield from self.instances(item, f"{address}.", f"{path}m{item.number}{suffix}-")
                elif not item.kind.startswith("data."):
                    yield item, address, f"HERE/{path}b{item.number}{suffix}"

    def edit(self, moved):
        rng = self.rng
        module = rng.choice(list(self.modules()))
        item, way = rng.choice(module.items), rng.randrange(14)
        movable = not item.kind.startswith("data.") and item not in moved
        singles = [m for m in module.items if m.kind == "module" and m.repeat is None]
        singles = [one for one in singles if one is not item and one not in moved]
        if way < 4:
            item.seeds[rng.randrange(4)] = rng.random()
        elif way == 4 and item not in moved:
            was_single, item.repeat = item.repeat is None, rng.choice(_REPEATS)
            if movable and was_single and "" not in item.keys and item.keys:
                self._move(module, item.address, item.address + next(iter(item.keys)), moved, item)
        elif way == 5:
            item.flags ^= {rng.choice(("after", "first", "checked"))}
        elif way == 6:
            self._add(module)
        elif way == 7 and module.items[1:] and item not in moved:
            module.items.remove(item)
            if movable and rng.random() < 0.5:
                forget = "lifecycle { destroy = false }"
                module.refactorings.append(f"removed {{\nfrom = {item.address}\n{forget}\n}}")
        elif way in (8, 9) and movable:
            old, item.name = item.address, f"{item.name}r"
            self._move(module, old, item.address, moved, item)
        elif way in (10, 11) and movable and singles and item.kind != "module":
            child = rng.choice(singles)
            module.items.remove(item)
            child.items.append(item)
            self._move(module, item.address, f"{child.address}.{item.address}", moved, item, child)
        elif way > 11 and singles and (child := rng.choice(singles)).items[1:]:
            inner = rng.choice(child.items)
            if not inner.kind.startswith("data.") and inner not in moved:
                child.items.remove(inner)
                module.items.append(inner)
                source = f"{child.address}.{inner.address}"
                self._move(module, source, inner.address, moved, inner, child)

    @staticmethod
    def _move(module, source, target, moved, *items):
        module.refactorings.append(f"moved {{\nfrom = {source}\nto = {target}\n}}")
        moved.update(items)

    def step(self):
        rng, moved = self.rng, set()
        step = {"files": dict.fromkeys(self.troubles), "plan": {}}
        before = list(self.instances())
        for module in self.modules():
            module.refactorings = []
        for _ in range(rng.randint(1, 4)):
            self.edit(moved)
        now = list(self.instances())
        labels = [label for item, _, label in before + now if item.kind == "lab_thing"]
        count = rng.choice([0, 0, 1, 2]) if labels else 0
        self.troubles = [f"{rng.choice(labels)}.{rng.choice(_TROUBLES)}" for _ in range(count)]
        step["files"] |= dict.fromkeys(self.troubles, "")
        chance, lasting = rng.random(), [one[1] for one in before if one in now]
        if chance < 0.08 and lasting:
            step["taint"] = rng.choice(lasting)
        elif chance < 0.16 and lasting:
            step["plan"]["replace"] = [rng.choice(lasting)]
        elif chance < 0.26 and lasting and not moved:
            address = rng.choice(lasting)
            step["plan"]["targets"] = [rng.choice([address, ".".join(address.split(".")[:2])])]
        return step | {"config": {"hcl": self.files()}}

    def files(self):
        return {
            f"m{one.number}/main.tf" if one.number else "main.tf": self._module_text(one)
            for one in self.modules()
        }

    def _module_text(self, module):
        parts = [self.required, *(f'variable "{n}" {{ default = "" }}' for n in ("path", "in"))]
        for at, item in enumerate(module.items):
            parts.append(self._item_text(item, module.items[:at], inner=bool(module.number)))
        value = self._value(module.seeds[3], module.items, "")
        hidden = "" if module.number else "sensitive = true\n"
        parts.append(f'output "out" {{\nvalue = {value}\n{hidden}}}')
        return "\n".join([*parts, *module.refactorings, ""])

    def _item_text(self, item, earlier, *, inner):
        values = [self._value(seed, earlier, item.own_key) for seed in item.seeds]
        lines, lifecycle, managed = [], [], not item.kind.startswith(("data.", "module"))
        if isinstance(item.repeat, bool):
            lifecycle.append(f"enabled = {json.dumps(item.repeat)}")
        elif isinstance(item.repeat, int):
            lines.append(f"count = {item.repeat}")
        elif item.repeat:
            lines.append(f"for_each = toset({json.dumps(item.repeat)})")
        if "after" in item.flags and earlier:
            lines.append(f"depends_on = [{random.Random(item.number).choice(earlier).address}]")
        if item.kind == "module":
            head = f'module "{item.name}"'
            lines.append(f'source = "{".." if inner else "."}/m{item.number}"\nin = {values[0]}')
            lines.append(f'path = "${{var.path}}m{item.number}{item.own_key}-"')
        else:
            head = f'{"resource" if managed else "data"} "{item.kind.removeprefix("data.")}"'
            head += f' "{item.name}"'
            label = f"HERE/${{var.path}}b{item.number}{item.own_key}"
            choose = random.Random(item.seeds[2]).choice
            body = self.kinds[item.kind].body
            lines.append(body.format(*values, label=label, small=choose([0, 0, 2])))
        if "first" in item.flags and managed:
            lifecycle.append("create_before_destroy = true")
        if "checked" in item.flags and managed:
            for when, value in (("pre", values[1]), ("post", "self.id")):
                condition = (
                    f'condition = length([var.in, {value}][1]) < 999\nerror_message = "Too long."'
                )
                lifecycle.append(f"{when}condition {{\n{condition}\n}}")
        lines += ["lifecycle {", *lifecycle, "}"] if lifecycle else []
        return "\n".join([f"{head} {{", *lines, "}"])

    def _value(self, seed, earlier, own_key):
        rng = random.Random(seed)
        word, style, pick = rng.choice("abc"), rng.random(), rng.randrange(999)
        usable = [one for one in earlier if one.keys]
        if style < 0.25:
            return f'"{word}-${{var.in}}"'
        if style > 0.75 or not usable:
            return f'"{word}{own_key}"'
        target = usable[pick % len(usable)]
        exports = ("out",) if target.kind == "module" else self.kinds[target.kind].exports
        export, keys = exports[pick // 7 % len(exports)], list(target.keys)
        if keys != [""] and style < 0.5:
            return f'join("-", [for one in {target.address} : one.{export}])'
        return f'"{word}-${{{target.address}{keys[pick % len(keys)]}.{export}}}"'


def sequence(seed):
    """Four steps, and now and then a fifth that destroys."""
    series = Series(seed)
    steps = [{"config": {"hcl": series.files()}}, *(series.step() for _ in range(3))]
    if series.rng.random() < 0.3:
        steps.append({"config": {"hcl": series.files()}, "plan": {"destroy": True}})
    return steps
