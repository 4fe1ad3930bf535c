"""Where our outcomes differ from tofu's.

Providers draw ids and keys at random, so each side has its own. Wherever both states hold one, ours
is paired with tofu's, and is then written as tofu's in all that is compared. An id that one side
kept and the other drew afresh therefore shows as a difference.
"""

import json
import re

_DRAWN = re.compile(
    r"id|base64|b64_.*|dec|hex|rendered|(content|output)_(base64|md5|sha).*|.*_(pem|openssh).*|public_key_.*"
)
_SHORTEST_DRAWN = 8
_SETS = {"groups", "grants", "rule", "peer", "filter", "source"}
_NOT_COMPARED = {"output_size"}  # It follows from how well a drawn value compresses.
_UNKNOWN = "(unknown)"
_FLAG = "create before destroy"


class Comparison:
    """Of one series. It ends at a difference, or where the two sides knowingly part ways."""

    def __init__(self, steps, theirs, ours):
        self.difference = ""
        self.parted = ""
        self.compared = []  # tofu's outcomes.
        self._spelling = {}
        self._has_failed = False
        self._outputs_unsettled = False
        self._unflagged = set()
        self._unlinked = set()
        for number, (step, expected, actual) in enumerate(zip(steps, theirs, ours, strict=True)):
            if lines := self._compare(step, expected, actual):
                said = [f"{who} said: {one}" for who, one in _errors(expected, actual)]
                self.difference = "\n  ".join([f"step {number}:", *lines, *said])
            if self.difference or self.parted:
                break

    def _compare(self, step, expected, actual):
        if any("Error: Cycle" in message for message in expected["errors"].values()):
            self.parted = "tofu met a cycle in its graph"
            return []
        self.compared.append(expected)
        _pair_drawn(expected["state"], actual["state"], self._spelling)
        wanted, got = _summary(expected), _summary(_respelt(actual, self._spelling))
        targeted, failed = step.get("plan", {}).get("targets"), "apply" in expected["errors"]
        self._has_failed |= failed
        if step.get("plan", {}).get("destroy"):  # tofu's destroy plans leave this out.
            for change in (*got["changes"].values(), *wanted["changes"].values()):
                for one in change if isinstance(change, list) else [change]:
                    del one["previous address"]
            # They also delete outputs that were never stored.
            stored = self.compared[-2]["state"]["outputs"] if self.compared[1:] else {}
            for name in wanted["output changes"].keys() - stored.keys():
                del wanted["output changes"][name]
        self._excuse_undeclared(step, wanted, got)
        self._excuse_marks(step, wanted, got)
        self._excuse_flags(wanted, got)
        self._excuse_dependencies(wanted, got, failed)
        self._excuse_outputs(wanted, got, failed, settles=not (targeted or expected["errors"]))
        if self._has_failed:
            self._excuse_leftovers(wanted, got)
        self.parted = self.parted or self._parting(
            step, wanted, got, targeted, failed and actual["errors"].get("apply", " ")
        )
        return list(_differences(wanted, got, ""))

    def _parting(self, step, wanted, got, targeted, failed):
        """The plans are still compared, but not what came of them. `failed` is our message."""
        reason = ""
        if wanted["state"] != got["state"] or wanted["operations"] != got["operations"]:
            if targeted and not failed and self._left_undone(wanted):
                reason = "tofu left part of a targeted plan undone"
            elif failed and _went_past_a_sibling(step, wanted, got, failed):
                reason = "tofu went on past a failed sibling"
            elif failed and _held_back_a_module(wanted, got, failed):
                reason = "tofu held back a module's other instances after a failed delete"
            elif step.get("plan", {}).get("destroy") and _excuse_forgotten(wanted, got):
                reason = "tofu's destroy deleted what a removed block says to keep"
        if reason:
            for part in ("failed", "operations", "state", "outputs"):
                got[part] = wanted[part]
        return reason

    @staticmethod
    def _left_undone(wanted):
        return any(
            "deposed" in address or _is_unchanged(wanted, address)
            for address in wanted["state"].keys() | wanted["changes"].keys()
        )

    @staticmethod
    def _excuse_undeclared(step, wanted, got):
        """What refers to a whole module also depends, in tofu, on the blocks just taken from it."""
        if files := step["config"].get("hcl"):
            declared = declared_in(files)
            for _, theirs, ours in _paired(wanted, got):
                needs = theirs["dependencies"]
                theirs["dependencies"] = [
                    d for d in needs if d in declared or d in ours["dependencies"]
                ]

    @staticmethod
    def _excuse_marks(step, wanted, got):
        """A replacement takes ignored paths from the config, but tofu plans their old marks."""
        for address, theirs in wanted["changes"].items():
            ours = got["changes"].get(address)
            if "deposed" in address or not ours or len(theirs["actions"]) == 1:
                continue
            kind, name = _block(address).split(".")[-2:]
            body = step["config"].get("resource", {}).get(kind, {}).get(name, {})
            ignores = body.get("lifecycle", {}).get("ignore_changes")
            marks = [json.dumps(one["after"]).count("(sensitive)") for one in (theirs, ours)]
            same = _unmarked(theirs["after"]) == _unmarked(ours["after"])
            if ignores and same and marks[0] < marks[1]:
                ours["after"] = theirs["after"]

    def _excuse_flags(self, wanted, got):
        """tofu may store an inherited create_before_destroy only at the plan after a change."""
        changes = wanted["changes"].items()
        changed = {
            name for name, one in changes if "deposed" in name or one["actions"] != ["no-op"]
        }
        excusable, self._unflagged = changed | self._unflagged, set()
        for address, theirs, ours in _paired(wanted, got):
            if (address in excusable or "deposed" in address) and ours[_FLAG] and not theirs[_FLAG]:
                ours[_FLAG] = False
                self._unflagged.add(address)

    def _excuse_dependencies(self, wanted, got, failed):
        """After an update that failed tofu keeps only the new ones, and we the old ones too. After
        one that came to nothing it keeps the old ones, and we the new."""
        earlier, self._unlinked = self._unlinked, set()
        for address, theirs, ours in _paired(wanted, got):
            change = wanted["changes"].get(address)
            updated = isinstance(change, dict) and change["actions"] == ["update"]
            wider = set(ours["dependencies"]) > set(theirs["dependencies"])
            fresh = updated and (wider if failed else _is_unchanged(wanted, address))
            if (fresh or address in earlier) and ours["dependencies"] != theirs["dependencies"]:
                ours["dependencies"] = theirs["dependencies"]
                self._unlinked.add(address)

    def _excuse_outputs(self, wanted, got, failed, settles):
        """After a failure tofu stores outputs as planned, and we keep the last true ones."""
        if self._outputs_unsettled:
            got["output changes"] = wanted["output changes"]
        differ = wanted["outputs"] != got["outputs"]
        self._outputs_unsettled = differ and (failed or (self._outputs_unsettled and not settles))
        if self._outputs_unsettled:
            got["outputs"] = wanted["outputs"]

    def _excuse_leftovers(self, wanted, got):
        for address in got["state"].keys() - wanted["state"].keys():
            if _block(address).startswith(
                "data."
            ):  # tofu drops the last answer before it has the next.
                del got["state"][address]
        for _, theirs, ours in _paired(wanted, got):
            kept = all(path in ours["sensitive"] for path in theirs["sensitive"])
            if "apply" in wanted["failed"] and kept and ours["sensitive"] != theirs["sensitive"]:
                ours["sensitive"] = theirs["sensitive"]
                self.parted = "tofu dropped sensitive marks after a failure"


def _is_unchanged(summary, address):
    """A change was planned, and state still holds what was there before it."""
    change = summary["changes"].get(address)
    if change is None or change["actions"] == ["no-op"]:
        return False
    stored = summary["state"].get(address, {}).get("attributes")
    if stored and stored.get("extra"):  # State writes a dynamic value with its type.
        stored = stored | {"extra": stored["extra"]["value"]}
    return stored == _unmarked(change["before"])


def _unmarked(tree, name=""):
    if isinstance(tree, dict) and "(sensitive)" in tree:
        return _unmarked(tree["(sensitive)"], name)
    if isinstance(tree, dict):
        return {key: _unmarked(member, key) for key, member in tree.items()}
    if isinstance(tree, list):
        plain = list(map(_unmarked, tree))
        return _in_order(plain) if name in _SETS else plain
    return tree


def _paired(wanted, got):
    for address in wanted["state"].keys() & got["state"].keys():
        both = wanted["state"][address], got["state"][address]
        if all(isinstance(one, dict) for one in both):
            yield address, *both


def declared_in(files, name="main.tf", prefix=""):
    blocks = re.findall(r'^(resource|data) "(\w+)" "(\w+)"', files[name], re.M)
    found = {f"{prefix}{'data.' * (mode == 'data')}{kind}.{own}" for mode, kind, own in blocks}
    for call, folder in re.findall(
        r'^module "(\w+)".*?source = "\.+/(\w+)"', files[name], re.M | re.S
    ):
        found |= declared_in(files, f"{folder}/main.tf", f"{prefix}module.{call}.")
    return found


def _block(address):
    """Without its module and its key."""
    return re.sub(r"^(module\.\w+(\[.*?\])?\.)*|\[[^.]*$", "", address)


def _went_past_a_sibling(step, wanted, got, message):
    """What refers to `a[0]` waits for that instance alone in tofu, and for all of `a` here. It
    counts only if the block that failed, or one behind it, is so referred to, and all that we did
    tofu did too."""
    written = json.dumps(step["config"]).replace('\\"', '"')
    failed = {
        address.removesuffix(" deposed")
        for address in wanted["changes"]
        if address.removesuffix(" deposed") in message
    }
    behind = {
        address
        for address, change in wanted["changes"].items()
        if "deposed" not in address and _is_unchanged(got, address)
    }
    held = {_block(address) for address in failed | behind if address.endswith("]")}
    by_key = any(re.search(rf"{re.escape(block)}\[[0-9\"]", written) for block in held)
    return bool(failed) and by_key and set(got["operations"]) <= set(wanted["operations"])


def _held_back_a_module(wanted, got, message):
    """A delete failed in one instance of a module. We did all that tofu did, and deleted more in
    the module's other instances."""
    for address, change in wanted["changes"].items():
        module, is_keyed, _ = address.partition("[")
        if module.startswith("module.") and is_keyed and f"{address}: " in message:
            left = [name for name in wanted["state"] if name not in got["state"]]
            is_ahead = set(wanted["operations"]) < set(got["operations"])
            is_alike = all(name.startswith(f"{module}[") for name in left)
            return "delete" in change["actions"] and is_ahead and is_alike
    return False


def _excuse_forgotten(wanted, got):
    """Write each object that we forget and tofu deletes as deleted, if state ends up the same."""
    forgotten = [
        address
        for address, ours in got["changes"].items()
        if isinstance(ours, dict) and ours["actions"] == ["forget"]
        if wanted["changes"].get(address, {}).get("actions") == ["delete"]
    ]
    if wanted["state"] != got["state"] or not set(got["operations"]) < set(wanted["operations"]):
        return False
    for address in forgotten:
        got["changes"][address]["actions"] = ["delete"]
    return bool(forgotten)


def _errors(expected, actual):
    for who, outcome in (("tofu", expected), ("we", actual)):
        yield from ((who, " ".join(one.split())[:600]) for one in outcome["errors"].values())


def _pair_drawn(theirs, ours, spelling):
    expected = dict(_objects(theirs))
    for address, actual in _objects(ours):
        for name, value in actual["attributes"].items():
            twin = expected.get(address, {}).get("attributes", {}).get(name)
            drawn = _DRAWN.fullmatch(name) and isinstance(value, str) and isinstance(twin, str)
            if drawn and len(value) >= _SHORTEST_DRAWN and twin not in spelling.values():
                spelling.setdefault(value, twin)


def _respelt(tree, spelling):
    drawn = sorted((one for one, twin in spelling.items() if one != twin), key=len, reverse=True)
    pattern = re.compile("|".join(map(re.escape, drawn)) or "(?!)")

    def walk(node):
        if isinstance(node, dict):
            return {key: walk(member) for key, member in node.items()}
        if isinstance(node, list):
            return list(map(walk, node))
        return pattern.sub(lambda one: spelling[one[0]], node) if isinstance(node, str) else node

    return walk(tree)


def _objects(state):
    for resource in state["resources"]:
        prefix = f"{resource['module']}." if "module" in resource else ""
        prefix += "data." if resource["mode"] == "data" else ""
        for one in resource["instances"]:
            key = f"[{json.dumps(one['index_key'])}]" if "index_key" in one else ""
            deposed = " deposed" if "deposed" in one else ""
            yield f"{prefix}{resource['type']}.{resource['name']}{key}{deposed}", one


def _summary(outcome):
    plan, state = outcome["plan"] or {}, outcome["state"]
    # tofu lists the opening of an ephemeral resource as a change, and we do not.
    changes = [entry for entry in plan.get("resource_changes", ()) if entry["mode"] != "ephemeral"]
    return {
        "failed": sorted(outcome["errors"]),
        "changes": _grouped(map(_change, changes)),
        "output changes": {
            name: {"actions": one["actions"], "after": _merged(one, "after")}
            for name, one in plan.get("output_changes", {}).items()
            if one["actions"] != ["no-op"]
        },
        "operations": sorted(outcome["operations"]),
        "state": _grouped((address, _stored(one)) for address, one in _objects(state)),
        "outputs": state["outputs"],
    }


def _grouped(pairs):
    """Deposed keys are random, so the deposed objects of an instance are compared as a set."""
    groups = {}
    for name, one in pairs:
        groups.setdefault(name, []).append(one)
    return {name: _in_order(some) if some[1:] else some[0] for name, some in groups.items()}


def _change(entry):
    change = entry["change"]
    return entry["address"] + " deposed" * ("deposed" in entry), {
        "actions": change["actions"],
        # tofu gives replace_by_triggers also as the reason of a plain create.
        "reason": None if change["actions"] == ["create"] else entry.get("action_reason"),
        "previous address": entry.get("previous_address"),
        "replace paths": _in_order(change.get("replace_paths", ())),
        "before": _merged(change, "before"),
        "after": _merged(change, "after"),
    }


def _stored(one):
    paths = [[step["value"] for step in path] for path in one.get("sensitive_attributes", ())]
    return {
        "attributes": _merge(one["attributes"], False, False),
        "status": one.get("status"),
        "schema version": one["schema_version"],
        "dependencies": one.get("dependencies", []),
        _FLAG: one.get("create_before_destroy", False),
        "sensitive": _in_order(paths),
    }


def _merged(change, side):
    return _merge(change.get(side), change.get(f"{side}_unknown"), change.get(f"{side}_sensitive"))


def _merge(value, unknown, sensitive, name=""):
    """One tree from plan JSON's three, with its sets in one order."""
    if sensitive is True:
        return {"(sensitive)": _merge(value, unknown, False, name)}
    if unknown is True:
        return _UNKNOWN
    if isinstance(value, dict):
        unknown, sensitive = unknown or {}, sensitive or {}
        return {
            key: _merge(value.get(key), unknown.get(key), sensitive.get(key), key)
            for key in {*value, *unknown} - _NOT_COMPARED
        }
    if isinstance(value, list):
        blank = [False] * len(value)
        merged = list(map(_merge, value, unknown or blank, sensitive or blank))
        return _in_order(merged) if name in _SETS else merged
    return value


def _in_order(elements):
    return sorted(elements, key=lambda one: json.dumps(one, sort_keys=True))


def _differences(expected, actual, place):
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key in sorted(expected.keys() | actual.keys()):
            pair = (side.get(key, "(absent)") for side in (expected, actual))
            yield from _differences(*pair, f"{place} / {key}")
    elif expected != actual:
        yield f"{place[3:]}: tofu {json.dumps(expected)[:300]}, ours {json.dumps(actual)[:300]}"
