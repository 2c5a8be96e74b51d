"""The layers and losses as plain functions, under PyTorch's names."""

from typing import TYPE_CHECKING

from tensorlite.autograd.ops.activations import log_softmax, relu, sigmoid, softmax
from tensorlite.autograd.ops.trigonometry import tanh
from tensorlite.errors import lacking_in
from tensorlite.nn.activations import (
    elu,
    gelu,
    glu,
    hardsigmoid,
    hardswish,
    hardtanh,
    leaky_relu,
    logsigmoid,
    mish,
    prelu,
    relu6,
    selu,
    silu,
)
from tensorlite.nn.activations import scaled_softplus as softplus
from tensorlite.nn.attention import scaled_dot_product_attention
from tensorlite.nn.convolution import conv2d
from tensorlite.nn.ctc import ctc_loss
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

if not TYPE_CHECKING:
    __getattr__ = lacking_in(globals())
