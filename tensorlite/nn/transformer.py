"""The Transformer's layers and stacks, with PyTorch's arguments and parameter names."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlite.autograd import Tensor
from tensorlite.autograd.ops.activations import relu
from tensorlite.autograd.ops.creation import made
from tensorlite.autograd.tensor import defaults
from tensorlite.errors import UsageError
from tensorlite.nn import init
from tensorlite.nn.activations import gelu
from tensorlite.nn.attention import MultiheadAttention
from tensorlite.nn.containers import ModuleList
from tensorlite.nn.dropout import Dropout
from tensorlite.nn.linear import Linear
from tensorlite.nn.module import Module
from tensorlite.nn.normalization import LayerNorm

Mask = Tensor | None


class _Layer(Module):
    attentions: tuple[str, ...]
    self_attn: MultiheadAttention
    multihead_attn: MultiheadAttention

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Any = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
    ) -> None:
        if not callable(activation) and activation not in ("relu", "gelu"):
            raise UsageError(f'the activation is "relu", "gelu" or a function, not {activation!r}')
        for name in self.attentions:
            setattr(self, name, MultiheadAttention(d_model, nhead, dropout, bias, batch_first=batch_first))
        self.linear1, self.linear2 = Linear(d_model, dim_feedforward, bias), Linear(dim_feedforward, d_model, bias)
        for number in range(1, len(self.attentions) + 2):
            setattr(self, f"norm{number}", LayerNorm(d_model, layer_norm_eps, bias=bias))
            setattr(self, f"dropout{number}", Dropout(dropout))
        self.dropout, self.norm_first = Dropout(dropout), norm_first
        self.activation: Any = {"relu": relu, "gelu": gelu}.get(activation, activation)

    def _residuals(self, x: Tensor, *attending: Callable[[Tensor], Tensor]) -> Tensor:
        for number, block in enumerate((*attending, self._feed_forward), 1):
            norm, dropout = getattr(self, f"norm{number}"), getattr(self, f"dropout{number}")
            x = x + dropout(block(norm(x))) if self.norm_first else norm(x + dropout(block(x)))
        return x

    def _feed_forward(self, x: Tensor) -> Tensor:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


def _attending(
    layer: Module, memory: Mask, mask: Mask, padding: Mask, causal: bool | None
) -> Callable[[Tensor], Tensor]:
    def attend(x: Tensor) -> Tensor:
        source = x if memory is None else memory
        return layer(x, source, source, padding, need_weights=False, attn_mask=mask, is_causal=bool(causal))[0]

    return attend


class TransformerEncoderLayer(_Layer):
    attentions = ("self_attn",)

    def forward(
        self, src: Tensor, src_mask: Mask = None, src_key_padding_mask: Mask = None, is_causal: bool = False
    ) -> Tensor:
        return self._residuals(src, _attending(self.self_attn, None, src_mask, src_key_padding_mask, is_causal))


class TransformerDecoderLayer(_Layer):
    attentions = ("self_attn", "multihead_attn")

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None,
        memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        return self._residuals(
            tgt,
            _attending(self.self_attn, None, tgt_mask, tgt_key_padding_mask, tgt_is_causal),
            _attending(self.multihead_attn, memory, memory_mask, memory_key_padding_mask, memory_is_causal),
        )


class TransformerEncoder(Module):
    """Copies of one layer, which therefore start with the same weights."""

    def __init__(
        self, encoder_layer: Module, num_layers: int, norm: Module | None = None, enable_nested_tensor: bool = True
    ) -> None:
        self.layers = ModuleList(copy.deepcopy(encoder_layer) for _ in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def forward(
        self, src: Tensor, mask: Mask = None, src_key_padding_mask: Mask = None, is_causal: bool = False
    ) -> Tensor:
        for layer in self.layers:
            src = layer(src, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=is_causal)
        return src if self.norm is None else self.norm(src)


class TransformerDecoder(Module):
    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        self.layers = ModuleList(copy.deepcopy(decoder_layer) for _ in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def forward(self, tgt: Tensor, memory: Tensor, *masks: Mask, **options: Any) -> Tensor:
        for layer in self.layers:
            tgt = layer(tgt, memory, *masks, **options)
        return tgt if self.norm is None else self.norm(tgt)


class Transformer(Module):
    """An encoder and a decoder. `options` are their layers'."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        *given: Any,
        **options: Any,
    ) -> None:
        self.d_model, self.nhead = d_model, nhead
        encoding, decoding = (
            kind(d_model, nhead, *given, **options) for kind in (TransformerEncoderLayer, TransformerDecoderLayer)
        )
        self.encoder = TransformerEncoder(encoding, num_encoder_layers, copy.deepcopy(vars(encoding)["norm1"]))
        self.decoder = TransformerDecoder(decoding, num_decoder_layers, copy.deepcopy(vars(decoding)["norm1"]))
        for parameter in self.parameters():
            if parameter.ndim > 1:
                init.xavier_uniform_(parameter)

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Mask = None,
        tgt_mask: Mask = None,
        memory_mask: Mask = None,
        src_key_padding_mask: Mask = None,
        *masks: Mask,
        src_is_causal: bool = False,
        **options: Any,
    ) -> Tensor:
        memory = self.encoder(src, src_mask, src_key_padding_mask, src_is_causal)
        return self.decoder(tgt, memory, tgt_mask, memory_mask, *masks, **options)

    @staticmethod
    def generate_square_subsequent_mask(sz: int, device: Any = None, dtype: Any = None) -> Tensor:
        return made(np.triu(np.full((sz, sz), -np.inf), 1), defaults.float, device=device, dtype=dtype)
