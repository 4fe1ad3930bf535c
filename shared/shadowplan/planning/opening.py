"""What is refused before a run has any job."""

from shadowplan.addresses import ROOT_INSTANCE, parse_config_resource
from shadowplan.language.problems import ConfigError
from shadowplan.planning.moves import blocked_moves
from shadowplan.planning.planner import Planner


def check_goal(planner: Planner) -> tuple[str, ...]:
    """Gives warnings. A validation that needs a resource waits for its variable's first use."""
    moved_from = planner.goal.moved_from
    left = map(parse_config_resource, moved_from.values())
    planner.targets.check({*planner.resources, *planner.states, *left}, planner.config.modules)
    planner.targets.check_moves(moved_from)
    errors = []
    for name in planner.config.root.variables if planner.goal.mode != "refresh" else ():
        try:
            planner.unplanned.variable(ROOT_INSTANCE, name)
        except ConfigError as error:
            errors.append(error)
    if errors:
        raise planner.basis.joined(errors)
    return blocked_moves(planner.config, planner.states) if planner.goal.mode == "build" else ()
