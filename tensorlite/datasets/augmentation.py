"""From stored bytes to a network's input: each image is distorted, normalised and mutated."""

import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tensorlite import portable
from tensorlite.choices import choose
from tensorlite.errors import ShapeError, UsageError

if TYPE_CHECKING:
    from tensorlite.cpu.runtime.kernels import Call

MEAN, DEVIATION = 0.172575, 0.25  # of an image that is normalised by itself; the deviation is the population's
MIDDLE = 0.5  # on the fixed scale, black is -MIDDLE and white is MIDDLE


def affine(
    *, rotate: float = 10.0, shear: float = 0.15, zoom: float = 0.1, stretch: float = 0.05, shift: float = 1.5
) -> dict[str, float]:
    """Turn by up to `rotate` degrees, slant, scale, change the aspect, and move by up to `shift` pixels."""
    if max(zoom, stretch) >= 1:
        raise UsageError("the options zoom and stretch of the augmentation affine must be below 1")
    return {"rotate": rotate, "shear": shear, "zoom": zoom, "stretch": stretch, "shift": shift}


def elastic(*, reach: float = 2.0) -> dict[str, float]:
    """Bend smoothly: no pixel moves by more than `reach` pixels along an axis."""
    return {"reach": reach}


def stroke(*, thin: float = 0.5, thicken: float = 0.5) -> dict[str, float]:
    """Move both edges of bright strokes in by up to `thin` pixels, or out by up to `thicken`."""
    if max(thin, thicken) > 1:
        raise UsageError("the options thin and thicken of the augmentation stroke must be at most 1")
    return {"thin": thin, "thicken": thicken}


def flip(*, horizontal: float = 0.5, vertical: float = 0.0) -> dict[str, float]:
    """Mirror left to right, and top to bottom, with these probabilities."""
    if max(horizontal, vertical) > 1:
        raise UsageError("the options horizontal and vertical of the augmentation flip are chances, at most 1")
    return {"horizontal": horizontal, "vertical": vertical}


def crop(*, pad: int = 2) -> dict[str, float]:
    """Pad with `pad` black pixels on each side, and cut out a window of the first size."""
    return {"pad": pad}


DISTORTIONS = {
    "affine": affine,
    "elastic": elastic,
    "stroke": stroke,
    "stroke-width": stroke,
    "flip": flip,
    "crop": crop,
}
# In the kernel's order:
LIMITS = ("rotate", "shear", "zoom", "stretch", "shift", "reach", "thin", "thicken", "horizontal", "vertical", "pad")


@dataclass(frozen=True)
class Augmentation:
    """`distortions` reads like "affine:rotate=5+elastic+stroke"; `mutate` is the augmentation of `--mut-on-learn`."""

    distortions: str | None = None
    mutate: bool = False

    def __post_init__(self) -> None:
        _limits(self.distortions)


@functools.cache
def _limits(distortions: str | None) -> np.ndarray | None:
    if not distortions or distortions.strip().lower() == "none":
        return None
    limits = dict.fromkeys(LIMITS, 0.0)
    for text in distortions.split("+"):
        distortion, options = choose("augmentation", text, DISTORTIONS)  # type: ignore[type-var]
        for name, value in options.items():
            if not 0 <= value <= 1000:
                raise UsageError(f"the augmentation's option {name} must be from 0 to 1000, not {value:g}")
        limits |= distortion(**options)  # type: ignore[operator]
    limits["rotate"] = math.radians(limits["rotate"])
    return np.array(list(limits.values()), np.float32)


@functools.cache
def _kernels() -> Any:
    from tensorlite.cpu.tuned import images  # late, so that reading a data set needs no Numba

    return images


@functools.cache
def _scratch(height: int, width: int) -> np.ndarray:
    """What the kernel `distort` works in. It ends with each knot's weight by row and by column: bells that sum to 1."""
    knots, margin = _kernels().KNOTS, _kernels().MARGIN
    parts = [np.zeros(2 * (height + 2 * margin) * (width + 2 * margin) + 2 * height * width)]
    for side in (height, width):
        bells = portable.exp(-2 * (np.linspace(0, knots - 1, side) - np.arange(knots)[:, None]) ** 2)
        parts.append((bells / bells.sum(axis=0)).ravel())
    return np.concatenate([*parts, np.zeros(width)], dtype=np.float32)


def prepare(
    images: np.ndarray,
    rows: np.ndarray | None = None,
    *,
    augmentation: Augmentation | None = None,
    key: int = 0,
    first_row: int = 0,
    normalise: str = "each",
) -> np.ndarray:
    """The given rows (default: all) of uint8 images (N, C, H, W), as float32 input for a network.

    What happens to the i-th of them depends on `key` and on `first_row + i`, its position in the whole batch, alone.
    `normalise` is "each", by itself, or "fixed", on one scale for all.
    """
    if images.dtype != np.uint8 or images.ndim != 4:
        raise ShapeError(f"images must be uint8 of shape (N, C, H, W), not {images.dtype} of shape {images.shape}")
    rows = np.arange(len(images)) if rows is None else np.ascontiguousarray(rows, np.int64)
    if rows.ndim != 1 or (rows.size and rows.view(np.uint64).max() >= len(images)):  # a negative row looks huge
        raise ShapeError(f"rows must be a list of numbers from 0 to {len(images) - 1}")
    if normalise not in ("each", "fixed"):
        raise UsageError(f"--normalise is each or fixed, not {normalise!r}")
    if not images.flags.c_contiguous:
        images, rows = np.ascontiguousarray(images[rows]), np.arange(len(rows))
    from tensorlite.cpu.runtime.kernels import Program

    out = np.empty((len(rows), *images.shape[1:]), np.float32)
    Program(bind(images, rows, out, augmentation, np.array([key], np.int64), first_row, normalise))()
    return out


def bind(
    images: np.ndarray, rows: np.ndarray, out: np.ndarray, augmentation: Augmentation | None, key: np.ndarray,
    first_row: int, normalise: str,
) -> list["Call"]:  # fmt: skip
    """The calls by which `prepare` fills `out`. `rows` and key[0] may change between runs; nothing is checked."""
    kernels, calls, (count, *shape) = _kernels(), [], out.shape
    if augmentation and (limits := _limits(augmentation.distortions)) is not None:
        distorted, scratch = np.empty(out.shape, np.uint8), _scratch(*shape[1:]).copy()
        calls.append(
            kernels.distort.bind(images, rows, distorted, np.array(out.shape), limits, scratch, key, first_row)
        )
        images, rows = distorted, np.arange(count)
    plain = np.empty_like(out) if augmentation and augmentation.mutate else out
    scale, *numbers = (
        (kernels.rescale, 1 / 255, -MIDDLE) if normalise == "fixed" else (kernels.normalise, MEAN, DEVIATION)
    )
    calls.append(scale.bind(images, rows, plain, count, math.prod(shape), *numbers))
    if plain is not out:
        calls.append(kernels.mutate.bind(plain, out, count, *shape, key, first_row))
    return calls
