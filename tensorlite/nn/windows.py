"""Sliding windows over images. Convolution and pooling, and their gradients of every order, are built on two ops:
`unfold` lays the windows side by side, `fold` adds them back in place, and each is the other's gradient rule.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tensorlite.autograd.primitive import Primitive
from tensorlite.axes import Pair, Shape, integers
from tensorlite.errors import ShapeError

IntOrPair = int | Sequence[int]


def pair(name: str, value: IntOrPair, least: int = 1) -> Pair:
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

    def margins(self, shape: Shape) -> list[Pair]:
        """The padding before and after each axis of the images, with room for any overhang."""
        margins = [(0, 0), (0, 0)]
        for size, count, kernel, stride, padding, dilation in zip(
            shape[2:], self.counts(shape), *self[:4], strict=True
        ):
            margins.append((padding, max(padding, (count - 1) * stride + dilation * (kernel - 1) + 1 - size - padding)))
        return margins


def _unfold(x: np.ndarray, windows: Windows, fill: float) -> np.ndarray:
    """(N, C, H, W) → (N, C, positions in a window, windows down, windows across)."""
    (down, across), (stride_y, stride_x), (dilation_y, dilation_x) = windows.counts(x.shape), *windows[1::2]
    if np.any(margins := windows.margins(x.shape)):
        x = np.pad(x, margins, constant_values=fill)
    spans = [dilation * (size - 1) + 1 for size, dilation in zip(windows.kernel_size, windows.dilation, strict=True)]
    patches = sliding_window_view(x, spans, (2, 3))
    patches = patches[:, :, ::stride_y, ::stride_x, ::dilation_y, ::dilation_x][:, :, :down, :across]
    return patches.transpose(0, 1, 4, 5, 2, 3).reshape(*x.shape[:2], math.prod(windows.kernel_size), down, across)


def _fold(patches: np.ndarray, windows: Windows, shape: Shape) -> np.ndarray:
    (down, across), (stride_y, stride_x), margins = patches.shape[3:], windows.stride, windows.margins(shape)
    padded = tuple(before + size + after for size, (before, after) in zip(shape, margins, strict=True))
    apart = windows.kernel_size == windows.stride and windows.dilation == (1, 1)
    tiled = apart and padded[2:] == (down * stride_y, across * stride_x)  # every pixel is written once
    canvas = (np.empty_like if tiled else np.zeros_like)(patches, shape=padded)
    for position, (row, column) in enumerate(np.ndindex(*windows.kernel_size)):
        pixels = canvas[:, :, row * windows.dilation[0] :: stride_y, column * windows.dilation[1] :: stride_x]
        if apart:
            pixels[:, :, :down, :across] = patches[:, :, position]
        else:
            pixels[:, :, :down, :across] += patches[:, :, position]
    return canvas[tuple(slice(before, before + size) for size, (before, _) in zip(shape, margins, strict=True))]


unfold: Primitive = Primitive(
    "unfold",
    _unfold,
    lambda g, y, x, windows, fill: fold(g, windows=windows, shape=x.shape),
    shape=lambda x, windows, fill: (*x[:2], windows.kernel_size[0] * windows.kernel_size[1], *windows.counts(x)),
    mixes="features",
)
fold: Primitive = Primitive(
    "fold",
    _fold,
    lambda g, y, patches, windows, shape: unfold(g, windows=windows, fill=0),
    shape=lambda patches, windows, shape: shape,
    mixes="features",
)
