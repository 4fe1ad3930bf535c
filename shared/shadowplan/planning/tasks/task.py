"""All that is needed to run one job."""

from typing import Generic, NamedTuple, TypeVar

from shadowplan.lifecycle.jobs import AnyJob
from shadowplan.planning.world import Setup
from shadowplan.values.schema import Schema

J = TypeVar("J", bound=AnyJob, covariant=True)


class Task(NamedTuple, Generic[J]):
    """A job with its provider's setup and its schema.

    `secrets` are the texts that the sensitive parts of its config were made from.
    """

    job: J
    setup: Setup
    schema: Schema
    secrets: frozenset[str] = frozenset()
