"""`torch.nn.parallel`, as it is on a machine without a GPU."""

from typing import Any

from tensorlite import distributed
from tensorlite.nn.module import Module

__all__ = ["DataParallel", "DistributedDataParallel"]


class DataParallel(Module):
    """Calls its `module`, whose names in the state dict gain that prefix."""

    def __init__(self, module: Module, device_ids: Any = None, output_device: Any = None, dim: int = 0) -> None:
        self.module = module

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        return self.module(*inputs, **keywords)


class DistributedDataParallel(Module):
    def __init__(self, *given: Any, **options: Any) -> None:
        distributed.init_process_group()
