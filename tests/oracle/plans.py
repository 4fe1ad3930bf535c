"""Holding one plan's JSON against OpenTofu's."""

_FIELDS = ("actions", "before", "after", "after_unknown")


def plan_differences(ours, theirs):
    sides = [_changes(ours), _changes(theirs)]
    return {
        name: [side.get(name, "absent") for side in sides]
        for name in sorted(sides[0].keys() | sides[1].keys())
        if sides[0].get(name, "absent") != sides[1].get(name, "absent")
    }


def _changes(plan):
    changes = {one["address"]: one["change"] for one in plan.get("resource_changes", ())}
    changes |= {f"output.{name}": one for name, one in plan.get("output_changes", {}).items()}
    found = {}
    for address, change in changes.items():
        for field in _FIELDS:
            value = change.get(field)
            members = value.items() if isinstance(value, dict) else [("", value)]
            found |= {(address, field, name): one for name, one in members}
    return found
