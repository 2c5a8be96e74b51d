"""The parts of the report that come from a run's state rather than its metrics, as small images."""

import base64
import contextlib
import io
import math
from typing import Any

import matplotlib
import numpy as np
from PIL import Image

from tensorlite.errors import DataError
from tensorlite.store.state import State
from tensorlite.terminal import natural, printable

MOST_MISTAKES, MOST_FILTERS, LARGEST_SIDE, PHOTO_SIDE = 24, 64, 64, 240


def filters(state: State) -> dict[str, Any] | None:
    """The weights that look at the image: the first convolution's filters, or else a linear layer's rows."""
    if len(state.image_shape) != 3:
        return None
    channels, pixels = state.image_shape[:1], (math.prod(state.image_shape),)
    first = [name for name, w in state.weights.items() if w.shape[1:2] == {4: channels, 2: pixels}.get(w.ndim)]
    if not first:
        return None
    name = min(first, key=lambda name: (-state.weights[name].ndim, natural(name)))
    weight = state.weights[name]
    shown = weight[:MOST_FILTERS] if weight.ndim == 4 else weight[:MOST_FILTERS].reshape(-1, *state.image_shape)
    maps = shown.mean(axis=1)
    scale = np.abs(maps).max() or 1
    part = f"the first {len(maps)} of " if len(maps) < len(weight) else ""
    caption = f"{name}: {part}{len(weight)} filters, within ±{scale:.2g}"
    return {
        "images": [_png(matplotlib.colormaps["RdBu_r"](0.5 + each / scale / 2, bytes=True)) for each in maps],
        "caption": caption + (", averaged over the channels." if shown.shape[1] > 1 else "."),
    }


def worst_mistakes(state: State, model: str | None, data: str | None) -> dict[str, Any] | None:
    """The wrongly classed validation images with the highest loss. `model` and `data` say where those are now."""
    if len(state.image_shape) != 3 or not state.classes:
        return None
    # Only this part of the report runs a model, so only it loads the engine.
    from tensorlite.inference.predictor import load
    from tensorlite.training.scoring import log_probabilities
    from tensorlite.training.start.gathering import gather
    from tensorlite.training.start.resuming import settle

    model = model if state.model.endswith(".py") else None
    start = settle(state.path, {name: value for name, value in (("model", model), ("data", data)) if value})
    gathered = gather(start, None, lambda message: None)
    if gathered.fingerprint != state.fingerprint:
        raise DataError(f"{gathered.source} is not the data that the run was trained on; say where that is with --data")
    examples = gathered.validation
    images = examples.inputs if examples.rows is None else examples.inputs[examples.rows]
    scores = log_probabilities(load(state, model).logits(images))
    actual, predicted = examples.labels, scores.argmax(axis=1)
    wrong = np.flatnonzero(actual != predicted)
    worst = wrong[np.argsort(scores[wrong, actual[wrong]], kind="stable")[:MOST_MISTAKES]]
    shown = [
        {
            "picture": _png(images[row].transpose(1, 2, 0) if images.shape[1] == 3 else 255 - images[row, 0]),
            "actual": state.classes[actual[row]],
            "predicted": state.classes[predicted[row]],
            "probability": math.exp(scores[row].max()),
        }
        for row in worst
    ]
    if examples.files is not None:
        names = examples.files[worst if examples.rows is None else examples.rows[worst]].tolist()
        for mistake, name, photo in zip(
            shown, names, _photos(start.config.val or start.config.data, names), strict=True
        ):
            mistake |= {"file": printable(name), "picture": photo}
    where = f"{len(images):,} {'synthetic ' if gathered.synthetic else ''}{gathered.split} images"
    return {"images": shown, "caption": f"{len(wrong):,} of {where} are wrong at step {state.position['step']:,}."}


def _photos(source: str | None, names: list[str]) -> list[str]:
    """The pictures of a data set as their owner knows them, and not as the network does."""
    from tensorlite.datasets.discovery.locating import locate
    from tensorlite.datasets.formats.picture_files import open_file
    from tensorlite.datasets.options import ReadOptions

    with contextlib.ExitStack() as stack:
        located = locate(source, False, stack, ReadOptions())
        files = {str(file): file for file in located[0].pictures} if located else {}
        addresses = []
        for name in names:
            picture = open_file(files[name], PHOTO_SIDE).convert("RGB")
            picture.thumbnail((PHOTO_SIDE, PHOTO_SIDE))
            addresses.append(_address(picture, "png" if max(picture.size) <= LARGEST_SIDE else "jpeg"))
    return addresses


def _png(pixels: np.ndarray) -> str:
    """`pixels` (H, W) or (H, W, channels), uint8, as an address that holds the image itself."""
    image = Image.fromarray(pixels)
    image.thumbnail((LARGEST_SIDE, LARGEST_SIDE))
    return _address(image, "png")


def _address(image: Image.Image, kind: str) -> str:
    image.save(file := io.BytesIO(), kind)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
