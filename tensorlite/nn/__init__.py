"""Layers and losses, with PyTorch's names, arguments and layouts. Each family of layers has one file."""

from tensorlite.nn import functional
from tensorlite.nn.activations import GELU, LeakyReLU, LogSoftmax, ReLU, Sigmoid, Softmax, Tanh
from tensorlite.nn.containers import ModuleList, Sequential
from tensorlite.nn.convolution import Conv2d
from tensorlite.nn.dropout import Dropout
from tensorlite.nn.linear import Embedding, Flatten, Identity, Linear
from tensorlite.nn.loading import build_model
from tensorlite.nn.losses import BCEWithLogitsLoss, CrossEntropyLoss, MSELoss, NLLLoss
from tensorlite.nn.module import Module, Parameter
from tensorlite.nn.normalization import BatchNorm1d, BatchNorm2d, LayerNorm
from tensorlite.nn.pooling import AdaptiveAvgPool2d, AvgPool2d, MaxPool2d
from tensorlite.nn.recurrent import GRU

__all__ = [
    "GELU", "GRU", "AdaptiveAvgPool2d", "AvgPool2d", "BCEWithLogitsLoss", "BatchNorm1d", "BatchNorm2d", "Conv2d",
    "CrossEntropyLoss", "Dropout", "Embedding", "Flatten", "Identity", "LayerNorm", "LeakyReLU", "Linear",
    "LogSoftmax", "MSELoss", "MaxPool2d", "Module", "ModuleList", "NLLLoss", "Parameter", "ReLU", "Sequential",
    "Sigmoid", "Softmax", "Tanh", "build_model", "functional",
]  # fmt: skip
