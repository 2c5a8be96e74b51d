"""Mixed precision, switched off: there are no 16-bit floats, so scripts that ask for it run in float32."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import ContextDecorator
from typing import Any

__all__ = ["GradScaler", "autocast"]


class autocast(ContextDecorator):
    def __init__(
        self, device_type: str, dtype: Any = None, enabled: bool = True, cache_enabled: bool | None = None
    ) -> None:
        if enabled and device_type == "cpu" and dtype != "float32":
            warnings.warn("tensorlite has no 16-bit floats, so autocast leaves everything in float32", stacklevel=2)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        pass


class GradScaler:
    """As PyTorch's when it is disabled, or has no GPU: the scale is always 1."""

    def __init__(self, *given: Any, **options: Any) -> None:
        pass

    def is_enabled(self) -> bool:
        return False

    def get_scale(self) -> float:
        return 1.0

    def scale(self, outputs: Any) -> Any:
        return outputs

    def unscale_(self, optimizer: Any) -> None:
        pass

    def step(self, optimizer: Any, *given: Callable[[], Any], **options: Any) -> Any:
        return optimizer.step(*given, **options)

    def update(self, new_scale: float | None = None) -> None:
        pass

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        pass
