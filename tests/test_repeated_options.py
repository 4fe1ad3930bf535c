import click
import pytest

from shadowplan_workers.cli.main import shadowplan


def options(command, words=()):
    context = click.Context(command)
    for one in command.params:
        if isinstance(one, click.Option) and (not one.is_flag or one.secondary_opts):
            yield words, command, one
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from options(command.get_command(context, name), (*words, name))


def test_in_every_command_a_repeated_option_accumulates_or_is_refused():
    found = list(options(shadowplan))
    assert {("replay",), ("record",), ("groups", "create"), ("state", "pull")} <= {
        words for words, _, _ in found
    }
    for words, command, option in found:
        name = option.opts[-1]
        twice = [name, *option.secondary_opts] if option.is_flag else [name, "1", f"{name}=2"]
        if option.multiple:
            parsed = command.make_context("", twice, resilient_parsing=True)
            assert len(parsed.params[option.name]) == 2, (words, name)
        else:
            with pytest.raises(click.UsageError, match=f"{name} can be given only once"):
                shadowplan.main([*words, *twice], standalone_mode=False)


def test_the_options_of_a_recorded_tool_are_its_own():
    words = ["record", "--stack", "a", "tofu", "plan", "--stack", "b"]
    assert shadowplan.resolve_command(click.Context(shadowplan), words)[0] == "record"
