"""A strategy's Job over arrays in memory, without the rest of the trainer."""

from tensorlite.parallel.network import Network
from tensorlite.training.config import Config
from tensorlite.training.start.examples import Examples
from tensorlite.training.steps.feeding import Feed
from tensorlite.training.steps.strategy import Job


def make_job(model, inputs, labels, team, *, own=None, **settings):
    """`own` holds the caller's aggregator or attack."""
    config = Config.of(**settings | dict.fromkeys({"aggregator", "attack"} & {*(own or ())}, "function own"))
    config.check_all(())
    return Job(
        config=config,
        network=Network(model, workers=team.pool.size),
        team=team,
        feed=Feed(Examples(inputs, labels), config, 100),
        horizon=100,
        classes=int(labels.max()) + 1,
        notify=lambda text: None,
        **own or {},
    )
