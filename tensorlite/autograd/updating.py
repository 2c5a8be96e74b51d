"""`+=` and its kin: in place where the user means to update a tensor, and a new tensor everywhere else."""

import warnings

import numpy as np

from tensorlite.autograd import writes
from tensorlite.autograd.engine import mode
from tensorlite.autograd.tensor import Tensor
from tensorlite.errors import ShapeError, UsageError


def augment(x: Tensor, result: Tensor) -> Tensor:
    """What `x += ...` leaves in `x`, given the `result` of `x + ...`."""
    if x.inputs or (x.op and not x.requires_grad) or x.role in ("placeholder", "number"):  # nobody's state
        return result
    trained = x.requires_grad or x.role == "parameter"
    if mode.grad_enabled and trained and not x.op:  # the arguments that `grad` passes on have an op
        warnings.warn(
            "outside `with tl.no_grad():`, an operator such as -= makes a new tensor and leaves the parameter as it "
            "was; update it inside such a block, or write `x = x - ...` if a new tensor is meant",
            stacklevel=3,
        )
    if mode.grad_enabled or not mode.updating:
        return result
    if mode.tracer or mode.pure:
        if trained:
            raise UsageError(
                "a forward pass that is captured or trained by tl.fit cannot change a parameter in place; "
                "keep such state in a buffer, or change it between the steps of a loop of your own"
            )
        return result
    if trained or x.role:
        if result.shape != x.shape or not np.can_cast(result.dtype, x.dtype, "same_kind"):
            raise ShapeError(f"a tensor of {x.dtype} {x.shape} cannot be updated with {result.dtype} {result.shape}")
        writes.assign(x, result.data)
    elif result.shape == x.shape and result.dtype.kind == x.dtype.kind:
        x.data = result.data.astype(x.dtype, copy=False)  # the array that it was made from is the user's
        writes.note(x.data)
    else:
        return result
    return x
