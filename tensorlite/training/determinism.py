"""What two runs need in common to give the same bits, and what puts a run outside that promise."""

import numba
import numpy as np

from tensorlite.cpu.runtime.kernels import CODEGEN
from tensorlite.store.state import State
from tensorlite.training.steps.strategy import Job
from tensorlite.version import __version__

FUSED = "fused multiply-add"


def installation() -> dict[str, str]:
    triple, _, features = CODEGEN.magic_tuple()
    fused = triple.startswith(("aarch64", "arm64")) or "+fma" in features.split(",")
    versions = {"tensorlite": __version__, "NumPy": np.__version__, "Numba": numba.__version__}
    return versions | {FUSED: "present" if fused else "absent"}


def changed_installation(state: State) -> str | None:
    now, before = installation(), state.installation
    changes = [f"{name} {before[name]} -> {now[name]}" for name in now if before.get(name, now[name]) != now[name]]
    if before and not changes:
        return None
    what = ", ".join(changes) or "an earlier tensorlite"
    return f"The state comes from another installation ({what}), so the last bits may differ from an unbroken run's."


def outside_the_promise(job: Job, own_augmentation: bool) -> tuple[str, ...]:
    """The reasons why another CPU may give other weights."""
    network, ops = job.network, ", ".join(dict.fromkeys(op.name for op in job.network.slow_ops))
    reasons = {
        "the model runs eagerly": network.ran_eagerly,
        "the loss runs eagerly, on the whole batch": network.eager.took_whole_loss,
        f"NumPy computes {ops}": ops,
        "your optimizer runs in Python": hasattr(job.optimizer, "step"),
        "your rate function runs in Python": job.schedule,
        "your augmentation runs in Python": own_augmentation,
        "your aggregator runs in Python": job.aggregator,
        "your attack runs in Python": job.attack,
        f"this CPU has no {FUSED}": installation()[FUSED] == "absent",
    }
    return tuple(reason for reason, holds in reasons.items() if holds)
