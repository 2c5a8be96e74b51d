"""Compiled float32 against the eager ops in float64."""

import ctypes
import mmap

import numpy as np

import tensorlite as tl
from tensorlite.autograd.tensor import Spec
from tensorlite.compiler.steps import laid_out, view


def before_a_guard_page(array):
    """A copy, laid out as plans take it, behind whose last byte any read ends the process."""
    if not hasattr(mmap, "PROT_READ") or not array.size:
        return array
    size = array.nbytes + -array.nbytes % mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + size), mmap.PAGESIZE, 0) == 0
    copy = view(memory, size - array.nbytes, Spec(array.shape, array.dtype))
    copy[...] = array
    assert np.shares_memory(laid_out(copy), copy)
    return copy


def outcome(function, arrays, dtype=np.float32):
    """The result, and the gradients for a random cotangent."""
    given = [before_a_guard_page(x.astype(dtype) if x.dtype.kind == "f" else x) for x in arrays]
    tensors = [tl.Tensor(x, requires_grad=x.dtype.kind == "f") for x in given]
    tl.manual_seed(1)
    with np.errstate(all="ignore"):
        y = function(*tensors)
        if y.requires_grad:
            y.backward(np.random.default_rng(1).standard_normal(y.shape))
    return [y.numpy(), *(np.zeros(x.shape) if x.grad is None else x.grad.numpy() for x in tensors if x.requires_grad)]


def agree(plans, function, *inputs, names=None, tolerance=2e-5):
    """`inputs` are shapes or arrays. The plan must run nothing in NumPy, and consist of the steps `names`."""
    generator = np.random.default_rng(0)
    arrays = [generator.standard_normal(x, np.float32) if isinstance(x, tuple) else x for x in inputs]
    results = outcome(tl.compile(function), arrays)
    for found, wanted in zip(results, outcome(function, arrays, np.float64), strict=True):
        assert found.shape == wanted.shape
        scale = max(1, abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=0))
        np.testing.assert_allclose(found, wanted, rtol=0, atol=tolerance * scale)
    assert not plans[-1].slow_ops
    assert names is None or [step.name for step in plans[-1].steps] == names
    return results
