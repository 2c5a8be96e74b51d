"""The figures of docs/strategies.md: test accuracy on EMNIST Letters with 2 attackers among 11 shards.

It times nothing and takes about half an hour of one core. The data is found as `tensorlite train` finds it.
"""

import statistics
import tempfile

import tensorlite as tl
from tensorlite.errors import DivergedError
from tensorlite.robust.aggregation import RULES
from tensorlite.training.config import read_recipe

SETTING = {"shards": 11, "batch_size": 176, "faulty": 2, "eval_every": 0}
SEEDS, ALLOWED_LOSS = range(3), 0.03
CHANCE = 0.05  # guessing gives 1/26; no further attack can do worse
RECIPE = read_recipe("robust")
UNDEFENDED = {
    "`--adam`": {"adam": True},
    "Muon on the recipe's schedule": {"optimizer": "muon", "schedule": RECIPE["schedule"]},
}
KNOWING = ["alie:search", "ipm:search", "mimic"]
FIXED = ["alie:strength=0.7", "alie:strength=1.5", "ipm:strength=0.5", "ipm:strength=10", "sign-flip"]
FIXED += ["gaussian:strength=0.002", "gaussian", "label-flip", "poison", "nan", "lossy"]
OPTIMIZERS = {"With `--adam`": {"adam": True}, "With the recipe's optimizer and momentum": RECIPE | {"mixing": False}}
DEFENCES = {f"`{rule}`": {"aggregator": rule} for rule in [*RULES, "bulyan:rescore=true"] if rule != "average-nan"} | {
    "`median`, buckets of 2": {"aggregator": "median", "bucketing": 2},
    "`trimmed-mean`, ARC, mixing": {"aggregator": "trimmed-mean", "arc": True, "mixing": True},
    "`centered-clipping`, mixing": {"aggregator": "centered-clipping", "mixing": True},
}


def accuracy(settings, **more):
    """0 if the run diverges."""
    with tempfile.TemporaryDirectory() as out:
        try:
            result = tl.fit(out=out, quiet=True, **SETTING | settings | more)
        except DivergedError:
            return 0.0
    if result.synthetic:
        raise SystemExit("These tables need EMNIST Letters: run `tensorlite data download`, or set TENSORLITE_DATA.")
    return result.accuracy


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def recipe_against_attacks():
    rows = {f"{name}, undefended, no attack": settings | {"faulty": 0} for name, settings in UNDEFENDED.items()}
    rows |= {"no attack": RECIPE} | {f"`{attack}`": RECIPE | {"attack": attack} for attack in KNOWING + FIXED}
    print_row("600 steps", "Mean", "Seeds")
    print("|---|--:|---|")
    scores = []
    for name, settings in rows.items():
        scores.append([accuracy(settings, steps=600, seed=seed) for seed in SEEDS])
        print_row(name, f"{statistics.mean(scores[-1]):.1%}", ", ".join(f"{100 * score:.1f}" for score in scores[-1]))
    margin = min(map(min, scores[len(UNDEFENDED) :])) - statistics.mean(scores[0])
    print(
        f"\nThe recipe's worst run against clean Adam: {100 * margin:+.1f} points (at least {-100 * ALLOWED_LOSS:g})\n"
    )


def worst_case(settings):
    scores = {}
    for attack in KNOWING:
        scores[attack] = accuracy(settings, steps=300, attack=attack)
        if scores[attack] < CHANCE:
            break
    attack = min(scores, key=scores.get)
    return f"{scores[attack]:.1%} (`{attack}`)" if scores[attack] else f"diverges (`{attack}`)"


def defences_at_their_worst():
    print_row("Defence", *OPTIMIZERS)
    print("|---|---|---|")
    for name, defence in DEFENCES.items():
        print_row(name, *(worst_case(optimizer | defence) for optimizer in OPTIMIZERS.values()))


def run() -> None:
    recipe_against_attacks()
    defences_at_their_worst()
