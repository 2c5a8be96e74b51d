"""The table of rules against attacks in docs/robustness.md: test accuracy on EMNIST Letters after 300 steps.

It times nothing and takes several minutes. The data is found as `tensorlite train` finds it.
"""

import tempfile

import tensorlite as tl
from tensorlite.errors import DivergedError
from tensorlite.robust.aggregation import RULES

SETTING = {"adam": True, "shards": 11, "batch_size": 176, "steps": 300, "faulty": 2, "eval_every": 0}
ATTACKS = {
    "no attack": {},
    "`ipm`, τ = 10": {"attack": "ipm", "attack_strength": 10},
    "`alie`": {"attack": "alie"},
    "`nan`": {"attack": "nan"},
}
DEFENCES = {f"`{rule}`": {"aggregator": rule} for rule in [*RULES, "bulyan:rescore=false"]} | {
    "`median`, mixing, worker momentum 0.9": {"aggregator": "median", "mixing": True, "worker_momentum": 0.9}
}


def outcome(settings):
    with tempfile.TemporaryDirectory() as out:
        try:
            result = tl.fit(out=out, quiet=True, **SETTING | settings)
        except DivergedError:
            return "diverges"
    if result.synthetic:
        raise SystemExit("This table needs EMNIST Letters: run `tensorlite data download`, or set TENSORLITE_DATA.")
    return f"{result.accuracy:.1%}"


def run() -> None:
    print(f"| Rule | {' | '.join(ATTACKS)} |\n|---|{'--:|' * len(ATTACKS)}")
    for name, defence in DEFENCES.items():
        print(f"| {name} | {' | '.join(outcome(defence | attack) for attack in ATTACKS.values())} |", flush=True)
