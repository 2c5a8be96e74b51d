"""Training steps of other networks than the letter model, beside PyTorch's."""

from tests import twins
from tests.benchmarks.steps import compare_steps, peer_process


def run():
    with peer_process() as ask:
        compare_steps(ask, [(name, 64, 2) for name in twins.NETWORKS if name != "letters"], rounds=3)
