"""What is refused before a run has any job."""

from shadowplan.addresses import ROOT_INSTANCE, parse_config_resource
from shadowplan.language.problems import ConfigError
from shadowplan.planning.moves import blocked_moves
from shadowplan.planning.planner import Planner


def check_goal(planner: Planner) -> tuple[str, ...]:
    """Check the targets and the root module's variables, and return warnings."""
    moved_from = planner.goal.moved_from
    vacated = map(parse_config_resource, moved_from.values())
    planner.targets.check({*planner.resources, *planner.states, *vacated}, planner.config.modules)
    planner.targets.check_moves(moved_from)
    if planner.goal.mode != "refresh":
        _validate_variables(planner)
    return blocked_moves(planner.config, planner.states) if planner.goal.mode == "build" else ()


def _validate_variables(planner: Planner) -> None:
    """Raise for invalid variables. A validation that needs a resource waits for its first use."""
    errors = []
    for name in planner.config.root.variables:
        try:
            planner.unplanned.variable(ROOT_INSTANCE, name)
        except ConfigError as error:
            errors.append(error)
    if errors:
        raise planner.basis.joined(errors)
