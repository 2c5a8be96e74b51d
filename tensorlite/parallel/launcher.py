"""What a process learns from whoever started it: its rank, and when to stop."""

import os
import signal
import threading

# (rank, number of ranks), as MPICH and Intel MPI, Open MPI, and Slurm's srun announce them
LAUNCHER_VARIABLES = (
    ("PMI_RANK", "PMI_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMIX_RANK", "SLURM_STEP_NUM_TASKS"),
)


def launched_as() -> tuple[int, int]:
    """This process's rank and the number of ranks, as the launcher's environment gives them: (0, 1) without one."""
    for rank, size in LAUNCHER_VARIABLES:
        if os.environ.get(rank, "").isdigit() and os.environ.get(size, "").isdigit():
            return int(os.environ[rank]), int(os.environ[size])
    return 0, 1


def stop_signals() -> list[int]:
    """The signals on which a run saves and stops, if this thread can catch any. Under nohup, a hang-up is not one."""
    if threading.current_thread() is not threading.main_thread():
        return []
    hangs_up = hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([signal.SIGHUP] if hangs_up else [])]
