"""Where a run starts: from nothing, from some weights, or from the middle of an earlier run."""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec

from tensorlite.datasets.dataset import Notify
from tensorlite.errors import StateError, UsageError
from tensorlite.exchange.weights import open_state
from tensorlite.nn.ensemble import members_in
from tensorlite.nn.model_files import Pretrained, built_in_models, pretrained
from tensorlite.settings import flag, spell
from tensorlite.store.database import FILE_NAME
from tensorlite.store.housekeeping import find_state, find_weights, newest_run
from tensorlite.store.keeping import keep_copy
from tensorlite.store.state import BEST, State, load_state
from tensorlite.training.config import DATA_FORM, INHERITED, SETTINGS, Config, in_scope
from tensorlite.training.position import Position, Progress
from tensorlite.training.settings.limits import steps_left
from tensorlite.training.start.fingerprints import differences

Source = int | str | Path | None  # a state or a run to start from; True is the newest run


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

    @property
    def pretrained(self) -> Pretrained | None:
        """The network that the run begins from: a state without classes is a copy of its weights."""
        return None if self.state and self.state.classes else pretrained(self.config.model)

    def changed(self, *names: str) -> bool:
        """Whether a resumed run had another value of any of these settings."""
        return any(self.earlier and getattr(self.earlier, name) != getattr(self.config, name) for name in names)


def settle(source: Source, typed: Mapping[str, Any], recipe: Mapping[str, Any] | None = None) -> Start:
    """Work out a run's settings: the defaults or those of the state, overlaid with a recipe and with what was typed.

    What the recipe has against the typed settings is left out: one setting if that will do, or else all that must be.
    """
    recipe = dict(recipe or {})

    def works(names: Iterable[str], typed: Mapping[str, Any]) -> bool:
        with contextlib.suppress(UsageError):
            return bool(_settle(source, {name: recipe[name] for name in names}, typed))
        return False

    try:
        return _settle(source, recipe, typed)
    except UsageError:
        if not recipe or not works(recipe, {name: typed[name] for name in typed.keys() & {"out", "name", "model"}}):
            raise
        fewer = ([name for name in recipe if name != one] for one in reversed(recipe))
        kept = next((names for names in fewer if works(names, typed)), [])
        if not works(kept, typed):
            raise
    for name in recipe:
        kept += [name] * (name not in kept and works([*kept, name], typed))
    start = _settle(source, {name: recipe[name] for name in kept}, typed)
    dropped = ", ".join(f"{name}={spell(value)}" for name, value in recipe.items() if name not in kept)
    start.notices.append(f"Leaving out the recipe's {dropped}, which cannot go with the settings that you gave.")
    return start


def _settle(source: Source, *layers: Mapping[str, Any]) -> Start:
    now = _overlaid(Config(), layers)
    if source is None:
        if now.weights_only:
            raise UsageError("--weights-only needs a run or a state file to take the weights from")
        return _checked(Start(now), now)
    source = newest_run(now.out, now.name) if source is True else source
    notices: list[str] = []
    path = find_weights(source, now.out, notices.append) if now.weights_only else find_state(source, now.out)
    state = open_state(path)
    saved = saved_config(state)
    saved = replace(saved, model=now.model if "model" in now.typed else built_in_model(state))
    saved = replace(saved, ensemble=members_in(state.weights))
    if "ensemble" in now.typed and now.ensemble != saved.ensemble:
        raise UsageError(f"{state.path} holds {saved.ensemble} model(s), not {now.ensemble}; leave out --ensemble")
    if now.weights_only or not state.position:
        same_data = "data" not in now.typed or names_its_data(now.data, saved)
        kept = [name for name, declared in SETTINGS.items() if declared.stays] + ["data", "val", *DATA_FORM] * same_data
        config = _overlaid(Config(**{name: getattr(saved, name) for name in kept}), layers)
        notices.append(f"Starting a new run from the weights in {state.path}.")
        return _checked(Start(config, state, notices=notices), now)
    out = Path(state.path or "").absolute().parent.parent
    if (out / FILE_NAME).exists():
        saved = replace(saved, out=str(out.relative_to(Path.cwd()) if out.is_relative_to(Path.cwd()) else out))
    own = {name: declared.default for name, declared in SETTINGS.items() if declared.names_part and name in state.code}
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
    (config := start.config).check_all(now.typed)
    if "alpha" in now.typed and config.rate_name != "alpha":
        start.notices.append(f"--alpha is Adam's rate, so {config.optimizer_name} ignores it; --lr sets its rate.")
    return start


def _changes(before: Config, after: Config) -> list[str]:
    notices = [
        f"Changed {flag(name)}: {spell(getattr(before, name))} -> {spell(getattr(after, name))}"
        for name in INHERITED
        if name not in ("adam", "alpha", "data") and getattr(before, name) != getattr(after, name)
    ]
    if method(before) != method(after):
        notices.append(f"The optimizer changes from {method(before)} to {method(after)}, so its state starts afresh.")
    return notices


def method(config: Config) -> str:
    if config.optimizer.startswith(("class ", "function ")):
        return config.optimizer
    return "genetic SGD" if config.genetic else "federated " * bool(config.local_steps) + config.optimizer_name


def restore_position(
    start: Start, config: Config, fingerprint: str, rows: int, notify: Notify
) -> tuple[Position, Progress]:
    state = start.resumed
    position, progress = _read_position(state) if state else (Position(config.batch_size), Progress())
    if start.earlier and start.earlier.data != config.data:
        notify(f"Changed --data: {start.earlier.data or 'arrays'} -> {config.data or 'arrays'}")
    if state and (state.fingerprint != fingerprint or start.changed("holdout", "split_seed", "limit")):
        notify("The data differs from what the run was trained on so far, so the epoch starts afresh.")
        position.offset, progress = 0, Progress(progress.horizon, progress.elapsed_s, progress.cpu_s)
    if state and position.offset > rows:
        raise _unreadable(state, f"it is at row {position.offset:,} of {rows:,}")
    if start.changed("batch_size") or config.federated:  # which does not go on with a grown batch
        position.batch_size = config.batch_size
    if progress.horizon is None or start.changed("schedule"):
        left = steps_left(config, position, rows)
        progress.horizon = None if left is None else position.step + left
    return position, progress


def changed_code(before: State, now: State) -> dict[str, str]:
    """A sentence for the model and each function that differs, unless a changed flag accounts for it."""
    sentences = differences(before.code, now.code)
    if before.config.get("dropout") != now.config["dropout"]:
        sentences.pop("model", None)
    return sentences


def trains_differently(start: Start, now: State) -> bool:
    """Whether a resumed run goes on in another way than it would have.

    The data counts by its fingerprint. Past its horizon, a schedule's rate jumps.
    """
    state = start.resumed
    return state is not None and bool(
        start.changed(*(name for name in in_scope("weights") if name not in ("data", "val")))
        or (start.changed(*in_scope("length")) and start.config.schedule != "fixed")
        or state.fingerprint != now.fingerprint
        or changed_code(state, now).keys() - {"metrics"}
    )


def merit_to_beat(folder: Path, now: State, notify: Notify) -> float | None:
    """That of the best state in `folder`. One that was judged in another way makes room, under another name."""
    with contextlib.suppress(StateError):
        best = load_state(folder / BEST)
        judged = saved_config(best)
        alike = all(getattr(judged, name) == now.config[name] for name in ("holdout", "split_seed", "mut_on_validate"))
        if alike and best.fingerprint == now.fingerprint and not {"model", "loss"} & changed_code(best, now).keys():
            return _read_position(best)[1].saved_best
        kept = keep_copy(folder / BEST, f"best-step-{best.position.get('step', 0)}")
        (folder / BEST).unlink()
        notify(f"Scores from here on do not compare with the earlier ones, so the best state so far is now {kept}.")
    return None


def _unreadable(state: State, cause: str) -> StateError:
    return StateError(f"the position in {state.path} cannot be used: {cause}; start from it with --weights-only")


def _read_position(state: State) -> tuple[Position, Progress]:
    try:
        return msgspec.convert(state.position, Position), msgspec.convert(state.progress, Progress)
    except msgspec.ValidationError as error:
        raise _unreadable(state, str(error)) from None
