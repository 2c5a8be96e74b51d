"""The commands. Each parses, calls the library and prints; it imports what is heavy only when it runs."""

import contextlib
import io
import sys
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from tensorlite import shell
from tensorlite.cli import (
    data,
    evaluate,
    export,
    figures,
    help,
    housekeeping,
    plan,
    predict,
    runs,
    sweep,
    teach,
    train,
    watch,
)
from tensorlite.cli.console import console, explain, switch
from tensorlite.errors import TensorliteError, UsageError
from tensorlite.parallel.launcher import launched_as
from tensorlite.shell import command_line
from tensorlite.version import __version__

app = typer.Typer(cls=help.HelpedGroup, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.info.context_settings = {"help_option_names": ["-h", "--help"]}

COMMANDS: list[Callable[..., None]] = [
    train.train, evaluate.evaluate, predict.predict, teach.teach, export.export, plan.plan,
    sweep.sweep, runs.runs, figures.plot, figures.report, watch.watch, runs.query, figures.tensorboard,
    housekeeping.rename, housekeeping.tag, housekeeping.note, housekeeping.delete, help.help,
]  # fmt: skip
for command in COMMANDS:
    app.command(cls=help.HelpedCommand)(command)
app.add_typer(data.app, name="data")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"tensorlite {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, switch("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Train neural networks on a CPU, fast and exactly reproducibly.

    $ train --config quick --download
    """


def run(arguments: Sequence[str] | None) -> None:
    """Run a command and exit. A failure that we foresee is one sentence and an exit code, not a traceback."""
    shell.serving = True
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _dispatch(arguments)
    except (TensorliteError, OSError, MemoryError) as error:
        console.tell(f"Error: {explain(error)}", style="red")
        sys.exit(error.exit_code if isinstance(error, TensorliteError) else 1)
    finally:
        shell.serving = False


def _dispatch(arguments: Sequence[str] | None) -> None:
    try:
        app(arguments, prog_name=shell.program())
    except SystemExit as exit:
        _release_other_ranks(sys.argv[1:] if arguments is None else arguments, exit.code)
        raise


def _release_other_ranks(arguments: Sequence[str], code: object) -> None:
    """Under MPI, a rank whose command line never led to training must tell the others, which wait for it."""
    if code not in (0, UsageError.exit_code) or "mpi4py.MPI" in sys.modules or launched_as()[1] == 1:
        return
    if "train" in arguments or not typer.main.get_group(app).commands.keys() & set(arguments):
        from tensorlite.parallel.opening import failing_together

        with contextlib.suppress(UsageError), failing_together():
            raise UsageError(
                f"its command line {'was refused' if code else 'asks for no training'}: {command_line(arguments)}"
            )
