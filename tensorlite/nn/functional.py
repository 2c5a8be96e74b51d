"""The layers and losses as plain functions, under PyTorch's names."""

from tensorlite.autograd import tanh
from tensorlite.nn.activations import gelu, leaky_relu, log_softmax, relu, sigmoid, softmax, softplus
from tensorlite.nn.convolution import conv2d
from tensorlite.nn.dropout import dropout
from tensorlite.nn.linear import embedding, linear
from tensorlite.nn.losses import binary_cross_entropy_with_logits, cross_entropy, mse_loss, nll_loss
from tensorlite.nn.normalization import batch_norm, layer_norm
from tensorlite.nn.pooling import adaptive_avg_pool2d, avg_pool2d, max_pool2d

__all__ = [
    "adaptive_avg_pool2d", "avg_pool2d", "batch_norm", "binary_cross_entropy_with_logits", "conv2d", "cross_entropy",
    "dropout", "embedding", "gelu", "layer_norm", "leaky_relu", "linear", "log_softmax", "max_pool2d", "mse_loss",
    "nll_loss", "relu", "sigmoid", "softmax", "softplus", "tanh",
]  # fmt: skip
