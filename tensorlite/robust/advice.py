"""Warnings about defences that run, but are known not to defend. docs/strategies.md has the evidence."""

from collections.abc import Iterator

from tensorlite.optim.rules import Rule
from tensorlite.robust import aggregation as rules

AVERAGES = rules.average, rules.average_nan
IDLE_WITHOUT_F = rules.trimmed_mean, rules.averaged_median, rules.mda, rules.caf  # with f = 0, each is the mean


def known_failures(aggregator: rules.Aggregator, worker_momentum: float, optimizer: Rule) -> Iterator[str]:
    rule, f = aggregator.rule, aggregator.faulty
    own = {name: value for name in ("momentum", "beta1") if (value := getattr(optimizer, name, 0))}
    if worker_momentum and own:
        cures = {"momentum": "--momentum 0", "beta1": "the optimizer's option beta1=0, as in --optimizer adam:beta1=0"}
        yield (
            f"--worker-momentum comes on top of the optimizer's own momentum, which delays each gradient twice and "
            f"can wreck training; give {' and '.join(map(cures.__getitem__, own))}."
        )
    if not f and (rule in IDLE_WITHOUT_F or (rule in AVERAGES and (aggregator.mixing or aggregator.arc))):
        yield f"With --faulty 0, {aggregator.name} is the plain mean; give --faulty the number of shards to withstand."
    elif f and rule is rules.average and not (aggregator.mixing or aggregator.arc):
        yield "The average withstands no faulty shard, whatever --faulty says; leave out --aggregator for a defence."
    elif f and rule in rules.NEEDS and rule not in AVERAGES and not worker_momentum:
        yield (
            f"Without --worker-momentum, attackers that stay within the honest spread can defeat {aggregator.name}; "
            "--config robust withstands them."
        )
