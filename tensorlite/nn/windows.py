"""Sliding windows over images. Convolution and pooling, and their gradients of every order, are built on two ops:
`unfold` lays the windows side by side, `fold` adds them back in place, and each is the other's gradient rule.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tensorlite.autograd import Op
from tensorlite.autograd.engine import Shape
from tensorlite.autograd.shapes import integers
from tensorlite.errors import ShapeError

Pair = tuple[int, int]
Size = int | Sequence[int]


def pair(name: str, value: Size, least: int = 1) -> Pair:
    """A setting for (height, width), from one integer or two."""
    values = integers(value)
    if len(values) not in (1, 2) or min(values) < least:
        raise ShapeError(f"{name} must be one or two integers of {least} or more, not {value}")
    return values[0], values[-1]


class Windows(NamedTuple):
    """Where the windows lie. With `ceil_mode`, a last window may hang over the edge, if it starts before the edge."""

    kernel_size: Shape
    stride: Pair
    padding: Pair
    dilation: Pair = (1, 1)
    ceil_mode: bool = False

    def counts(self, shape: Shape) -> Shape:
        """How many windows fit down and across images of shape (N, C, H, W)."""
        counts = []
        for size, kernel, stride, padding, dilation in zip(shape[2:], *self[:4], strict=True):
            room = size + 2 * padding - dilation * (kernel - 1) - 1
            count = (room + (stride - 1 if self.ceil_mode else 0)) // stride + 1
            counts.append(count - 1 if self.ceil_mode and (count - 1) * stride >= size + padding else count)
        if min(counts) < 1:
            raise ShapeError(
                f"images of shape {shape} are too small for a {'×'.join(map(str, self.kernel_size))} window"
            )
        return tuple(counts)

    def canvas(self, shape: Shape, fill: float, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
        """An array with room for the padding and any overhang, and the view of it where the images go."""
        (batch, channels, height, width), (top, left) = shape, self.padding
        below, beside = (stride - 1 if self.ceil_mode else 0 for stride in self.stride)
        canvas = np.full((batch, channels, height + 2 * top + below, width + 2 * left + beside), fill, dtype)
        return canvas, canvas[:, :, top : top + height, left : left + width]

    def taps(self, canvas: np.ndarray, counts: Shape) -> Iterator[np.ndarray]:
        """For each position within a window, the view (N, C, down, across) of the pixels that it falls on."""
        for row, column in np.ndindex(*self.kernel_size):
            pixels = canvas[:, :, row * self.dilation[0] :: self.stride[0], column * self.dilation[1] :: self.stride[1]]
            yield pixels[:, :, : counts[0], : counts[1]]


def _unfold(x: np.ndarray, windows: Windows, fill: float) -> np.ndarray:
    """(N, C, H, W) → (N, C, positions in a window, windows down, windows across)."""
    canvas, images = windows.canvas(x.shape, fill, x.dtype)
    images[...] = x
    return np.stack(list(windows.taps(canvas, windows.counts(x.shape))), axis=2)


def _fold(patches: np.ndarray, windows: Windows, shape: Shape) -> np.ndarray:
    canvas, images = windows.canvas(shape, 0, patches.dtype)
    for position, pixels in enumerate(windows.taps(canvas, patches.shape[3:])):
        pixels += patches[:, :, position]
    return images


unfold: Op = Op(
    "unfold",
    _unfold,
    lambda g, y, x, windows, fill: fold(g, windows=windows, shape=x.shape),
    shape=lambda x, windows, fill: (*x[:2], windows.kernel_size[0] * windows.kernel_size[1], *windows.counts(x)),
)
fold: Op = Op(
    "fold",
    _fold,
    lambda g, y, patches, windows, shape: unfold(g, windows=windows, fill=0),
    shape=lambda patches, windows, shape: shape,
)
