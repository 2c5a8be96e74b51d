"""The chains of nodes that make one step, and the few steps that are not lowered from their ops' declarations."""

from tensorlite.compiler.chains import Chain, name_of, suits_kernels
from tensorlite.compiler.conv import selection
from tensorlite.compiler.lowering import Lowering
from tensorlite.compiler.steps import Body
from tensorlite.cpu.tuned.factors import Factors
from tensorlite.loops import dense_strides

HALVING = {"kernel_size": (2, 2), "stride": (2, 2), "padding": (0, 0)}


def extend(chain: Chain) -> None:
    """Take in the nodes that belong to one step with the chain's first."""
    name, is_batch = _name(chain), len(chain.shape) in (2, 4)
    if name == "conv2d" and chain.settings["dilation"] == (1, 1) and chain.settings["groups"] == 1:
        chain.then("add_bias")
        chain.then("max_pool2d", **HALVING)
    elif name == "linear":
        chain.then("add_bias")
    elif name == "batch_norm" and is_batch:
        chain.beside("running_mean")
        chain.beside("running_var")
        chain.then("relu")
    elif (name == "affine_norm" and is_batch and not chain.differentiated()) or (
        name == "add" and chain.shapes[0] == chain.shapes[1]
    ):
        chain.then("relu")


def write_tuned(chain: Chain, body: Body, may_factor: bool, exact: bool, lean: bool) -> bool:
    """Fill the body, if there is a faster way than the declarations' own."""
    if _name(chain) == "conv2d":
        return selection.write(body, chain.settings, name_of(chain.nodes[-1]) == "max_pool2d", exact, lean)
    return _name(chain) == "linear" and may_factor and _write_factored(chain, body)


def _name(chain: Chain) -> str:
    """The first node's name, if it is all float32."""
    node = chain.nodes[0]
    return name_of(node) if all(suits_kernels(chain.specs[v]) for v in (*node.inputs, node.output)) else ""


def _write_factored(chain: Chain, body: Body) -> bool:
    """A dense layer that leaves dyᵀ and x in the place of its weights' gradient."""
    (n, fan_in), (fan_out, _) = body.shapes[:2]
    if not (dw := body.dx[1]) or not (factors := Factors(n, fan_out, fan_in)).worthwhile:
        return False
    Lowering(chain, body).write([place is not None and place != dw for place in body.dx])
    x, dy = (dense_strides(operand.spec.shape, operand.order or ()) for operand in (body.inputs[0], body.outputs[0]))
    body.backward.copy((n, fan_out), body.dy, dy, dw, (1, n))
    body.backward.copy((n, fan_in), body.x[0], x, dw.after(n * fan_out), (fan_in, 1))
    body.factors = factors
    return True
