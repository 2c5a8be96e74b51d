"""`tensorlite evaluate`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from tensorlite.cli.console import JsonOption, LabelBaseOption, ModelOption, TransposeOption, notify, print_json, switch
from tensorlite.training.start.config import Config


def evaluate(
    state_file: Annotated[
        Path | None,
        typer.Argument(metavar="STATE_FILE", help="A state or a run's folder. Default: the shipped weights."),
    ] = None,
    data: Annotated[
        str | None, typer.Option(metavar="PATH|NAME", help="Default: the run's own data, or else EMNIST Letters.")
    ] = None,
    model: ModelOption = None,
    download: Annotated[bool, switch("--download", help="Fetch the data set if it is not here.")] = False,
    transpose: TransposeOption = None,
    label_base: LabelBaseOption = None,
    threads: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=1024, help="Default: the usable cores.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Score a state on the whole test split."""
    from tensorlite.exchange.weights import open_state
    from tensorlite.training.listeners.display import Display
    from tensorlite.training.predictor import load
    from tensorlite.training.start.material import load_data

    state = open_state(state_file)
    saved = Config.restored(state.config)
    own = saved.data is not None and (data is None or saved.data in (data, str(Path(data).resolve())))
    typed = {"data": data, "download": download, "transpose": transpose, "label_base": label_base}
    config = (saved if own else Config(seed=saved.seed)).overlaid({k: v for k, v in typed.items() if v is not None})
    dataset = load_data(config, notify, state if own else None, training=own)
    for assumption in dataset.assumptions:
        notify(assumption)
    if not state.classes:  # plain weights from PyTorch
        state = replace(state, classes=dataset.classes, image_shape=dataset.image_shape)
    with Display().announcing_compiles():
        score = load(state, model, threads).evaluate(dataset)
    if as_json:
        figures = {"accuracy": score.accuracy, "loss": score.loss, "count": score.count}
        print_json(figures | {"dataset": dataset.name, "synthetic": dataset.synthetic})
    else:
        print(f"{dataset.name}, {score.count:,} {'synthetic ' * dataset.synthetic}test images: {score}")
