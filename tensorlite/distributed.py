"""What a script asks of `torch.distributed` to learn that it runs alone. For several machines, `tl.fit` has MPI."""

from typing import TYPE_CHECKING, Any

from tensorlite.errors import UsageError, lacking_in

__all__ = ["init_process_group", "is_available", "is_initialized"]


def is_available() -> bool:
    return False


def init_process_group(*given: Any, **options: Any) -> None:
    raise UsageError("tensorlite has no process groups; run the script as one process, or use tl.fit under mpiexec")


is_initialized = is_available
destroy_process_group = init_process_group

if not TYPE_CHECKING:
    __getattr__ = lacking_in(globals())
