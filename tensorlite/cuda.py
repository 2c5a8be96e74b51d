"""What a script that chooses its device asks of `torch.cuda`. There is never a GPU."""

__all__ = ["device_count", "is_available", "manual_seed", "manual_seed_all"]


def is_available() -> bool:
    return False


def device_count() -> int:
    return 0


def manual_seed(seed: int) -> None:
    """As in PyTorch without a GPU, there is nothing to seed."""


manual_seed_all = manual_seed
