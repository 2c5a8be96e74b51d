"""A strategy's Job over arrays in memory, without the rest of the trainer."""

from tensorlite.parallel.network import Network
from tensorlite.training.config import Config
from tensorlite.training.strategy import Job


def make_job(model, inputs, labels, team, *, own=None, **settings):
    """`own` holds the caller's aggregator or attack."""
    return Job(
        config=Config.of(**settings),
        network=Network(model, workers=team.pool.size),
        team=team,
        inputs=lambda rows, step, first_row, inner_step=0: (inputs[rows], labels[rows]),
        train_count=len(inputs),
        horizon=100,
        classes=int(labels.max()) + 1,
        notify=lambda text: None,
        **own or {},
    )
