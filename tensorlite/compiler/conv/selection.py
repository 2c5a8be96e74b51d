"""Which method a convolution takes, each way: Winograd's, the kernels for one that is pooled, or its declaration's."""

import math
from typing import Any

import numpy as np

from tensorlite.compiler.conv import pooled, winograd
from tensorlite.compiler.conv.bundles import seal
from tensorlite.compiler.conv.geometry import Geometry
from tensorlite.compiler.steps import Body
from tensorlite.compiler.tracing.symbols import Tracer
from tensorlite.loops import FLOAT, load

# What Winograd's method must cost less than, for each of a convolution's multiply-adds. The sparse backward does a
# quarter of them, but needs a load for each.
DIRECT_COST, SPARSE_COST = 0.95, 0.5


def write(step: Body, settings: dict[str, Any], is_pooled: bool, exact: bool, lean: bool) -> bool:
    """Inputs: images, filters and perhaps a bias. False, with nothing written, if its declaration is fastest."""
    (n, ci, height, width), (co, _, *kernel) = step.shapes[:2]
    g = Geometry(n, ci, height, width, co, (kernel[0], kernel[1]), **settings)
    cost, tile = winograd.cheapest(g, is_pooled, exact)
    if cost > DIRECT_COST and not is_pooled:
        return False
    winners = step.save(step.size + pooled.SPARE_BYTES, np.uint8) if is_pooled else None
    if winners and cost > DIRECT_COST:
        pooled.forward(step, g, winners)
        if len(step.x) == 3:
            y = load(step.y.memory, FLOAT, (co, 1))
            step.forward.store((step.size // co, co), y, y + load(step.x[2].memory, FLOAT, (0, 1)))
    else:
        winograd.Winograd(step, step.forward, g, tile, lean).forward(winners)
        step.forward.instructions[:] = seal(step.forward.instructions)
    if len(step.x) == 3 and step.dx[2]:
        tracer = Tracer(step.backward)
        dy = tracer.array(step.dy.memory, (n, *step.shape[2:], co), FLOAT, range(4))
        tracer.array(step.dx[2].memory, (co,), FLOAT, [0]).assign(dy.sum((0, 1, 2)))
    if winners and cost > SPARSE_COST:
        pooled.filter_gradient(step, g, winners)
        pooled.input_gradient(step, g, winners)
    elif any(step.dx[:2]):
        first = len(step.backward.instructions)  # the bias's sum may still merge with what gives dy
        winograd.Winograd(step, step.backward, g, tile, lean).backward(winners)
        step.backward.instructions[first:] = seal(step.backward.instructions[first:])
    step.forward.multiply_adds = n * math.prod(g.out) * co * g.patch // g.groups
    return True
