"""`torch.backends.cudnn`, which scripts import by name."""

from tensorlite.cuda import is_available as is_available

enabled = benchmark = allow_tf32 = False
deterministic = True


def version() -> None:
    return None
