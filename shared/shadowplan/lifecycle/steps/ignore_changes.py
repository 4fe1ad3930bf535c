"""ignore_changes edits the config before the provider sees it, putting prior values back.

A path must resolve on both sides, except a final map key, which is copied or removed. An unknown
configured map stays unknown, as in OpenTofu.

OpenTofu takes a quoted key, as in `a["k"]`, for a key of a map. Where `a` is no map, a final key
ignores all of `a`, and a key in the middle of a path ignores nothing.

Weak spot: under `set[*].member`, a config element is paired with a prior element that agrees with
all else that it sets. An element that changes elsewhere too is a new one, and keeps its own value.
"""

from collections.abc import Sequence

from shadowplan.errors import InputError, suggestion
from shadowplan.lifecycle.jobs import Lifecycle
from shadowplan.values.blocks import null_attributes
from shadowplan.values.paths import (
    MISSING,
    Pattern,
    QuotedKey,
    Wildcard,
    covers,
    expand,
    lookup,
    parse_pattern,
    step_matches,
)
from shadowplan.values.schema import BlockSchema
from shadowplan.values.types import DYNAMIC, Path, Step, Type, list_of, map_of
from shadowplan.values.wire_value import (
    Dynamic,
    Typed,
    ValueSet,
    WireUnknown,
    WireValue,
    bare,
    children,
)
from shadowplan.values.wrappers import concrete_form, push_wrappers


def check_pattern(written: str, type_: Type) -> None:
    """Raise InputError unless the pattern can name something in a value of this type."""
    if problem := pattern_problem(parse_pattern(written), type_):
        raise InputError(f"ignore_changes cannot use {written}: {problem}")


def pattern_problem(pattern: Pattern, type_: Type) -> str:
    """Say why a pattern can name nothing in a value of this type, or return "" if it can."""
    if not pattern or type_.kind == "dynamic":
        return ""
    step, rest = pattern[0], pattern[1:]
    if type_.kind == "object":
        members = [member for name, member in type_.attributes.items() if step_matches(step, name)]
        if not members:
            return f'there is no attribute "{step}".' + suggestion(str(step), type_.attributes)
        return min((pattern_problem(rest, member) for member in members), key=len)
    if not type_.items:
        return f"a {type_} has nothing inside it."
    if type_.kind == "set" and step != Wildcard():
        return "the elements of a set have no index. Name the whole set, or use [*]."
    is_key_on_list = type_.kind == "list" and isinstance(step, QuotedKey)
    if is_key_on_list and (str(step).isdecimal() or type_.element.kind == "object"):
        return pattern_problem(rest, type_.element)
    if type_.kind != "map" and not (isinstance(step, int) or step == Wildcard()):
        return f"a {type_.kind} takes an index, such as [0] or [*]."
    if type_.kind == "tuple":
        items = [item for index, item in enumerate(type_.items) if step_matches(step, index)]
        return min(
            (pattern_problem(rest, item) for item in items), key=len, default="no such index."
        )
    return pattern_problem(rest, type_.element)


def ignore_changes(
    block: BlockSchema, lifecycle: Lifecycle, *, prior: Typed, config: Typed
) -> Typed:
    """Return the config to plan with. A value that is put back brings its sensitivity along."""
    if prior.value is None or not (lifecycle.ignore_all or lifecycle.ignore_changes):
        return config
    if lifecycle.ignore_all:
        value = null_attributes(
            block, prior.value, lambda attribute: attribute.computed and not attribute.optional
        )
        return Typed(config.type, value, prior.sensitive)
    patterns = _patterns(block, lifecycle, prior=prior.value, config=config.value)
    value = _restore(patterns, block.type, prior.value, config.value)
    return Typed(config.type, value, _sensitive(patterns, prior, config, value))


def restore_ignored(
    block: BlockSchema, lifecycle: Lifecycle, *, prior: WireValue, planned: WireValue
) -> WireValue:
    """Undo what a legacy provider changed at ignored paths."""
    if prior is None or not (lifecycle.ignore_all or lifecycle.ignore_changes):
        return planned
    if lifecycle.ignore_all:
        return prior
    patterns = _patterns(block, lifecycle, prior=prior, config=planned)
    return _restore(patterns, block.type, prior, planned)


def _patterns(
    block: BlockSchema, lifecycle: Lifecycle, *, prior: WireValue, config: WireValue
) -> list[Pattern]:
    """Return the patterns that take effect on these two values."""
    patterns = []
    for written in lifecycle.ignore_changes:
        pattern = _cut_at_misplaced_key(parse_pattern(written), block, prior=prior, config=config)
        if pattern:
            patterns.append(pattern)
    return patterns


def _cut_at_misplaced_key(
    pattern: Pattern, block: BlockSchema, *, prior: WireValue, config: WireValue
) -> Pattern:
    """Apply OpenTofu's rule for a quoted key on what is no map. An empty result ignores nothing."""
    type_ = block.type
    blocks = _block_positions(pattern, block)
    for position, step in enumerate(pattern):
        if isinstance(step, Wildcard):
            break
        if prior is MISSING or config is MISSING:
            return ()
        if isinstance(config, Dynamic):
            type_ = config.type
        if isinstance(step, QuotedKey) and type_.kind != "map" and position not in blocks:
            is_final = position == len(pattern) - 1
            return pattern[:position] if is_final else ()
        if type_.kind == "map" and isinstance(step, int):
            step = str(step)
        type_ = type_.child(step) or DYNAMIC
        prior, config = lookup(prior, (step,)), lookup(config, (step,))
    return pattern


def _block_positions(pattern: Pattern, block: BlockSchema) -> set[int]:
    """Return the positions of the steps that name a member of a block, however they are written."""
    position = 0
    positions = {position}
    while position < len(pattern) and (nested := block.blocks.get(str(pattern[position]))):
        position += 1 if nested.nesting in ("single", "group") else 2
        positions.add(position)
        block = nested.block
    return positions


def _sensitive(
    patterns: list[Pattern], prior: Typed, config: Typed, new: WireValue
) -> frozenset[Path]:
    """Return the sensitive paths of the config once the ignored values are put back."""

    def restored(path: Path) -> bool:
        ignored = any(covers(pattern, path) for pattern in patterns)
        return ignored and lookup(new, path) == lookup(prior.value, path)

    marks = {path for path in config.sensitive if not restored(path)}
    for mark in prior.sensitive:
        if restored(mark):
            marks.add(mark)
        elif not any(mark[: len(other)] == other for other in marks):
            # The mark is above the ignored path, and the config no longer has it.
            named = (path for pattern in patterns for path in expand(pattern, prior.value))
            marks.update(path for path in named if path[: len(mark)] == mark)
    return frozenset(marks)


def _restore(
    patterns: Sequence[Pattern], type_: Type, prior: WireValue, config: WireValue
) -> WireValue:
    if not patterns or prior == config:
        return config
    if () in patterns:
        kind = config.type.kind if isinstance(config, Dynamic) else type_.kind
        return config if kind == "map" and isinstance(bare(config), WireUnknown) else prior
    if isinstance(config, WireUnknown):
        return config
    if type_.kind == "dynamic":
        return _restore_dynamic(patterns, prior, config)
    if type_.kind == "map":
        return _restore_keys(patterns, type_.element, prior or {}, config)
    if prior is None or config is None:
        return config
    if type_.kind == "set":
        return _restore_set(_beneath(patterns, 0), type_.element, prior, config)
    return _restore_children(patterns, type_, prior, config)


def _beneath(patterns: Sequence[Pattern], step: Step) -> list[Pattern]:
    return [pattern[1:] for pattern in patterns if step_matches(pattern[0], step)]


def _restore_children(
    patterns: Sequence[Pattern], type_: Type, prior: WireValue, config: WireValue
) -> WireValue:
    if not isinstance(config, dict | list):
        return config
    restored: WireValue = config.copy()
    for step, child in children(config):
        if (rest := _beneath(patterns, step)) and (old := lookup(prior, (step,))) is not MISSING:
            restored[step] = _restore(rest, type_.child(step) or DYNAMIC, old, child)
    return restored


def _restore_keys(
    patterns: Sequence[Pattern], element: Type, prior: WireValue, config: WireValue
) -> WireValue:
    restored = dict(config or {})
    for key in prior.keys() | restored.keys():
        rest = _beneath(patterns, key)
        if () in rest and key in prior:
            restored[key] = prior[key]
        elif () in rest:
            del restored[key]
        elif key in prior and key in restored:
            restored[key] = _restore(rest, element, prior[key], restored[key])
    return restored if restored or config is not None else None


def _restore_set(
    patterns: Sequence[Pattern], element: Type, prior: WireValue, config: WireValue
) -> WireValue:
    if () in patterns:
        return prior
    unused, waiting, restored = list(prior), list(config), []
    # Untouched elements pair off first, so that an edited twin cannot take their partner.
    for untouched in (True, False):
        for new in list(waiting):
            for old in unused:
                edited = _restore(patterns, element, old, new)
                if _agrees(old, new if untouched else edited):
                    restored.append(edited)
                    unused.remove(old)
                    waiting.remove(new)
                    break
    return ValueSet(restored + waiting)


def _agrees(prior: WireValue, config: WireValue) -> bool:
    """Whether a prior value has all that a config sets. Providers fill in what it leaves null."""
    if isinstance(prior, dict) and isinstance(config, dict):
        return prior.keys() == config.keys() and all(
            _agrees(prior[key], config[key]) for key in config
        )
    if isinstance(prior, list | tuple) and isinstance(config, list | tuple):
        return len(prior) == len(config) and all(map(_agrees, prior, config))
    return config is None or bool(prior == config)


def _restore_dynamic(patterns: Sequence[Pattern], prior: WireValue, config: WireValue) -> WireValue:
    if not (isinstance(prior, Dynamic) and isinstance(config, Dynamic)):
        return config
    if prior.type == config.type:
        return Dynamic(config.type, _restore(patterns, config.type, prior.value, config.value))
    if prior.type.kind != config.type.kind or config.type.kind not in ("object", "tuple"):
        return config
    loose = map_of(DYNAMIC) if config.type.kind == "object" else list_of(DYNAMIC)
    old, new = (push_wrappers(loose, side.type, side.value) for side in (prior, config))
    if isinstance(old, dict) and isinstance(new, dict):
        # Unlike a map's key, an object's attribute is ignored only if both sides have it.
        on_one_side = old.keys() ^ new.keys()
        patterns = [pattern for pattern in patterns if pattern[0] not in on_one_side]
    return concrete_form(loose, _restore(patterns, loose, old, new))
