"""Click keeps the last of a repeated option. Here a repeat either accumulates or is refused."""

from collections import Counter

import click


def refuse_repeats(command: click.Command, words: list[str], parent: click.Context) -> None:
    """Refuse an option that takes one value and is given twice. Click reports other mistakes."""
    context = click.Context(
        command, parent, command.name, resilient_parsing=True, **command.context_settings
    )
    _, rest, met = command.make_parser(context).parse_args(list(words))
    for option, times in Counter(met).items():
        if times > 1 and isinstance(option, click.Option) and _takes_one(option):
            raise click.UsageError(f"{option.opts[-1]} can be given only once.", context)
    inner = isinstance(command, click.Group) and rest and command.get_command(context, rest[0])
    if inner:
        refuse_repeats(inner, rest[1:], context)


def _takes_one(option: click.Option) -> bool:
    """Whether a repeat could change the option's value. That of a plain flag cannot."""
    plain_flag = option.is_flag and not option.secondary_opts
    return not (option.multiple or option.count or plain_flag)
