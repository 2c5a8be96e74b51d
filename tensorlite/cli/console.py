"""What all commands share: notices go to stderr, results to stdout, and users' text stays text."""

import errno
import functools
import itertools
import json
import math
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from tensorlite.terminal import Notices, Terminal

console = Terminal(file=Notices())
stdout = Terminal()

switch = functools.partial(typer.Option, metavar=" ")  # or else the help says <bool>, as if a value were wanted
JsonOption = Annotated[bool, switch("--json", help="Print the result as JSON.")]
OutOption = Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder that holds the runs.")]
WhereOption = Annotated[
    list[str] | None, typer.Option(metavar="CONDITION", help="Keep runs with lr=0.03, 'accuracy>0.9' or the like.")
]
TagOption = Annotated[list[str] | None, typer.Option("--tag", metavar="TAG", help="Keep runs with this tag.")]
SingleOption = Annotated[bool, switch("--single", help="Take all the ink in a picture for one letter.")]
ModelOption = Annotated[
    str | None, typer.Option("--model", metavar="FILE.py", help="The model's file, for a state of your own model.")
]


def notify(message: str) -> None:
    console.tell(message)


def explain(error: BaseException) -> str:
    """An error in a sentence. Python's own say nothing of a cure for a lack of memory."""
    if not isinstance(error, MemoryError) and getattr(error, "errno", None) != errno.ENOMEM:
        return str(error)
    cure = "; ".join(getattr(error, "__notes__", ["close other programs, or give this command less at a time"]))
    return f"out of memory{f' ({error})' * bool(str(error))}; {cure}"


def say(text: str = "") -> None:
    """Print a result on stdout. Unlike with `print`, names from files cannot steer the terminal."""
    stdout.tell(text)


def room() -> int | None:
    """The columns that a table may take. A file or a pipe has no limit, unless COLUMNS sets one."""
    return stdout.width if stdout.is_terminal or "COLUMNS" in os.environ else None


def print_json(value: Any) -> None:
    """Print one JSON value on stdout. JSON has no NaN or infinity, so they become null."""
    print(json.dumps(_finite(value), default=str))


def print_json_list(items: Iterable[Any]) -> None:
    """Print one JSON list, of which only a few items are in memory at a time."""
    remaining, opening = iter(items), "["
    while some := list(itertools.islice(remaining, 1000)):
        sys.stdout.write(opening + json.dumps(_finite(some), default=str)[1:-1])
        opening = ", "
    print("[]" if opening == "[" else "]")


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
