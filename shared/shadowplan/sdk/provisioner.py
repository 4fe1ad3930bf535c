"""The interface of a provisioner."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any


class Provisioner(ABC):
    """The base class of a provisioner.

    One object serves all of a worker's threads. Either method fails by raising.
    """

    def validate(self, config: dict[str, Any]) -> None:  # noqa: B027
        """Check the config, and raise to refuse it.

        It is called while planning, when any value may still be `UNKNOWN`, and again before
        `provision`.
        """

    @abstractmethod
    def provision(self, config: dict[str, Any], output: Callable[[str], None]) -> None:
        """Do the provisioner's work.

        Text given to `output` reaches the user, unless the config holds a sensitive value.
        """
