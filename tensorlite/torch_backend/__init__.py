"""Real PyTorch's models on our compiler: `torch.compile(model, backend="tensorlite")`, and `tl.fit(model, data)`.

This package alone imports PyTorch.
"""

from tensorlite.torch_backend.backend import compile_graph
from tensorlite.torch_backend.foreign import fallbacks

__all__ = ["compile_graph", "fallbacks"]
