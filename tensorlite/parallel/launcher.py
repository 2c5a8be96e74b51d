"""What a process learns from whoever started it: its rank, and when to stop."""

import os
import signal
import threading

# (rank, number of ranks), in the order in which they are believed
LAUNCHER_VARIABLES = (
    OPEN_MPI := ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),  # the mpiexec of MPICH and of Intel MPI, and srun --mpi=pmi2
    ("PMIX_RANK", "SLURM_STEP_NUM_TASKS"),  # srun --mpi=pmix
)


def launched_as() -> tuple[int, int]:
    """This process's rank and the number of ranks, as the launcher's environment gives them: (0, 1) without one.

    A launcher passes on the variables of the one that started it, such as those of the one task of `srun --pty bash`.
    So a size of 1 is passed over, except Open MPI's: its mpiexec sets PMIX_RANK too, below an srun of its own.
    """
    for names in LAUNCHER_VARIABLES:
        rank, size = (os.environ.get(name, "") for name in names)
        if rank.isdecimal() and size.isdecimal() and (int(size) > 1 or names == OPEN_MPI):
            return int(rank), int(size)
    return 0, 1


def stop_signals() -> list[int]:
    """The signals on which a run saves and stops, if this thread can catch any. Under nohup, a hang-up is not one."""
    if threading.current_thread() is not threading.main_thread():
        return []
    hangs_up = hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
    return [signal.SIGINT, signal.SIGTERM, *([signal.SIGHUP] if hangs_up else [])]
