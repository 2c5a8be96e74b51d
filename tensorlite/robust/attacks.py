"""Simulated faults. The attackers are the last shards of a batch, and they see what the honest ones send."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tensorlite.choices import choose
from tensorlite.compiler.functions import Generated
from tensorlite.errors import UsageError

Forgery = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray | float]
Ray = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
Corruption = Callable[[np.ndarray, np.ndarray, int], tuple[np.ndarray, np.ndarray]]
# Box and Muller's method in a kernel: the generator's own normal numbers depend on libm.
_to_normal = Generated(lambda sizes, turns: [np.sqrt(-2 * np.log(1 - sizes)) * np.cos(math.tau * turns)])


@dataclass(frozen=True)
class Attack:
    """What an attacker does differently.

    `corrupt(inputs, targets, classes)` gives the shard that it trains on. `forge(honest, own, generator)` gives what
    is sent in place of the attackers' `own` rows, or anything that broadcasts to them. `report` stands for its loss,
    accuracy and buffers. `line(honest)` gives μ and a direction: the attackers send the point along it that
    `searching.Search` finds.
    """

    corrupt: Corruption | None = None
    forge: Forgery | None = None
    report: float | None = None
    line: Ray | None = None


def sign_flip() -> Attack:
    """−μ, where μ is the mean of the honest rows."""
    return ipm(strength=1.0)


def ipm(*, strength: float = 2.0, search: bool = False) -> Attack:
    """Inner product manipulation: −strength·μ."""
    if search:
        return Attack(line=lambda honest: (mean := honest.mean(axis=0), -mean))
    return Attack(forge=lambda honest, own, generator: -strength * honest.mean(axis=0))


def alie(*, strength: float = 1.5, search: bool = False) -> Attack:
    """A little is enough: μ − strength·σ, where σ is the honest rows' population deviation by coordinate."""
    if search:
        return Attack(line=lambda honest: (honest.mean(axis=0), -honest.std(axis=0)))
    return Attack(forge=lambda honest, own, generator: honest.mean(axis=0) - strength * honest.std(axis=0))


def mimic(*, shard: int = 0) -> Attack:
    """A copy of one honest row, whose data then outweighs the others'."""

    def forge(honest: np.ndarray, own: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        if not 0 <= shard < len(honest):
            raise UsageError(f"the attack mimic copies an honest shard, from 0 to {len(honest) - 1}, not {shard}")
        return np.asarray(honest[shard])

    return Attack(forge=forge)


def gaussian(*, strength: float = 1.0) -> Attack:
    """Noise with mean 0 and deviation `strength`, different for each attacker."""

    def forge(honest: np.ndarray, own: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        noise, turns = generator.random((2, own.size), np.float32)
        _to_normal([noise, turns], [noise])
        return strength * noise.reshape(own.shape)

    return Attack(forge=forge)


def label_flip() -> Attack:
    """Train on the label classes − 1 − y."""

    def corrupt(inputs: np.ndarray, targets: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
        if not classes:
            raise UsageError("the attack label-flip needs targets that are classes; choose another")
        return inputs, classes - 1 - targets

    return Attack(corrupt=corrupt)


def poison(*, strength: float = 100.0) -> Attack:
    """Train on pixels multiplied by −strength, after normalising."""
    return Attack(corrupt=lambda inputs, targets, classes: (inputs * -strength, targets))


def nan() -> Attack:
    """NaN for everything: the gradient, the loss and the batch-norm statistics."""
    return Attack(forge=lambda honest, own, generator: np.nan, report=np.nan)


def lossy(*, strength: float = 0.1, packet: int = 256) -> Attack:
    """Each run of `packet` numbers is lost, and reads as NaN, with probability `strength`."""
    if strength > 1 or packet < 1:
        raise UsageError("the attack lossy needs a strength from 0 to 1 (the share lost) and a packet of at least 1")

    def forge(honest: np.ndarray, own: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        count, width = own.shape
        lost = generator.random((count, -(-width // packet))) < strength
        return np.where(lost.repeat(min(packet, width), axis=1)[:, :width], np.nan, own)

    return Attack(forge=forge)


ATTACKS: dict[str, Callable[..., Attack]] = {
    make.__name__.replace("_", "-"): make
    for make in (sign_flip, ipm, alie, mimic, gaussian, label_flip, poison, nan, lossy)
}


def choose_attack(spec: str, strength: float | None = None) -> Attack:
    """The attack that `spec` names, such as "lossy:packet=64". A `strength` takes the place of its own."""
    make, options = choose("attack", spec, ATTACKS)
    if strength is not None:
        if "strength" not in (make.__kwdefaults__ or {}):
            raise UsageError(f"the attack {spec} has no strength; leave --attack-strength out")
        options["strength"] = strength
    if options.get("search") and "strength" in options:
        raise UsageError(f"the attack {spec} finds its own strength; leave out either the strength or the search")
    if options.get("strength", 0) < 0:
        raise UsageError(f"an attack's strength must be at least 0, not {options['strength']:g}")
    return make(**options)
