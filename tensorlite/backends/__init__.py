"""`torch.backends`. None of them is here, so their switches can be set and change nothing."""

from types import SimpleNamespace

from tensorlite.backends import cudnn
from tensorlite.cuda import is_available

__all__ = ["cuda", "cudnn", "mkl", "mkldnn", "mps"]

cuda, mps, mkl, mkldnn = (SimpleNamespace(is_available=is_available, is_built=is_available) for _ in range(4))
cuda.matmul = SimpleNamespace(allow_tf32=False)
