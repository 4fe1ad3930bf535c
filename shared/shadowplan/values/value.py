"""The former name of `wire_value`, until every user of it is renamed."""

from shadowplan.values.wire_value import *  # noqa: F403
