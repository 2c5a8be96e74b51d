"""The one way to turn a function into a layer."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from tensorlite.autograd.engine import Op
from tensorlite.autograd.tensor import Operand, Tensor
from tensorlite.nn.module import Module


class FunctionLayer(Module):
    """`class ELU(FunctionLayer, function=elu)` is called with the function's first `inputs` arguments.

    It is made with the others, which it keeps as attributes under their own names.
    """

    _function: ClassVar[Callable[..., Tensor]]
    _options: ClassVar[inspect.Signature]

    def __init_subclass__(cls, function: Callable[..., Tensor] | None = None, inputs: int = 1) -> None:
        super().__init_subclass__()
        if function:
            own = [] if isinstance(function, Op) else list(inspect.signature(function).parameters.values())[inputs:]
            cls._function, cls._options = function, inspect.Signature(own)
            for option in own:  # so that a subclass need not call __init__
                if option.default is not option.empty:
                    setattr(cls, option.name, option.default)

    def __init__(self, *given: Any, **options: Any) -> None:
        try:
            bound = self._options.bind(*given, **options)
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}({', '.join(self._options.parameters)}): {error}") from None
        bound.apply_defaults()
        vars(self).update(bound.arguments)

    def forward(self, *inputs: Operand, **named: Operand) -> Tensor:
        options = {name: getattr(self, name) for name in self._options.parameters}
        return type(self)._function(*inputs, **named, **options)
