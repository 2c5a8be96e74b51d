"""From a question to a table and a figure: the commands about many runs, as functions."""

from tensorlite.experiments.following import follow
from tensorlite.experiments.results import export_tensorboard, metrics, plot, runs
from tensorlite.experiments.sweeping import Sweep, sweep
from tensorlite.store.housekeeping import delete, note, rename, tag

__all__ = [
    "Sweep", "delete", "export_tensorboard", "follow", "metrics", "note", "plot", "rename", "runs", "sweep", "tag",
]  # fmt: skip
