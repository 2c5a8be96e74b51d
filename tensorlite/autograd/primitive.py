"""Declaring one of the library's own ops: all that is known of it stands in that one place.

logit = Elementwise(
    "logit", lambda p: np.log(p / (1 - p)), lambda g, y, p: g / (p * (1 - p)),
    method=True, onnx=lambda w, p: w.add("Log", w.add("Div", p, w.add("Sub", 1, p))),
)
"""

import math
import operator as operators
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar, cast

import numpy as np

from tensorlite.autograd.engine import GradientRule, Op, ViewRules
from tensorlite.autograd.onnx import Onnx
from tensorlite.autograd.tensor import Spec, Tensor
from tensorlite.axes import Shape

Function = TypeVar("Function", bound=Callable[..., Any])
Mixes = Literal["resized", "reduced", "axis", "time", "key", "features", "batch", "any"]
Reads = Literal["saved", "inputs", "any"]

EXACT = (np.multiply, np.divide, np.abs, np.sqrt, np.maximum, np.minimum, np.where, np.clip, np.floor, np.rint)
PRIMITIVES: dict[str, "Primitive"] = {}  # by name
NUMPY_FUNCTIONS: dict[Any, tuple[Callable[..., Any], bool]] = {}  # ours for each, and whether only for a gradient


class Primitive(Op):
    """An op of our own. It is pure and its settings can be pickled, so its traces and kernels are shared.

    | Keyword | Meaning |
    |---|---|
    | `method` | Names on Tensor, or True for its own. One that ends in `_` works in place. |
    | `operator` | As `operator` names it, such as "add". The reflected and the augmented form come with it. |
    | `onnx` | An `Onnx`, or just its form. Without one it cannot be exported. |
    | `mixes` | Along which axes elements may meet, which decides whether a batch can be cut: those that it has "resized" or "reduced" to a statistic; its "axis"; all but the last but one, along which "time" has its samples; those that its "key" writes along; the "features", which are all but the first; the first too, by statistics of the "batch"; or "any". |
    | `linear` | It commutes with a mean. |
    | `draws` | It draws random numbers, by each row's place in the batch. |
    | `view` | Its `ViewRules`, if its result shares its first input's memory in PyTorch. |
    | `may_alias` | Its result is no view, but may be an input's very array. |
    | `floats` | It converts integers to floats. For an `Elementwise` op without settings, its forward shows this. |
    | `cheap_rules` | Its rules only slice or broadcast, so a kernel would gain nothing. |
    | `add_rule` | `add_rule(total, g, **settings)` adds its one input's gradient to an array, in place. |
    | `channels_last` | Its kernels want images to lie so. |
    | `backward_reads` | "saved": nothing but what its forward saves for it. "inputs": never the result. This is released, since it decides which custom schedules are valid. |

    If its forward is one of NumPy's ufuncs, that ufunc calls it when given tensors.
    """  # noqa: E501

    built_in, rules_may_write = True, False

    def __init__(
        self, name: str, forward: Callable[..., Any], *rules: GradientRule | None,
        shape: Callable[..., Shape] | None = None, method: str | bool = False, operator: str = "",
        onnx: Onnx | str | Callable[..., str] | None = None, mixes: Mixes = "any", linear: bool = False,
        draws: bool = False, view: ViewRules | None = None, cheap_rules: bool = False,
        add_rule: Callable[..., None] | None = None, channels_last: bool = False,
        backward_reads: Reads = "any", may_alias: bool = False, floats: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(name, forward, *rules, shape=shape)
        self.onnx = onnx if onnx is None or isinstance(onnx, Onnx) else Onnx(onnx)
        self.mixes, self.linear, self.draws, self.view, self.add_rule = mixes, linear, draws, view, add_rule
        self.cheap_rules, self.channels_last, self.backward_reads = cheap_rules, channels_last, backward_reads
        self.may_alias, self.floats = may_alias, floats
        moves = bool(view) or linear or cheap_rules or mixes == "key" or not any(rules)
        self.exact = moves or forward in EXACT  # NumPy is as fast as a kernel, and has the same bits on every CPU
        PRIMITIVES.setdefault(name, self)
        if isinstance(forward, np.ufunc) and not forward.signature:
            self.most_inputs = forward.nin  # it would write its result to one more
        _attach(self, name if method is True else method or "", operator)
        if isinstance(forward, np.ufunc) and not forward.signature:
            numpy_function(forward)(self)

    def promoted(self, count: int) -> list[int]:
        """Which of so many inputs are brought to one dtype: all but masks, indices and keys, which have no rule."""
        return [position for position in range(count) if self.rule(position)]

    def gives_floats(self, count: int) -> bool:
        return self.floats

    def __reduce__(self) -> tuple[Any, ...]:
        return primitive, (self.name,)


class Elementwise(Primitive):
    """One whose inputs broadcast against each other, so that a single element shows the result's dtype."""

    def __init__(self, name: str, forward: Callable[..., Any], *rules: GradientRule | None, **traits: Any) -> None:
        super().__init__(name, forward, *rules, mixes="resized", **traits)

    def promoted(self, count: int) -> list[int]:
        return super().promoted(count) or list(range(count))

    def gives_floats(self, count: int) -> bool:
        try:
            return self.floats or self.infer(*[Spec((), np.dtype(np.int64))] * count).dtype.kind == "f"
        except TypeError:  # it has settings
            return False

    def infer(self, *inputs: Spec, **settings: Any) -> Spec:
        element = super().infer(*[Spec((), x.dtype) for x in inputs], **settings)
        try:
            return Spec(np.broadcast_shapes(*[x.shape for x in inputs]), element.dtype)
        except ValueError:
            raise ValueError("they do not broadcast together") from None


class Joint(Primitive):
    """One with a single rule, which gives the gradients of its first `count` inputs, since they share most work."""

    def __init__(
        self, name: str, forward: Callable[..., Any], rule: Any, count: float = math.inf, **traits: Any
    ) -> None:
        super().__init__(name, forward, rule, **traits)
        self.count = count

    def rule(self, position: int) -> GradientRule | None:
        return self.rules[0] if position < self.count else None

    def gradients(
        self, positions: Sequence[int], g: Tensor, y: Tensor, inputs: Sequence[Tensor], settings: dict
    ) -> list[Tensor]:
        found = cast(Any, self.rules[0])(g, y, *inputs, **settings)
        return [self._fitted(found[at], inputs[at]) for at in positions]


def primitive(name: str) -> Primitive:
    return PRIMITIVES[name]


def method(names: str = "", operator: str = "") -> Callable[[Function], Function]:
    """Declare a function's names on Tensor, by default its own, as `Primitive` does for an op."""

    def declare(function: Function) -> Function:
        _attach(function, names or function.__name__ * (not operator), operator)
        return function

    return declare


def numpy_function(*functions: Any, only_for_gradient: bool = False) -> Callable[[Function], Function]:
    """Declare what these functions of NumPy's do with tensors; or do unless they can just give an array."""

    def declare(function: Function) -> Function:
        NUMPY_FUNCTIONS.update(dict.fromkeys(functions, (function, only_for_gradient)))
        return function

    return declare


def set_method(name: str, member: Any) -> None:
    setattr(Tensor, name, member)


def _attach(function: Callable[..., Any], names: str, operator: str) -> None:
    def in_place(x: Tensor, *given: Any, **options: Any) -> Tensor:
        return x._change(lambda old: function(old, *given, **options))

    def plain(x: Tensor, other: Any) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else function(x, other)

    def reflected(x: Tensor, other: Any) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else function(other, x)

    def augmented(x: Tensor, other: Any) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else in_place(x, other)

    bound = (lambda *given, **options: function(*given, **options)) if isinstance(function, Op) else function
    for name in names.split():
        set_method(name, in_place if name.endswith("_") and not name.endswith("__") else bound)
    if operator:
        set_method(f"__{operator}__", plain)
    if operator and hasattr(operators, f"__i{operator}__"):
        set_method(f"__r{operator}__", reflected)
        set_method(f"__i{operator}__", augmented)


UNKNOWN = Primitive("", lambda: None)


def traits(op: Op | None) -> Primitive:
    """The op itself if it is ours. Of a user's op nothing is known, not even a name."""
    return op if isinstance(op, Primitive) else UNKNOWN
