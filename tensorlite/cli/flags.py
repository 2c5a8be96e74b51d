"""Flags that are made from the declarations of settings, so that every command spells and checks them alike."""

import inspect
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import typer

from tensorlite.settings import Setting, flag
from tensorlite.training.config import SETTINGS

Command = Callable[..., None]


def with_settings(*names: str) -> Callable[[Command], Command]:
    """Give a command a flag for each of these settings, in place of its `**flags`."""

    def decorate(command: Command) -> Command:
        flags = (one for name in names for one in _flags(SETTINGS[name], by_topic=len(names) == len(SETTINGS)))
        parameters = [*list(inspect.signature(command).parameters.values())[:-1], *flags]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate


def typed_settings(flags: dict[str, Any]) -> dict[str, Any]:
    """Those that were typed, checked."""
    typed = {name: declared.checked(flags[name]) for name, declared in SETTINGS.items() if flags.get(name) is not None}
    return typed | {name: False for name in SETTINGS if flags.get(f"no_{name}")}


def _flags(declared: Setting, by_topic: bool) -> Iterator[inspect.Parameter]:
    """Every flag defaults to None, which tells the ones that were typed from the others."""
    name, kind = declared.name, declared.kind
    shows_opposite = kind is bool and declared.default is None and not by_topic
    option = typer.Option(
        flag(name) + f"/{flag(name, on=False)}" * shows_opposite,
        *declared.aliases,
        help=declared.help + f" Default: {declared.default}." * bool(declared.default),
        metavar=declared.placeholder or " ",
        show_default=False,
        rich_help_panel=declared.topic if by_topic else None,
    )
    yield _parameter(name, kind, option)
    if kind is bool and not shows_opposite:
        yield _parameter(f"no_{name}", bool, typer.Option(flag(name, on=False), hidden=True))


def _parameter(name: str, kind: Any, option: Any) -> inspect.Parameter:
    annotation = Annotated[kind | None, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
