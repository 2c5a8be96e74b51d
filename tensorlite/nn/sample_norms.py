"""Normalising each sample by itself: by groups of channels, by channel, by its root mean square, or to length 1."""

from collections.abc import Sequence

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.autograd.inplace import update
from tensorlite.autograd.ops.comparisons import clip
from tensorlite.autograd.tensor import Operand, as_tensor
from tensorlite.axes import Axes, integers
from tensorlite.errors import ShapeError
from tensorlite.nn.linear import add_bias
from tensorlite.nn.normalization import Affine, BatchNorm, batch_norm, layer_norm


def group_norm(
    input: Operand, num_groups: int, weight: Operand | None = None, bias: Operand | None = None, eps: float = 1e-5
) -> Tensor:
    """Give each group of the channels of (N, C, ...) mean 0 and variance 1; then scale and shift each channel."""
    x = as_tensor(input)
    if x.ndim < 2 or x.shape[1] % num_groups:
        raise ShapeError(f"this norm needs an input (N, C, ...) with C a multiple of {num_groups}, not {x.shape}")
    groups = x.unflatten(1, (num_groups, x.shape[1] // num_groups))
    y = layer_norm(groups, groups.shape[2:], eps=eps).reshape(x.shape)
    return add_bias(y if weight is None else y * as_tensor(weight).reshape(x.shape[1], *[1] * (x.ndim - 2)), bias)


def instance_norm(
    input: Operand,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Operand | None = None,
    bias: Operand | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    x = as_tensor(input)
    if not use_input_stats:
        return batch_norm(x, running_mean, running_var, weight, bias, eps=eps)
    if running_mean is not None and running_var is not None:
        rows = x.detach().flatten(2)
        for buffer, found in ((running_mean, rows.mean(2)), (running_var, rows.var(2, ddof=1))):
            update(buffer, buffer.lerp(found.mean(0), momentum))
    return group_norm(x, x.shape[1], weight, bias, eps)


def rms_norm(
    input: Operand, normalized_shape: int | Sequence[int], weight: Operand | None = None, eps: float | None = None
) -> Tensor:
    x, shape = as_tensor(input), integers(normalized_shape)
    if x.shape[-len(shape) :] != shape:
        raise ShapeError(f"this norm needs an input whose shape ends in {shape}, not {x.shape}")
    eps = float(np.finfo(x.dtype).eps) if eps is None else eps
    y = x * ((x * x).mean(tuple(range(-len(shape), 0)), keepdims=True) + eps) ** -0.5
    return y if weight is None else y * weight


def normalize(input: Operand, p: float = 2.0, dim: Axes = 1, eps: float = 1e-12) -> Tensor:
    x = as_tensor(input)
    return x / clip(x.norm(p, dim, keepdim=True), eps)


def cosine_similarity(x1: Operand, x2: Operand, dim: int = 1, eps: float = 1e-8) -> Tensor:
    shape = np.broadcast_shapes(as_tensor(x1).shape, as_tensor(x2).shape)
    a, b = (normalize(as_tensor(x).expand(shape), 2, dim, eps) for x in (x1, x2))
    return (a * b).sum(dim)


class GroupNorm(Affine):
    def __init__(
        self, num_groups: int, num_channels: int, eps: float = 1e-5, affine: bool = True, *, bias: bool = True
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ShapeError(f"{num_channels} channels cannot be cut into {num_groups} groups")
        self.num_groups, self.num_channels, self.eps = num_groups, num_channels, eps
        self.affine = affine
        self._add_weights((num_channels,), affine, bias)

    def forward(self, x: Operand) -> Tensor:
        return group_norm(x, self.num_groups, self.weight, self.bias, self.eps)


class _InstanceNorm(BatchNorm):
    def __init__(
        self, num_features: int, eps: float = 1e-5, momentum: float = 0.1, affine: bool = False,
        track_running_stats: bool = False, *, bias: bool = True,
    ) -> None:  # fmt: skip
        super().__init__(num_features, eps, momentum, affine, track_running_stats, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim + 1 in self.layouts:
            return self.forward(x[None])[0]
        if x.ndim not in self.layouts:
            raise ShapeError(f"{type(self).__name__} needs {' or '.join(self.layouts.values())}, not {x.shape}")
        by_sample = self.running_mean is None or self.training or not self.track_running_stats
        return instance_norm(
            x, self.running_mean, self.running_var, self.weight, self.bias, by_sample, self.momentum, self.eps
        )


class InstanceNorm1d(_InstanceNorm):
    layouts = {3: "(N, C, L)"}  # noqa: RUF012


class InstanceNorm2d(_InstanceNorm):
    layouts = {4: "(N, C, H, W)"}  # noqa: RUF012


class RMSNorm(Affine):
    def __init__(
        self, normalized_shape: int | Sequence[int], eps: float | None = None, elementwise_affine: bool = True
    ):
        self.normalized_shape, self.eps = integers(normalized_shape), eps
        self.elementwise_affine = elementwise_affine
        self._add_weights(self.normalized_shape, elementwise_affine, bias=False)

    def forward(self, x: Operand) -> Tensor:
        return rms_norm(x, self.normalized_shape, self.weight, self.eps)
