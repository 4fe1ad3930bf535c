"""The former name of `language_value`, until every user of it is renamed."""

from shadowplan.values.language_value import *  # noqa: F403
