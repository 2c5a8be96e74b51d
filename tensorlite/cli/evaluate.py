"""`tensorlite evaluate`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.table import Column, Table

from tensorlite.cli.console import (
    JsonOption,
    ModelOption,
    OutOption,
    SingleOption,
    notify,
    print_json,
    say,
    stdout,
    switch,
)
from tensorlite.cli.flags import typed_settings, with_settings
from tensorlite.errors import TensorliteError, UsageError
from tensorlite.terminal import printable
from tensorlite.training.config import DATA_FORM

if TYPE_CHECKING:
    from tensorlite.inference.assessment import Assessment

MOST_CLASSES, MOST_CONFUSIONS = 64, 5


@with_settings("download", "threads", *(name for name in DATA_FORM if name != "image_size"))
def evaluate(
    state_file: Annotated[
        Path | None,
        typer.Argument(
            metavar="RUN", help="A run's number, name or folder, last, or a state file. Default: the shipped weights."
        ),
    ] = None,
    data: Annotated[
        str | None, typer.Option(metavar="PATH|NAME", help="Default: the run's own data, or else EMNIST Letters.")
    ] = None,
    model: ModelOption = None,
    everything: Annotated[
        bool, switch("--all", help="Of data without a split, score the images that were trained on too.")
    ] = False,
    mistakes: Annotated[int, typer.Option(metavar="N", min=0, help="How many to list; --json has them all.")] = 10,
    single: SingleOption = False,
    follow: Annotated[
        bool, switch("--follow", help="Score and log each new state of a run on its validation rows, until it ends.")
    ] = False,
    out: OutOption = Path("runs"),
    as_json: JsonOption = False,
    **flags: Any,
) -> None:
    """Score a run on its test split, or on new data.

    It shows the total, each class and the mistakes, and records the score with the run.

    $ evaluate last
    $ evaluate 2 --data new-photos/
    """
    from tensorlite.exchange.weights import open_state
    from tensorlite.inference.predictor import load
    from tensorlite.store.housekeeping import find_weights
    from tensorlite.store.metrics import record_score
    from tensorlite.store.scores import data_name
    from tensorlite.training.listeners.display import Display
    from tensorlite.training.start.saved_data import as_asked, data_to_score

    given = typed_settings(flags)
    if follow:
        if state_file is None or everything or single:
            raise UsageError("--follow takes a run, and scores it as its training would, without --all or --single")
        given |= {"data": data, "model": model}
        _follow(state_file, out, {name: value for name, value in given.items() if value is not None}, as_json)
        return
    state = as_asked(open_state(state_file and find_weights(state_file, out, notify)), given, single)
    threads = given.pop("threads", None)
    dataset = data_to_score(state, data, notify, everything, **given)
    for assumption in dataset.assumptions:
        notify(assumption)
    if not state.classes:  # plain weights from PyTorch
        state = replace(state, classes=dataset.classes, image_shape=dataset.image_shape)
    with Display().announcing_compiles():
        score = load(state, model, threads).assess(dataset)
    if unanswered := sum(mistake.predicted is None for mistake in score.mistakes):
        cure = "" if single else "; --single takes all of a picture's ink for one"
        notify(f"No letter, or more than one, was found in {unanswered:,} of the pictures, which count as wrong{cure}.")
    figures = {name: getattr(score, name) for name in ("accuracy", "balanced_accuracy", "loss", "count")}
    try:
        record_score(
            out,
            state,
            figures | {"source": printable(dataset.source), "dataset": data_name(dataset.name, dataset.synthetic)},
        )
    except TensorliteError as error:
        notify(f"The score is not recorded: {error}.")
    if as_json:
        for name in ("by_class", "confusions", "mistakes"):
            figures[name] = [each._asdict() for each in getattr(score, name)]
        print_json(figures | {"dataset": dataset.name, "synthetic": dataset.synthetic})
    else:
        say(f"{dataset.name}, {score.count:,} {'synthetic ' * dataset.synthetic}test images: {score}")
        _print_details(score, mistakes)


def _follow(run: Path, out: Path, settings: dict[str, Any], as_json: bool) -> None:
    from tensorlite import experiments

    scores = []
    for score in experiments.follow(run, out=out, **settings):
        scores.append(score)
        line = "Step {step:,}: accuracy {accuracy:.2%} on {count:,} {split} images".format(**score)
        notify(line) if as_json else say(line)
    if as_json:
        print_json(scores)


def _print_details(score: "Assessment", most_mistakes: int) -> None:
    say(f"Balanced accuracy, in which every class counts alike: {score.balanced_accuracy:.2%}\n")
    classes = [each for each in score.by_class if each.images]
    if len(classes) > MOST_CLASSES:
        say(f"The {MOST_CLASSES} worst of {len(classes):,} classes:")
        classes = sorted(classes, key=lambda each: each.recall or 0)[:MOST_CLASSES]
    figures = [Column(title, justify="right") for title in ("images", "recall", "precision")]
    table = Table(Column("class", overflow="fold"), *figures, box=None, pad_edge=False)
    for name, images, *shares in classes:
        table.add_row(printable(name), f"{images:,}", *("-" if share is None else f"{share:.1%}" for share in shares))
    stdout.print(table)
    if score.confusions:
        say("\nConfused most:")
    for actual, predicted, images in score.confusions[:MOST_CONFUSIONS]:
        say(printable(f"{images:7,}  {actual} taken for {predicted}"))
    if shown := score.mistakes[:most_mistakes]:
        some = f"; --mistakes {len(score.mistakes)} lists them all" * (len(shown) < len(score.mistakes))
        say(f"\n{len(score.mistakes):,} wrong, the surest first{some}:")
    for file, actual, answer, chance in shown:
        verdict = "not read as one letter" if answer is None else f"taken for {answer} ({chance:.0%})"
        say(printable(f"  {file}: {actual} {verdict}"))
