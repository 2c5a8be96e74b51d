"""Layers and losses, with PyTorch's names, arguments and layouts. Each family of layers has one file."""

from typing import TYPE_CHECKING

from tensorlite.errors import lacking_in
from tensorlite.nn import functional, init, parallel, parameter, utils
from tensorlite.nn.activations import (
    ELU,
    GELU,
    GLU,
    SELU,
    Hardsigmoid,
    Hardswish,
    Hardtanh,
    LeakyReLU,
    LogSigmoid,
    LogSoftmax,
    Mish,
    PReLU,
    ReLU,
    ReLU6,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
)
from tensorlite.nn.attention import MultiheadAttention
from tensorlite.nn.containers import ModuleDict, ModuleList, ParameterList, Sequential
from tensorlite.nn.convolution import Conv2d
from tensorlite.nn.ctc import CTCLoss
from tensorlite.nn.dropout import Dropout, Dropout2d
from tensorlite.nn.linear import Embedding, Flatten, Identity, Linear, Unflatten
from tensorlite.nn.losses import (
    BCELoss,
    BCEWithLogitsLoss,
    CrossEntropyLoss,
    HuberLoss,
    KLDivLoss,
    L1Loss,
    MSELoss,
    NLLLoss,
    SmoothL1Loss,
)
from tensorlite.nn.model_files import build_model
from tensorlite.nn.module import Module
from tensorlite.nn.normalization import BatchNorm1d, BatchNorm2d, LayerNorm
from tensorlite.nn.parallel import DataParallel
from tensorlite.nn.parameter import Buffer, Parameter
from tensorlite.nn.pooling import AdaptiveAvgPool2d, AdaptiveMaxPool2d, AvgPool2d, MaxPool2d
from tensorlite.nn.recurrent import GRU, LSTM, RNN, GRUCell, LSTMCell, RNNCell
from tensorlite.nn.resampling import (
    ConstantPad2d,
    PixelShuffle,
    PixelUnshuffle,
    ReflectionPad2d,
    ReplicationPad2d,
    Upsample,
    UpsamplingBilinear2d,
    UpsamplingNearest2d,
    ZeroPad2d,
)
from tensorlite.nn.sample_norms import GroupNorm, InstanceNorm1d, InstanceNorm2d, RMSNorm
from tensorlite.nn.sequences import AdaptiveAvgPool1d, AdaptiveMaxPool1d, AvgPool1d, Conv1d, MaxPool1d
from tensorlite.nn.transformer import (
    Transformer,
    TransformerDecoder,
    TransformerDecoderLayer,
    TransformerEncoder,
    TransformerEncoderLayer,
)
from tensorlite.nn.transposed import ConvTranspose1d, ConvTranspose2d

if not TYPE_CHECKING:
    __getattr__ = lacking_in(globals())
