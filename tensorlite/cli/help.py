"""`--help`, which fits one screen, and `tensorlite help`, which has the other settings by topic.

In a command's docstring, a line that starts with "$ " is an example.
"""

import ast
import inspect
from collections.abc import Iterable
from typing import Annotated, Any

import typer
from rich.padding import Padding
from rich.table import Column, Table
from typer.core import TyperCommand, TyperGroup

from tensorlite.cli.console import say, stdout
from tensorlite.errors import UsageError
from tensorlite.settings import Setting, flag
from tensorlite.shell import command, program
from tensorlite.training.config import SETTINGS, built_in

WIDEST = 100
TOPICS = [*dict.fromkeys(declared.topic for declared in SETTINGS.values()), "models", "recipes", "all"]


class HelpedCommand(TyperCommand):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        parameters: list[Any] = self.params
        shown = [each for each in parameters if not each.hidden]
        arguments = [each for each in shown if each.param_type_name == "argument"]
        _introduce(ctx, [*map(_argument, arguments), "[FLAGS]"])
        rows = [(_spelled(each), each.help) for each in shown if each.help and not each.rich_help_panel]
        if by_topic := any(each.rich_help_panel for each in shown):
            rows += [_briefly(each) for each in SETTINGS.values() if each.common and self.name == "train"]
        _list(rows)
        if by_topic:
            _list_topics()


class HelpedGroup(TyperGroup):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _introduce(ctx, ["COMMAND [--help]", *["| --version"] * (ctx.parent is None)])
        _list((name, inspect.cleandoc(each.help or "").splitlines()[0]) for name, each in self.commands.items())


def help(
    context: typer.Context,
    topic: Annotated[str | None, typer.Argument(metavar="TOPIC", help="A topic, a command or a flag's name.")] = None,
) -> None:
    """List the settings of a topic, the built-in models or the recipes.

    $ help optimizer
    $ help recipes
    """
    root: Any = context.parent
    flags = root.command.commands["train"].params
    if topic is None:
        root.get_help()
        _list_topics()
    elif topic in TOPICS:
        for each in TOPICS[:-1] if topic == "all" else [topic, *["models"] * (topic == "model")]:
            _explain(each, flags)
        if topic in root.command.commands:
            say(f"The command of this name: {command(topic, '--help')}")
    elif topic in root.command.commands:
        type(context)(root.command.commands[topic], root, topic).get_help()
    elif named := [each for each in flags if flag(topic) in each.opts]:
        _list((_spelled(each), each.help) for each in named)
    else:
        raise UsageError(f"there is no topic, command or flag called {topic!r}; the topics are {', '.join(TOPICS)}")


def _introduce(context: Any, usage: list[str]) -> None:
    lines = inspect.cleandoc(context.command.help).splitlines()
    stdout.print(" ".join(["Usage:", context.command_path, *usage]), style="bold")
    _print(" ".join(line for line in lines if line and not line.startswith("$ ")))
    say()
    for example in (line[2:] for line in lines if line.startswith("$ ")):
        stdout.print(f"  {program()} {example}", style="cyan", soft_wrap=True)
    say()


def _explain(topic: str, flags: list[Any]) -> None:
    if topic == "models":
        title = "The built-in models, for --model NAME"
        about = {name: ast.get_docstring(ast.parse(file.read_bytes())) for name, file in built_in(".py").items()}
        rows = [(name, str(text).splitlines()[0].replace("`", "")) for name, text in about.items()]
    elif topic == "recipes":
        title = "The recipes, for --config NAME; a flag that you type wins"
        rows = [(name, file.read_text("utf-8").splitlines()[0][2:]) for name, file in built_in(".toml").items()]
    else:
        title = f"Flags of train: {topic}. A switch --x has the opposite --no-x"
        rows = [(_spelled(each), each.help) for each in flags if each.rich_help_panel == topic]
    stdout.print(title, style="bold")
    _list(rows)
    say()


def _list_topics() -> None:
    say()
    _print(f"Every setting: `{command('help', 'TOPIC')}`, of {', '.join(TOPICS)}.")


def _list(rows: Iterable[tuple[str, str]]) -> None:
    table = Table.grid(Column(style="bold", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for row in rows:
        table.add_row(*row)
    _print(Padding(table, (0, 0, 0, 2), expand=False))


def _print(text: str | Padding) -> None:
    stdout.print(text, width=min(stdout.width, WIDEST))


def _briefly(declared: Setting) -> tuple[str, str]:
    first = declared.help.partition(". ")[0].removesuffix(".")
    return f"{flag(declared.name)} {declared.placeholder}", first + f" ({declared.default})" * bool(
        declared.default
    ) + "."


def _argument(parameter: Any) -> str:
    word = parameter.metavar + "..." * (parameter.nargs < 0)
    return word if parameter.required else f"[{word}]"


def _spelled(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        return str(parameter.metavar)
    return "\n".join([f"{', '.join(parameter.opts)} {parameter.metavar or ''}".strip(), *parameter.secondary_opts])
