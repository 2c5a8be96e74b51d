"""`tensorlite export`: take a model away."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from tensorlite.cli.console import ModelOption, OutOption, notify
from tensorlite.errors import UsageError, needing


def export(
    state_file: Annotated[
        Path, typer.Argument(metavar="RUN", help="A run's number, name or folder, last, or a state file.")
    ],
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="Ends in .safetensors (PyTorch), .onnx or .state (hello-dl).")
    ],
    model: ModelOption = None,
    out: OutOption = Path("runs"),
) -> None:
    """Write a run's model for PyTorch, ONNX or hello-dl.

    $ export last model.onnx
    $ export 2 weights.safetensors
    """
    from tensorlite.exchange import hello_dl, weights
    from tensorlite.store.housekeeping import find_weights
    from tensorlite.store.keeping import protect
    from tensorlite.training.start.saved_data import AS_GIVEN, NORMALISED, normalising_of, preparation_of

    suffix = file.suffix.lower()
    if suffix not in (".safetensors", ".onnx", ".state"):
        raise UsageError(f"the suffix chooses the format, so {file} must end in .safetensors, .onnx or .state")
    state = weights.open_state(find_weights(state_file, out, notify))
    protect(file, state.path, model)
    if suffix == ".safetensors":
        weights.export_weights(file, dataclasses.replace(state, preprocessing=state.preprocessing or NORMALISED))
    elif suffix == ".state":
        if normalising_of(state) != "each":
            raise UsageError(f"hello-dl scales each image by itself, unlike {state.path}; train with --normalise each")
        hello_dl.write_state(file, state)
    elif state.preprocessing == AS_GIVEN:
        raise UsageError(f"an ONNX export takes images, and {state.path} was trained on other arrays; use .safetensors")
    else:
        with needing("onnx", "an ONNX export"):
            from tensorlite.exchange.onnx import export_onnx
        from tensorlite.inference.predictor import load

        predictor = load(state, model)
        export_onnx(
            predictor.model,
            file,
            predictor.image_shape,
            predictor.classes,
            preparation_of(state),
            normalising_of(state),
        )
    notify(f"Wrote {file} ({file.stat().st_size:,} bytes).")
