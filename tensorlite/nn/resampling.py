"""Changing the size of images: interpolation, pixel shuffling and padding."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.autograd.ops import joining
from tensorlite.autograd.ops.joining import repeat
from tensorlite.autograd.tensor import Operand, as_tensor
from tensorlite.axes import along, integers
from tensorlite.errors import ShapeError, UsageError
from tensorlite.nn.function_layer import FunctionLayer
from tensorlite.nn.module import Module

MODES = ("nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic", "area")
PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
CUBIC = -0.75  # the slope of the cubic kernel at 1, as in PyTorch


def _weights(size: int, count: int, step: float, mode: str, align_corners: bool) -> np.ndarray:
    """(count, size): how much each new pixel takes of each old one."""
    new, old = np.arange(count)[:, None], np.arange(size)
    if mode == "area":
        inside = (old >= new * size // count) & (old < -(-(new + 1) * size // count))
        return inside / inside.sum(1, keepdims=True)
    centres = new * ((size - 1) / max(count - 1, 1)) if align_corners else (new + 0.5) * step - 0.5
    if mode != "bicubic":
        return np.maximum(1 - abs(centres.clip(0, size - 1) - old), 0)
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    d, weights = abs(centres - taps), np.zeros((count, size))
    shares = np.where(d <= 1, ((CUBIC + 2) * d - CUBIC - 3) * d * d + 1, (((d - 5) * d + 8) * d - 4) * CUBIC)
    np.add.at(weights, (new, taps.clip(0, size - 1)), shares)
    return weights


def interpolate(
    input: Operand, size: Any = None, scale_factor: Any = None, mode: str = "nearest", align_corners: bool | None = None
) -> Tensor:
    """Resize the axes of (N, C, ...) after the first two, to `size` or by `scale_factor`."""
    x, given = as_tensor(input), scale_factor if size is None else size
    if mode not in MODES:
        raise UsageError(f"interpolate has no mode {mode!r}; choose from {', '.join(MODES)}")
    if (size is None) == (scale_factor is None) or x.ndim < 3 or np.shape(given) not in ((), (x.ndim - 2,)):
        raise ShapeError(f"to resize {x.shape}, give either size or scale_factor, for the axes after the first two")
    for axis, wanted in enumerate(np.broadcast_to(given, x.ndim - 2).tolist(), 2):
        old = x.shape[axis]
        count = math.floor(old * wanted) if size is None else wanted
        step = 1 / wanted if size is None and count != old else old / count
        if not mode.startswith("nearest"):
            weights = _weights(old, count, step, mode, bool(align_corners)).astype(np.result_type(x.dtype, np.float32))
            x = x @ weights.T if axis == x.ndim - 1 else (weights @ x.swapaxes(axis, -2)).swapaxes(axis, -2)
        elif count % old == 0 and step == old / count:
            x = repeat(x, count // old, axis)
        else:
            centres = (np.arange(count, dtype=np.float32) + 0.5 * (mode != "nearest")) * np.float32(step)
            x = x[along(axis, np.minimum(centres.astype(np.int64), old - 1))]
    return x


def pixel_shuffle(input: Operand, upscale_factor: int) -> Tensor:
    """(..., C r², H, W) → (..., C, H r, W r)."""
    x, r = as_tensor(input), upscale_factor
    if x.ndim < 3 or x.shape[-3] % (r * r):
        raise ShapeError(f"a pixel shuffle by {r} needs channels in a multiple of {r * r}, not images {x.shape}")
    *batch, channels, height, width = x.shape
    spread = x.reshape(math.prod(batch), channels // (r * r), r, r, height, width).transpose(0, 1, 4, 2, 5, 3)
    return spread.reshape(*batch, channels // (r * r), height * r, width * r) if r > 1 else x.clone()


def pixel_unshuffle(input: Operand, downscale_factor: int) -> Tensor:
    """(..., C, H r, W r) → (..., C r², H, W)."""
    x, r = as_tensor(input), downscale_factor
    *batch, channels, height, width = x.shape
    spread = x.reshape(math.prod(batch), channels, height // r, r, width // r, r).transpose(0, 1, 3, 5, 2, 4)
    return spread.reshape(*batch, channels * r * r, height // r, width // r) if r > 1 else x.clone()


def pad(input: Operand, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """`pad` is (before, after) for the last axis, then for the one before it, and so on. A negative width crops."""
    x, flat = as_tensor(input), integers(pad)
    if len(flat) % 2 or len(flat) > 2 * x.ndim or mode not in PAD_MODES:
        raise ShapeError(
            f"to pad {x.shape}, give two widths an axis and one of {', '.join(PAD_MODES)}; not {pad}, {mode}"
        )
    widths = np.reshape(flat + (0,) * (2 * x.ndim - len(flat)), (-1, 2))[::-1]
    crops = tuple(slice(-before or None, after or None) for before, after in np.minimum(widths, 0).tolist())
    if (widths < 0).any() and mode == "circular":  # it wraps round what is left
        return joining.pad(x[crops], np.maximum(widths, 0), "wrap")
    x = joining.pad(x, np.maximum(widths, 0), PAD_MODES[mode], value or 0)
    return x[crops] if (widths < 0).any() else x


class Upsample(FunctionLayer, function=interpolate):
    pass


class UpsamplingNearest2d(Upsample):
    pass


class UpsamplingBilinear2d(Upsample):
    def __init__(self, size: Any = None, scale_factor: Any = None) -> None:
        super().__init__(size, scale_factor, "bilinear", align_corners=True)


class PixelShuffle(FunctionLayer, function=pixel_shuffle):
    pass


class PixelUnshuffle(FunctionLayer, function=pixel_unshuffle):
    pass


class ConstantPad2d(Module):
    mode = "constant"

    def __init__(self, padding: int | Sequence[int], value: float = 0) -> None:
        self.padding, self.value = integers(padding) * (1 if np.iterable(padding) else 4), value

    def forward(self, x: Operand) -> Tensor:
        return pad(x, self.padding, self.mode, self.value)


class ZeroPad2d(ConstantPad2d):
    pass


class ReflectionPad2d(ConstantPad2d):
    mode = "reflect"


class ReplicationPad2d(ConstantPad2d):
    mode = "replicate"
