"""The settings of a run. This one dataclass is the source of the flags, the TOML keys, their checks and saved state."""

import difflib
import math
import numbers
import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields, replace
from importlib import resources
from pathlib import Path
from typing import Any, Self, get_args

from tensorlite.errors import UsageError

DATA, MODEL, OPTIMIZER, RUN = "Data", "Model", "Optimizer", "Length and results"
WORKERS, ROBUST, GENETIC = "Workers and memory", "Faulty workers", "Genetic SGD and batch growth"
FEDERATED = "Federated learning"
WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
SWITCHES = {"true": True, "on": True, "yes": True, "1": True, "false": False, "off": False, "no": False, "0": False}
LARGEST_COUNT = 2**62
ADAMS = ("adam", "adamw")  # whose rate is --alpha
OWN_DEFAULTS = {"adadelta": {"lr": 1.0}, "rmsprop": {"momentum": 0.0}, "muon": {"lr": 0.02, "momentum": 0.95}}
OWN_DEFAULTS |= {"federated sgd": {"lr": 1.0, "momentum": 0.0}}  # the server takes the clients' mean as it is
LOCAL_LR = 0.1
MIGRATED = ("split_seed", "shards", "aggregator")  # the settings that `migrated` may set
# How a data set is read:
DATA_FORM = ("transpose", "label_base", "label_column", "class_level", "pixel_range", "image_size", "find_letters")


def setting(default: Any, group: str, text: str, within: str = "", **more: Any) -> Any:
    """Declare a setting. `within` is an interval such as "[0, 1)"; a `local` setting is not inherited on resume."""
    return field(default=default, metadata={"group": group, "help": text, "within": within, **more})


@dataclass(frozen=True)
class Config:
    """Every setting of `tensorlite train` and `tl.fit`. Make one with `Config.of`, which notes what was given."""

    data: str | None = setting(
        None, DATA, "A file, folder or name. Default: EMNIST Letters if found, else drawn letters.", metavar="PATH|NAME"
    )
    download: bool = setting(False, DATA, "Fetch the data set if it is not here.", local=True)
    transpose: bool | None = setting(None, DATA, "The images are stored transposed. Default: by the data's form.")
    label_base: int | None = setting(
        None, DATA, "The label of the first class. Default: by the data's form.", "[0, inf)"
    )
    label_column: str | None = setting(
        None, DATA, "The labels' column: its name, its number or last.", metavar="COLUMN"
    )
    class_level: int | None = setting(
        None, DATA, "Which folder names a picture's class: 1 is its own, 2 the one above.", "[1, inf)"
    )
    pixel_range: str | None = setting(
        None, DATA, "The stored values of black and white, such as 0,16.", metavar="LOW,HIGH"
    )
    find_letters: bool | None = setting(
        None, DATA, "Search pictures for letters, in training and in predict. Default: only for a letter model."
    )
    image_size: int | None = setting(None, DATA, "Resize the images to N×N pixels.", "[1, 1024]")
    holdout: float = setting(
        0,
        DATA,
        "Validate on N training rows, or a share such as 0.2, and keep the best state.",
        "[0, inf)",
        metavar="N|SHARE",
    )
    split_seed: int = setting(
        0, DATA, "Picks the holdout, and the test images of data that has none. It stays with the weights.", "[0, inf)"
    )
    limit: int | None = setting(None, DATA, "Train on only N rows, balanced by class.", "[1, inf)")
    mut_on_learn: bool = setting(False, DATA, "Shift and speckle the training images.")
    mut_on_validate: bool = setting(False, DATA, "Shift and speckle the validation images.")
    augment: str | None = setting(
        None, DATA, "Distort the training images, such as affine+elastic or flip+crop.", metavar="SPEC"
    )
    augment_until: float = setting(
        1.0, DATA, "The share of the run after which --augment stops, so that it ends on the real images.", "(0, 1]"
    )

    model: str = setting("letters", MODEL, "A built-in model, or a file that defines build().", metavar="NAME|FILE.py")
    dropout: bool = setting(False, MODEL, "Turn the model's dropout on.")
    ensemble: int = setting(1, MODEL, "Train N models, each on its part of a batch, and average them.", "[1, 64]")
    weights_only: bool = setting(False, MODEL, "Start a new run from the weights in STATE_FILE.", local=True)
    freeze: str | None = setting(None, MODEL, "Layers to leave as they are, such as c1,c2.", metavar="LAYERS")

    batch_size: int = setting(64, OPTIMIZER, "Samples in a step.", "[1, inf)")
    lr: float = setting(0.01, OPTIMIZER, "The learning rate.", "(0, inf)", aliases=["--learning-rate"])
    momentum: float = setting(0.9, OPTIMIZER, "The momentum of SGD, Muon and, if typed, of RMSprop.", "[0, 1)")
    adam: bool = setting(False, OPTIMIZER, "Short for --optimizer adam.")
    alpha: float = setting(0.001, OPTIMIZER, "The rate of Adam and AdamW; --lr alone sets it too.", "(0, inf)")
    optimizer: str = setting(
        "sgd", OPTIMIZER, "sgd, adam, adamw, muon, adagrad, adadelta or rmsprop, as in adam:beta1=0.8.", metavar="SPEC"
    )
    schedule: str = setting(
        "fixed", OPTIMIZER, "fixed, cosine, one-cycle, triangular, exponential or polynomial.", metavar="SPEC"
    )
    warmup: int = setting(0, OPTIMIZER, "Steps over which the rate rises at the start.", "[0, inf)")
    weight_decay: float | None = setting(None, OPTIMIZER, "Weight decay. Default: the optimizer's.", "[0, inf)")
    l1: float = setting(0.0, OPTIMIZER, "Penalty on the sum of the weights' sizes.", "[0, inf)")
    l2: float = setting(0.0, OPTIMIZER, "Penalty on the norm of all weights.", "[0, inf)")
    clip_norm: float | None = setting(None, OPTIMIZER, "Scale a longer gradient down to this norm.", "(0, inf)")
    label_smoothing: float = setting(0.0, OPTIMIZER, "Share of each label spread over all classes.", "[0, 1)")
    class_weights: str | None = setting(
        None, OPTIMIZER, "Weights in the loss: balanced, or as in cat=2,dog=0.5.", metavar="SPEC"
    )
    average_weights: float = setting(
        0.0, OPTIMIZER, "Evaluate and keep a moving average of the weights with this decay, such as 0.999.", "[0, 1)"
    )

    epochs: int = setting(3, RUN, "Passes over the data in total; 0 runs until stopped.", "[0, inf)")
    steps: int | None = setting(None, RUN, "Steps in total. Alone, it lifts the limit on epochs.", "[1, inf)")
    patience: int | None = setting(None, RUN, "With --holdout, stop after N epochs without a new best.", "[1, inf)")
    eval_every: int = setting(250, RUN, "Steps between validations on a sample; 0 for none.", "[0, inf)")
    defer_validation: bool = setting(False, RUN, "Validate only at the end, leaving the rest to evaluate --follow.")
    save_every: str = setting("30s", RUN, "Between saves: steps (200) or time (30s, 5m).", metavar="STEPS|TIME")
    seed: int = setting(0, RUN, "Fixes the first weights, the order, dropout and augmentation.", "[0, inf)")
    name: str | None = setting(None, RUN, "A label for the run.")
    out: str = setting("runs", RUN, "The folder for states and metrics.", metavar="DIR", local=True)
    log_weights: bool = setting(False, RUN, "Log every weight and gradient at each validation (large).")

    threads: int | None = setting(None, WORKERS, "Worker threads. Default: the usable cores.", "[1, 1024]", local=True)
    shards: int | None = setting(
        None, WORKERS, "Independent parts of a batch. Default: cut only where that changes nothing.", "[1, inf)"
    )
    recompute: str | None = setting(None, WORKERS, "Recompute activations; see tensorlite plan.", metavar="POLICY")
    memory_budget: str | None = setting(None, WORKERS, "Memory for activations, such as 250MB.", metavar="SIZE")
    profile: bool = setting(False, WORKERS, "Print where the time went.", local=True)
    trace: str | None = setting(None, WORKERS, "Write the workers' spans for Perfetto.", metavar="FILE", local=True)

    aggregator: str = setting("average", ROBUST, "How shards are combined, such as median or krum.", metavar="SPEC")
    faulty: int = setting(0, ROBUST, "Faulty shards to withstand; alone, by the robust recipe's defence.", "[0, inf)")
    worker_momentum: float = setting(0.0, ROBUST, "Each shard's momentum, before the rule.", "[0, 1)")
    mixing: bool = setting(False, ROBUST, "Average each shard with its nearest others, before the rule.")
    bucketing: int = setting(1, ROBUST, "Average the shards in random groups of N, before the rule.", "[1, inf)")
    arc: bool = setting(False, ROBUST, "Clip the longest shards adaptively, before anything else.")
    attack: str | None = setting(None, ROBUST, "A fault to simulate, such as ipm or label-flip.", metavar="SPEC")
    attackers: int | None = setting(None, ROBUST, "Shards that really are faulty. Default: --faulty, or 1.", "[0, inf)")
    attack_strength: float | None = setting(None, ROBUST, "Default: the attack's own.", "[0, inf)")

    partition: str | None = setting(
        None, FEDERATED, "Each client's own data: iid, dirichlet:alpha=0.3, class, writer or folder.", metavar="SPEC"
    )
    clients: int | None = setting(
        None, FEDERATED, "Clients, of which a round samples --shards. Default: --shards, or the writers.", "[1, inf)"
    )
    local_steps: int | None = setting(
        None, FEDERATED, "Make a step a round of federated averaging, with N steps by each client.", "[1, inf)"
    )
    local_lr: float | None = setting(
        None, FEDERATED, f"The clients' rate; --lr is then the server's, 1 for SGD. Default: {LOCAL_LR}.", "(0, inf)"
    )
    proximal: float = setting(0.0, FEDERATED, "FedProx's μ: the pull towards the round's first weights.", "[0, inf)")

    genetic: bool = setting(False, GENETIC, "Race several rates on each batch, and keep the best.")
    candidates: int = setting(4, GENETIC, "Rates in each race.", "[2, 1024]")
    rate_distribution: str = setting("log-uniform", GENETIC, "log-uniform or log-normal.", metavar="NAME")
    rate_width: float = setting(3.0, GENETIC, "The factor by which rates spread around the centre.", "(1, inf)")
    rate_blend: float = setting(0.8, GENETIC, "The old centre's share in the new one.", "[0, 1]")
    rate_tolerance: float = setting(
        0.02, GENETIC, "Fitness within this share of the best ties with it; 0 follows the winner alone.", "[0, 1]"
    )
    rate_decay: float = setting(0.0, GENETIC, "Divide rates by 1 + this × samples seen.", "[0, inf)")
    inner_steps: int = setting(1, GENETIC, "Updates that a candidate makes in a pass over the batch.", "[1, inf)")
    passes: int = setting(1, GENETIC, "Passes that a candidate makes over the batch.", "[1, inf)")
    fitness: str = setting(
        "other", GENETIC, "Score on other rows, the same batch, or the pass's own losses.", metavar="other|same|pass"
    )
    adaptive_batch: bool = setting(False, GENETIC, "Grow the batch when its gradient is too noisy.")
    batch_theta: float = setting(0.9, GENETIC, "The noise that is tolerated, relative to the gradient.", "(0, inf)")
    batch_test: str = setting(
        "shards", GENETIC, "Measure the noise between shards, or between samples.", metavar="shards|samples"
    )
    max_batch_size: int = setting(1024, GENETIC, "The most that a batch grows to.", "[1, inf)")

    typed: frozenset[str] = frozenset()  # the settings that the user gave, now or earlier in the run

    def __post_init__(self) -> None:
        for name, declared in SETTINGS.items():
            object.__setattr__(self, name, _checked(declared, getattr(self, name)))
        parse_interval(self.save_every)
        object.__setattr__(self, "lr", self.rate)  # so that what is stored is the rate in use

    @classmethod
    def of(cls, **settings: Any) -> Self:
        """The defaults, overlaid with `settings`."""
        return cls().overlaid(settings)

    @classmethod
    def restored(cls, saved: Mapping[str, Any]) -> Self:
        """The inverse of `as_json`, without what belongs to one machine or one sitting."""
        saved = migrated(saved)
        kept = {name for name in saved if name in SETTINGS and not SETTINGS[name].metadata.get("local")}
        return cls(**{name: saved[name] for name in kept}, typed=frozenset(kept.intersection(saved.get("typed", ()))))

    def as_json(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SETTINGS} | {"typed": sorted(self.typed)}

    def overlaid(self, settings: Mapping[str, Any]) -> Self:
        """A copy in which `settings` win, together with what they imply."""
        given = {}
        for key, value in settings.items():
            declared = declared_as(key)
            given[declared.name] = _checked(declared, value)
        optimizer = given.get("optimizer", self.optimizer)
        if "adam" in given and given["adam"] != (_family(optimizer) == "adam"):
            if "optimizer" in given:
                raise UsageError(f"{flag('adam', given['adam'])} contradicts --optimizer {optimizer}; give only one")
            optimizer = "adam" if given["adam"] else "sgd"
        implied: dict[str, Any] = {"optimizer": optimizer, "adam": _family(optimizer) == "adam"}
        before = _role(self.optimizer, self.local_steps)
        if (after := _role(optimizer, given.get("local_steps", self.local_steps))) != before:
            implied |= {name: SETTINGS[name].default for name in OWN_DEFAULTS.get(before, ())}
            implied |= OWN_DEFAULTS.get(after, {})
        if "lr" in given and _family(optimizer) in ADAMS:
            implied["alpha"] = given["lr"]
        typed = self.typed
        if self.optimizer_name not in ADAMS and _family(optimizer) in ADAMS:
            typed -= {"lr"}
        elif self.optimizer_name in ADAMS and _family(optimizer) not in ADAMS and "lr" not in typed:
            implied.setdefault("lr", SETTINGS["lr"].default)  # Adam's rate is on another scale
        if given.get("steps"):
            implied["epochs"] = 0
        if "epochs" in given:
            implied["steps"] = None
        config = replace(self, **(implied | given), typed=typed | set(given))
        return replace(config, **_defence(config)) if config.faulty and not self.faulty else config

    @property
    def optimizer_name(self) -> str:
        return _family(self.optimizer)

    @property
    def rate(self) -> float:
        """The optimizer's base rate, whichever flag set it."""
        return self.alpha if self.optimizer_name in ADAMS else self.lr

    @property
    def shard_count(self) -> int:
        """The parts of a full batch that is cut. It follows from the settings alone, never from the machine."""
        return self.shards or max(1, min(32, round(self.batch_size / 16 / self.ensemble), self.clients or 32))

    @property
    def independent_shards(self) -> bool:
        """Whether the settings ask for workers with batches of their own. If not, cutting must change nothing."""
        rule = self.aggregator.strip().lower() != "average" or self.mixing or self.arc or self.bucketing > 1
        compared = rule or self.worker_momentum or (self.adaptive_batch and self.batch_test == "shards")
        return bool(self.shards or self.federated or self.faulty or self.attack or compared)

    @property
    def federated(self) -> bool:
        """Whether the shards are clients, with data of their own."""
        return bool(self.partition or self.clients or self.local_steps)

    @property
    def client_rate(self) -> float:
        return self.local_lr or LOCAL_LR

    @property
    def frozen(self) -> tuple[str, ...]:
        layers = tuple(filter(None, map(str.strip, (self.freeze or "").split(","))))
        if self.ensemble == 1:
            return layers
        return tuple(f"member-{number}.{layer}" for number in range(self.ensemble) for layer in layers)


SETTINGS = {declared.name: declared for declared in fields(Config) if declared.metadata}


def _defence(config: Config) -> dict[str, Any]:
    """What `--faulty` brings of the robust recipe, unless another defence is named. What was typed stays."""
    if config.genetic or config.typed & {"aggregator", "mixing", "arc", "bucketing"}:
        return {}
    recipe = tomllib.loads((resources.files("tensorlite.models") / "robust.toml").read_text("utf-8"))
    parts = {name: recipe[name] for name in ("aggregator", "mixing")}
    if not (config.federated or config.shards) and config.shard_count < (shards := 4 * config.faulty + 3):
        parts |= {"shards": shards, "batch_size": 16 * shards}
    if (config.epochs or config.steps) and not config.local_steps:
        parts["schedule"] = recipe["schedule"]
    if not config.adaptive_batch:
        parts["worker_momentum"] = recipe["worker_momentum"]
    optimizer = config.optimizer
    if "worker_momentum" in parts.keys() - config.typed or config.worker_momentum:  # then the optimizer keeps none
        parts["momentum"] = 0.0
        if not config.local_steps and not config.typed & {"optimizer", "adam"}:
            optimizer, parts["lr"] = recipe["optimizer"], recipe["lr"]
        elif config.optimizer_name == "sgd" and not config.typed & {"momentum", "local_steps"}:
            parts["lr"] = round(config.lr / (1 - config.momentum), 10)  # theirs is a mean, where SGD's was a sum
        elif config.optimizer_name in (*ADAMS, "muon"):
            optimizer = _with_option(optimizer, "beta1", "0")
    return {name: value for name, value in parts.items() if name not in config.typed} | {"optimizer": optimizer}


def migrated(saved: Mapping[str, Any]) -> Mapping[str, Any]:
    """Saved settings that mean now what they meant when they were saved. Those of version 0.1 have no `split_seed`.

    There the seed picked the split, shards were always independent workers, and Bulyan scored its rows for each pick.
    """
    if not saved or "split_seed" in saved:
        return saved
    sizes = {name: saved[name] for name in ("shards", "batch_size", "ensemble", "clients") if name in saved}
    pinned = {"split_seed": saved.get("seed", 0), "shards": Config(**sizes).shard_count}
    if _family(rule := str(saved.get("aggregator"))) == "bulyan":
        pinned["aggregator"] = _with_option(rule, "rescore", "true")
    return {**saved, **pinned}


def flag(name: str, on: bool = True) -> str:
    return ("--" if on else "--no-") + name.replace("_", "-")


def value_type(declared: Field[Any]) -> type:
    """The setting's type, None aside."""
    kind: type = (get_args(declared.type) or (declared.type,))[0]
    return kind


def parse_value(name: str, word: str) -> Any:
    """The value of a setting in NAME=WORD. A switch is on or off, and none leaves a setting unset."""
    declared = declared_as(name)
    if word.lower() == "none" and declared.default is None:
        return None
    try:
        return SWITCHES[word.lower()] if value_type(declared) is bool else value_type(declared)(word)
    except (KeyError, ValueError):
        raise UsageError(f"each value of {name} must be {WORDS[value_type(declared)]}, not {word!r}") from None


def parse_interval(text: str) -> tuple[float, float]:
    """`--save-every` as (steps, seconds); the one that is not meant is infinite."""
    match = re.fullmatch(r"(\d+)|(\d*\.?\d+) ?([smh])", text.strip())
    if not match or float(match[1] or match[2]) == 0:
        raise UsageError(f"--save-every takes a number of steps (200) or a time (30s, 5m, 1h), not {text!r}")
    if match[1]:
        return int(match[1]), math.inf
    return math.inf, float(match[2]) * {"s": 1, "m": 60, "h": 3600}[match[3]]


def read_recipe(source: str | os.PathLike[str]) -> dict[str, Any]:
    """The settings in a TOML file, or in the built-in recipe of that name."""
    models = resources.files("tensorlite.models")
    recipes = {item.name.removesuffix(".toml"): item for item in models.iterdir() if item.name.endswith(".toml")}
    file = Path(source) if Path(source).is_file() else recipes.get(str(source))
    if file is None:
        raise UsageError(f"there is no file {source}; give --config a TOML file or one of: {', '.join(recipes)}")
    try:
        settings = tomllib.loads(file.read_text("utf-8-sig"))
        Config().overlaid(settings)  # to blame the file for its own mistakes
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot use the settings in {source}: {error}") from None
    return settings


def _family(optimizer: str) -> str:
    return optimizer.partition(":")[0].strip().lower()


def _with_option(spec: str, option: str, value: str) -> str:
    """A part's spec with a value for an option, unless it has one."""
    name, _, options = spec.partition(":")
    return spec if option in options else f"{name}:{','.join([*filter(str.strip, [options]), f'{option}={value}'])}"


def _role(optimizer: str, local_steps: int | None) -> str:
    """The optimizer's key in OWN_DEFAULTS."""
    return "federated sgd" if local_steps and _family(optimizer) == "sgd" else _family(optimizer)


def declared_as(key: str) -> Field[Any]:
    name = key.replace("-", "_").replace("learning_rate", "lr")
    if name not in SETTINGS:
        close = difflib.get_close_matches(name, SETTINGS, 1)
        hint = f"did you mean {close[0]!r}?" if close else "`tensorlite train --help` lists them"
        raise UsageError(f"there is no setting called {key!r}; {hint}")
    return SETTINGS[name]


def _checked(declared: Field[Any], value: Any) -> Any:
    """Return `value` as the plain type that the setting has, or refuse it."""
    kind, name = value_type(declared), flag(declared.name)
    if value is None and declared.default is None:
        return None
    if declared.name in ("freeze", "pixel_range") and isinstance(value, list | tuple):
        value = ",".join(map(str, value))
    if declared.name == "class_weights" and isinstance(value, Mapping):
        value = ",".join(f"{name}={weight}" for name, weight in value.items())
    if isinstance(value, os.PathLike) or (
        declared.name in ("save_every", "memory_budget", "label_column") and type(value) is int
    ):
        value = str(value)
    accepted = {int: numbers.Integral, float: numbers.Real}.get(kind, kind)
    if not isinstance(value, accepted) or (isinstance(value, bool) and kind is not bool):
        raise UsageError(f"{name} must be {WORDS[kind]}, not {value!r}")
    if within := declared.metadata["within"]:
        _check_range(name, value, within)
    plain = kind(value)
    if declared.name == "holdout" and not 0 < plain < 1:
        if not plain.is_integer():
            raise UsageError(f"--holdout must be a whole number of rows or a share below 1, not {value}")
        return int(plain)
    return plain


def _check_range(name: str, value: Any, within: str) -> None:
    low, high = map(float, within[1:-1].split(","))
    if not (value >= low if within[0] == "[" else value > low):
        raise UsageError(f"{name} must be {'at least' if within[0] == '[' else 'above'} {low:g}, not {value}")
    high = min(high, LARGEST_COUNT if isinstance(value, int) else 3e38)  # what SQLite and float32 hold
    if not (value <= high if within[-1] == "]" else value < high):
        raise UsageError(f"{name} must be {'at most' if within[-1] == ']' else 'below'} {high:g}, not {value}")
