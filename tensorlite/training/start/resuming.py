"""Where a run starts: from nothing, from some weights, or from the middle of an earlier run."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tensorlite.choices import choose
from tensorlite.datasets import Augmentation
from tensorlite.datasets.dataset import MOST_IMAGES
from tensorlite.datasets.partitions import SCHEMES
from tensorlite.errors import StateError, UsageError
from tensorlite.exchange.weights import open_state
from tensorlite.nn.ensemble import LEAST_ROWS, members_in
from tensorlite.nn.loading import built_in_models
from tensorlite.store.database import FILE_NAME
from tensorlite.store.housekeeping import find_state, find_weights
from tensorlite.store.keeping import protect
from tensorlite.store.state import State
from tensorlite.training.start.config import ADAMS, DATA_FORM, SETTINGS, Config, flag

MOST_REPEATS = 100_000  # of --local-steps and --passes, since one table has the calls of them all
TRACE_OPENING = b'{"traceEvents"'
NAMED_PARTS = ("aggregator", "attack", "optimizer", "schedule")  # whose settings may name a part from Python
RATE_SEARCH = (*(name for name in SETTINGS if name.startswith("rate_")), "candidates", "inner_steps", "passes")
NEEDS = dict.fromkeys((*RATE_SEARCH, "fitness"), "genetic")
NEEDS |= dict.fromkeys(("batch_theta", "batch_test", "max_batch_size"), "adaptive_batch")
NEEDS |= dict.fromkeys(("local_lr", "proximal"), "local_steps")


@dataclass(frozen=True)
class Start:
    config: Config
    state: State | None = None  # the weights to start from
    earlier: Config | None = None  # the state's own settings, if its run is resumed
    notices: list[str] = field(default_factory=list)
    pause_at: int | None = None  # save and stop after this step

    @property
    def resumed(self) -> State | None:
        return self.state if self.earlier else None

    def changed(self, *names: str) -> bool:
        """Whether a resumed run had another value of any of these settings."""
        return any(self.earlier and getattr(self.earlier, name) != getattr(self.config, name) for name in names)


def settle(state_file: int | str | Path | None, *layers: Mapping[str, Any]) -> Start:
    """Work out a run's settings: the defaults or those of the state, overlaid with each of the `layers` in turn."""
    now = _overlaid(Config(), layers)
    if state_file is None:
        if now.weights_only:
            raise UsageError("--weights-only needs a STATE_FILE to take the weights from")
        return _checked(Start(now), now)
    notices: list[str] = []
    path = find_weights(state_file, now.out, notices.append) if now.weights_only else find_state(state_file, now.out)
    state = open_state(path)
    saved = saved_config(state)
    saved = replace(saved, model=now.model if "model" in now.typed else built_in_model(state))
    saved = replace(saved, ensemble=members_in(state.weights))
    if "ensemble" in now.typed and now.ensemble != saved.ensemble:
        raise UsageError(f"{state.path} holds {saved.ensemble} model(s), not {now.ensemble}; leave out --ensemble")
    if now.weights_only or not state.position:
        same_data = "data" not in now.typed or names_its_data(now.data, saved)
        kept = ("model", "dropout", "ensemble", "split_seed", *(("data", *DATA_FORM) if same_data else ()))
        config = _overlaid(Config(**{name: getattr(saved, name) for name in kept}), layers)
        notices.append(f"Starting a new run from the weights in {state.path}.")
        return _checked(Start(config, state, notices=notices), now)
    out = Path(state.path or "").absolute().parent.parent
    if (out / FILE_NAME).exists():
        saved = replace(saved, out=str(out.relative_to(Path.cwd()) if out.is_relative_to(Path.cwd()) else out))
    own: dict[str, Any] = {name: SETTINGS[name].default for name in NAMED_PARTS if name in state.code}
    config = _overlaid(replace(saved, **own), layers)  # functions must be passed again
    return _checked(Start(config, state, saved, _changes(saved, config)), now)


def built_in_model(state: State) -> str:
    """The name of the state's model. Opening a state never runs code, so a model of the user's must be named again."""
    if state.model not in built_in_models():
        made = f"is a state of your own model, {state.model}" if state.model else "does not say which model it is for"
        raise UsageError(f"{state.path} {made}; name it with --model (from Python, pass the model)")
    return state.model


def names_its_data(data: str | Path | None, saved: Config) -> bool:
    """True if `data` is the name or the path of what the `saved` settings trained on."""
    return data is not None and saved.data in (str(data), str(Path(data).expanduser().resolve()))


def saved_config(state: State) -> Config:
    """The state's settings. Exported weights have only the seed of their split."""
    try:
        return Config.restored(state.config or {"split_seed": state.preprocessing.get("split", {}).get("seed", 0)})
    except (UsageError, TypeError) as error:
        raise StateError(f"the settings in {state.path} cannot be used ({error}); export its weights") from None


def _overlaid(config: Config, layers: tuple[Mapping[str, Any], ...]) -> Config:
    for settings in layers:
        config = config.overlaid(settings)
    return config


def _checked(start: Start, now: Config) -> Start:
    """Refuse, before any data is read, what cannot work or would do nothing."""
    config = start.config
    Augmentation(config.augment)
    if Path(config.out).expanduser().is_file():
        raise UsageError(f"{config.out} is a file; --out names the folder for states and metrics")
    if config.trace:
        _check_trace(Path(config.trace))
    if config.name and not config.name.isprintable():
        raise UsageError(f"--name must be one line of printable text, not {config.name!r}")
    if config.patience and not config.holdout:
        raise UsageError("--patience needs --holdout N, because nothing is chosen on the test split")
    if config.patience and config.defer_validation:
        raise UsageError("--patience needs a score after each epoch, which --defer-validation omits; leave out one")
    for name, needed in NEEDS.items():
        if name in now.typed and not getattr(config, needed):
            raise UsageError(f"{flag(name)} has no effect without {flag(needed)}; add that, or leave it out")
    for name in ("local_steps", "passes"):
        if (getattr(now, name) or 1) > MOST_REPEATS:
            raise UsageError(f"{flag(name)} must be at most {MOST_REPEATS:,}, not {getattr(now, name):,}")
    if config.ensemble > 1 and config.batch_size < (least := LEAST_ROWS * config.ensemble * config.shard_count):
        raise UsageError(
            f"each of the --ensemble needs {LEAST_ROWS} samples of each shard; give --batch-size {least} or more"
        )
    if config.federated:
        _check_federated(config)
    if "alpha" in now.typed and config.optimizer_name not in ADAMS:
        start.notices.append(f"--alpha is Adam's rate, so {config.optimizer_name} ignores it; --lr sets its rate.")
    return start


def _check_federated(config: Config) -> None:
    choose("partition", config.partition or "iid", SCHEMES)
    given = flag(next(name for name in ("local_steps", "partition", "clients") if getattr(config, name)))
    reasons = {
        "genetic": "its candidates all need the whole batch, which no client has",
        "adaptive_batch": "it would take the clients' differences for noise, which no larger batch removes",
    }
    for name, reason in reasons.items():
        if getattr(config, name):
            raise UsageError(f"{flag(name)} cannot be combined with {given}: {reason}; give only one of them")
    if (samples := config.batch_size * (config.local_steps or 1)) > MOST_IMAGES:  # clients repeat rows to fill a batch
        cure = "give a smaller --batch-size" + " or fewer --local-steps" * bool(config.local_steps)
        raise UsageError(f"a round of {samples:,} samples is past the limit of {MOST_IMAGES:,}; {cure}")
    if config.proximal and config.local_steps == 1:
        raise UsageError("--proximal pulls only from a client's second step on; give --local-steps 2 or more")
    if config.proximal * config.client_rate > 1 and config.local_steps:
        raise UsageError(
            f"--proximal {config.proximal:g} would pull a client past the round's first weights; "
            f"keep it at or below 1 / --local-lr, which is {1 / config.client_rate:g}"
        )


def _check_trace(path: Path) -> None:
    """A trace has no suffix of its own, so it replaces nothing but an earlier trace."""
    protect(path)
    if path.suffix.lower() == ".safetensors":
        raise UsageError(f"--trace writes JSON, and {path} is the name of a state; choose another name")
    if path.is_file():
        with path.open("rb") as file:
            if not TRACE_OPENING.startswith(file.read(len(TRACE_OPENING))):
                raise UsageError(f"--trace would replace {path}, which is not a trace; choose another name")


def _changes(before: Config, after: Config) -> list[str]:
    names = [name for name, setting in SETTINGS.items() if not setting.metadata.get("local")]
    notices = [
        f"Changed {flag(name)}: {_spell(getattr(before, name))} -> {_spell(getattr(after, name))}"
        for name in names
        if name not in ("adam", "alpha", "data") and getattr(before, name) != getattr(after, name)
    ]
    if method(before) != method(after):
        notices.append(f"The optimizer changes from {method(before)} to {method(after)}, so its state starts afresh.")
    return notices


def method(config: Config) -> str:
    if config.optimizer.startswith(("class ", "function ")):
        return config.optimizer
    return "genetic SGD" if config.genetic else "federated " * bool(config.local_steps) + config.optimizer_name


def _spell(value: object) -> str:
    return {None: "none", True: "on", False: "off"}[value] if value is None or isinstance(value, bool) else str(value)
