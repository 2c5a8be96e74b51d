"""The names that need NumPy alone. Each family of ops lists its own."""

from tensorlite import accelerator, amp, autograd, backends, cuda, distributed, distributions, func, random, testing
from tensorlite import cuda as mps
from tensorlite import cuda as xpu
from tensorlite.amp import GradScaler, autocast
from tensorlite.api.process import *
from tensorlite.autograd.differentiation import grad, gradcheck, jvp, value_and_grad
from tensorlite.autograd.engine import Op
from tensorlite.autograd.modes import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    no_grad,
    plain_numpy,
    set_grad_enabled,
)
from tensorlite.autograd.ops import linalg
from tensorlite.autograd.ops.activations import *
from tensorlite.autograd.ops.arithmetic import *
from tensorlite.autograd.ops.comparisons import *
from tensorlite.autograd.ops.creation import *
from tensorlite.autograd.ops.draws import *
from tensorlite.autograd.ops.dtypes import *
from tensorlite.autograd.ops.exponentials import *
from tensorlite.autograd.ops.indexing import *
from tensorlite.autograd.ops.joining import *
from tensorlite.autograd.ops.matrices import *
from tensorlite.autograd.ops.products import *
from tensorlite.autograd.ops.reductions import *
from tensorlite.autograd.ops.shapes import *
from tensorlite.autograd.ops.sorting import *
from tensorlite.autograd.ops.trigonometry import *
from tensorlite.autograd.tensor import Tensor
from tensorlite.axes import Size
from tensorlite.errors import TensorliteError
from tensorlite.graph.capture import capture, cut, record
from tensorlite.graph.template import Template
from tensorlite.graph.vectorizing import vmap
from tensorlite.random import Generator, initial_seed, manual_seed
