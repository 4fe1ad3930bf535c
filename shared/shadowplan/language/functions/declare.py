from shadowplan.errors import InputError


class FunctionError(InputError):
    """A call failed. `argument` is the position, from 0, of the argument at fault."""

    def __init__(self, message: str, argument: int | None = None) -> None:
        self.message = message
        self.argument = argument

    def __str__(self) -> str:
        return self.message
