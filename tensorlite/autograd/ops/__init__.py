"""The ops and the functions composed of them, a file a family. In a rule, `g` is the cotangent and `y` the result."""

from tensorlite.autograd.ops import (
    activations,
    arithmetic,
    comparisons,
    creation,
    draws,
    dtypes,
    exponentials,
    indexing,
    joining,
    linalg,
    matrices,
    products,
    reductions,
    shapes,
    sorting,
    trigonometry,
)
