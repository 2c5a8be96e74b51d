"""The command line. A command parses, calls the library and prints; it imports what is heavy only when it runs."""

import importlib
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from tensorlite import __version__
from tensorlite.cli.console import console
from tensorlite.errors import TensorliteError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.info.context_settings = {"help_option_names": ["-h", "--help"]}

for _module, _names in [
    ("train", "train"),
    ("evaluate", "evaluate"),
    ("predict", "predict"),
    ("results", "runs query report"),
    ("export", "export"),
    ("plan", "plan"),
    ("data", ""),
]:
    try:
        _loaded = importlib.import_module(f"tensorlite.cli.{_module}")
    except ModuleNotFoundError:
        continue
    for _name in _names.split():
        app.command()(getattr(_loaded, _name))
    if not _names:
        app.add_typer(_loaded.app, name="data")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"tensorlite {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Train small neural networks on a CPU, fast and exactly reproducibly. Start with: tensorlite train"""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit. A failure that we foresee is one sentence and an exit code, not a traceback."""
    try:
        app(arguments, prog_name="tensorlite")
    except (TensorliteError, OSError, MemoryError) as error:
        console.print(f"Error: {error or 'out of memory'}", style="red", soft_wrap=True)
        sys.exit(error.exit_code if isinstance(error, TensorliteError) else 1)
