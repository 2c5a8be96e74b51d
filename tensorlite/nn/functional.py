"""The layers and losses as plain functions, under PyTorch's names."""

from typing import TYPE_CHECKING

from tensorlite.autograd.ops.activations import log_softmax, relu, sigmoid, softmax
from tensorlite.autograd.ops.trigonometry import tanh
from tensorlite.errors import lacking
from tensorlite.nn.activations import gelu, leaky_relu
from tensorlite.nn.attention import scaled_dot_product_attention
from tensorlite.nn.composed_activations import (
    elu,
    glu,
    hardsigmoid,
    hardswish,
    hardtanh,
    logsigmoid,
    mish,
    prelu,
    relu6,
    selu,
    silu,
)
from tensorlite.nn.composed_activations import scaled_softplus as softplus
from tensorlite.nn.convolution import conv2d
from tensorlite.nn.dropout import dropout, dropout2d
from tensorlite.nn.linear import embedding, linear, one_hot
from tensorlite.nn.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    huber_loss,
    kl_div,
    l1_loss,
    mse_loss,
    nll_loss,
    smooth_l1_loss,
)
from tensorlite.nn.normalization import batch_norm, layer_norm
from tensorlite.nn.pooling import adaptive_avg_pool2d, adaptive_max_pool2d, avg_pool2d, max_pool2d
from tensorlite.nn.resampling import interpolate, pad, pixel_shuffle, pixel_unshuffle
from tensorlite.nn.sample_norms import cosine_similarity, group_norm, instance_norm, normalize, rms_norm
from tensorlite.nn.sequences import adaptive_avg_pool1d, adaptive_max_pool1d, avg_pool1d, conv1d, max_pool1d
from tensorlite.nn.transposed import conv_transpose1d, conv_transpose2d

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_max_pool1d", "adaptive_max_pool2d", "avg_pool1d",
    "avg_pool2d", "batch_norm", "binary_cross_entropy", "binary_cross_entropy_with_logits", "conv1d", "conv2d",
    "conv_transpose1d", "conv_transpose2d", "cosine_similarity", "cross_entropy", "dropout", "dropout2d", "elu",
    "embedding", "gelu", "glu", "group_norm", "hardsigmoid", "hardswish", "hardtanh", "huber_loss", "instance_norm",
    "interpolate", "kl_div", "l1_loss", "layer_norm", "leaky_relu", "linear", "log_softmax", "logsigmoid", "max_pool1d",
    "max_pool2d", "mish", "mse_loss", "nll_loss", "normalize", "one_hot", "pad", "pixel_shuffle", "pixel_unshuffle",
    "prelu", "relu", "relu6", "rms_norm", "scaled_dot_product_attention", "selu", "sigmoid", "silu", "smooth_l1_loss",
    "softmax", "softplus", "tanh",
]  # fmt: skip

if not TYPE_CHECKING:

    def __getattr__(name: str) -> None:
        raise lacking("module 'tensorlite.nn.functional'", name, __all__)
