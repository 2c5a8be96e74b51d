"""The command line. A command parses, calls the library and prints; it imports what is heavy only when it runs."""

import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from tensorlite import __version__
from tensorlite.cli import data, evaluate, export, plan, predict, results, train
from tensorlite.cli.console import console, switch
from tensorlite.errors import TensorliteError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.info.context_settings = {"help_option_names": ["-h", "--help"]}

for command in (train.train, evaluate.evaluate, predict.predict, results.runs, results.query, results.report):
    app.command()(command)
app.command()(export.export)
app.command()(plan.plan)
app.add_typer(data.app, name="data")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"tensorlite {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, switch("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Train small neural networks on a CPU, fast and exactly reproducibly. Start with: tensorlite train"""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit. A failure that we foresee is one sentence and an exit code, not a traceback."""
    try:
        app(arguments, prog_name="tensorlite")
    except (TensorliteError, OSError, MemoryError) as error:
        console.print(f"Error: {error or 'out of memory'}", style="red", soft_wrap=True)
        sys.exit(error.exit_code if isinstance(error, TensorliteError) else 1)
