"""`tensorlite train`. Its flags are the settings."""

import errno
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tensorlite.cli.console import explain, notify, print_json, switch
from tensorlite.cli.flags import typed_settings, with_settings
from tensorlite.errors import RunError
from tensorlite.shell import command
from tensorlite.terminal import discard
from tensorlite.training.config import SETTINGS, read_recipe

if TYPE_CHECKING:
    from tensorlite.training.result import Result

JSON_FIELDS = (
    "run_id",
    "status",
    "step",
    "state",
    "best_state",
    "split",
    "accuracy",
    "loss",
    "synthetic",
    "checksum",
    "caveats",
    "test_accuracy",
    "test_loss",
)


@with_settings(*SETTINGS)
def train(
    state_file: Annotated[
        Path | None,
        typer.Argument(metavar="RUN", help="Go on with this run: its number, name or state file."),
    ] = None,
    config: Annotated[
        str | None, typer.Option(metavar="FILE.toml|NAME", help="A recipe such as quick, or a file of settings.")
    ] = None,
    resume: Annotated[bool, switch("--resume", help="Go on with the newest run, or the newest of --name.")] = False,
    change: Annotated[
        list[str] | None,
        typer.Option(
            metavar="'STEP: NAME=VALUE ...'",
            help="Go on with other settings after a step, as a resume would.",
            rich_help_panel="length",
        ),
    ] = None,
    as_json: Annotated[bool, switch("--json", help="Print the result as JSON.", rich_help_panel="results")] = False,
    **flags: Any,
) -> None:
    """Train a model, or resume a run. Ctrl-C saves and stops.

    $ train --config quick --download
    $ train --data photos/ --holdout 0.2 --minutes 5
    $ train --resume --epochs 5
    """
    from tensorlite.parallel.opening import failing_together
    from tensorlite.training.stages import Change, train_in_stages
    from tensorlite.training.start import resuming

    with failing_together():
        start = resuming.settle(
            state_file or resume or None, typed_settings(flags), read_recipe(config) if config else {}
        )
        changes = [Change.parse(text) for text in change or ()]
    try:
        result = train_in_stages(start, changes)
    except (RunError, MemoryError) as error:
        if as_json:
            record = {"status": "failed", "error": explain(error), **getattr(error, "record", {})}
            _print_result(print_json, dict.fromkeys(JSON_FIELDS) | record)
        raise
    if result:
        _report(result, as_json)
        if result.signal:
            raise typer.Exit(128 + result.signal)


def _print_result(printer: Callable[[Any], None], result: object) -> None:
    """The exit code tells what became of the run, even if the same Ctrl-C has ended whoever was reading."""
    try:
        printer(result)
        print(end="", flush=True)
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EIO):
            raise
        discard(sys.stdout)


def _report(result: "Result", as_json: bool) -> None:
    if as_json:
        _print_result(print_json, {name: getattr(result, name) for name in JSON_FIELDS})
    elif result.status == "finished":
        scores = {result.split: (result.count, result.accuracy, result.loss)}
        if result.test_count:
            scores["test"] = result.test_count, result.test_accuracy, result.test_loss
        for split, (count, accuracy, loss) in scores.items():
            images = f"{count:,} {'synthetic ' * result.synthetic}{split} images"
            _print_result(print, f"Accuracy {accuracy:.2%} and loss {loss:.4f} on {images}.")
    else:
        notify(f"Stopped and saved after step {result.step:,}.")
    notify(f"State:   {result.state}")
    if result.best_state:
        notify(f"Best:    {result.best_state}")
    out = result.config.out
    notify(f"Metrics: {command('runs', *['--out', out] * (out != 'runs'))}")
    notify(f"{'Resume:' if result.signal else 'Extend:'}  {result.next_command}")
