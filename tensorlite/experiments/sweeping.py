"""A sweep: many ordinary runs, checked first and then shared out among processes."""

import collections
import contextlib
import functools
import signal
import time
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from sqlite_utils import Database

from tensorlite.errors import DivergedError, TensorliteError, UsageError
from tensorlite.exchange.weights import open_state
from tensorlite.experiments import results, space
from tensorlite.experiments.trials import Standing, Trial, describe, trial_of
from tensorlite.experiments.worker import Assignment, Worker
from tensorlite.report.summary import share_done
from tensorlite.shell import worded
from tensorlite.store.database import changing, reading
from tensorlite.store.housekeeping import delete, find_weights
from tensorlite.store.queries import records
from tensorlite.store.state import LAST
from tensorlite.terminal import Notices, Terminal
from tensorlite.training.config import read_recipe
from tensorlite.training.start.resuming import names_its_data, saved_config, settle

LOOK_EVERY_S, LINE_EVERY_S = 0.5, 30.0
HOLDOUT = 0.1  # the share of the training rows that ranks the runs, unless a holdout is given


@dataclass(frozen=True)
class Sweep:
    """How a sweep ended: its `runs` in the order of the axes, and their `groups`, as `runs()` gives both."""

    name: str
    status: str  # "finished", "interrupted", or "failed" if a run could not be completed
    runs: list[dict[str, Any]]
    groups: list[dict[str, Any]]
    out: Path
    signal: int = 0  # the one that interrupted it


def sweep(
    grid: space.Grid | None = None,
    *,
    random: space.Grid | None = None,
    trials: int | None = None,
    stop_early: bool | None = None,
    jobs: int | None = None,
    weights: int | str | Path | None = None,
    config: str | Path | None = None,
    quiet: bool = False,
    pass_on_signal: bool = True,
    **settings: Any,
) -> Sweep:
    """Train a run for each combination of settings, or whatever is left to do of that.

        sweep({"lr": [0.003, 0.03], "seed": [1, 2, 3]}, name="rates", epochs=1)

    `random` has lists or ranges such as "1e-4..0.1:log", and each of its `trials` draws is crossed with the `grid`.
    Runs are ranked on a `holdout`, by default a tenth of the training rows, and not on the test split.
    `stop_early` drops the worse half on the holdout, twice. `jobs` runs train at a time, each from `weights` if given.
    `config` is a TOML file, and `settings` are the flags of `train`.
    Ctrl-C and SIGTERM save every run, and then do what they usually do or, without `pass_on_signal`, return.
    """
    own, recipe = _read(config)
    settings = space.by_setting(settings)
    grid, random = space.by_setting(grid or {}), space.by_setting(random or {})
    if both := (settings.keys() - {"name"}) & {*grid, *random}:
        raise UsageError(f"{both.pop()} is both an axis and a fixed setting; leave out one")
    given = {*settings, *grid, *random}
    grid, random = (
        {name: values for name, values in space.by_setting(own[key]).items() if name not in given} | dict(axes)
        for key, axes in (("grid", grid), ("random", random))
    )
    trials = own.get("trials") if trials is None else trials
    stop_early = bool(own.get("stop_early") if stop_early is None else stop_early)
    shared = space.by_setting(recipe) | settings
    name, out = shared.get("name") or "sweep", Path(shared.get("out", "runs")).expanduser()
    notices: list[str] = []
    state = None if weights is None else find_weights(weights, out, notices.append)
    fixed = settings | {"name": name} | ({"weights_only": True} if state else {})
    points = space.combinations(grid, random, trials, shared.get("seed", 0))
    if not {"holdout", "val"} & {*shared, *grid, *random}:
        with _blaming(points[0]):
            fixed["holdout"] = _usual_holdout(state, shared | points[0], name, out, notices.append)
    planned: dict[str, Trial] = {}
    for point in points:
        with _blaming(point):
            trial = trial_of(name, point, settle(state, fixed | point, recipe), stop_early)
        trial.start.notices[:0] = notices
        planned.setdefault(trial.key, trial)
    result = Conductor(list(planned.values()), out, stop_early, quiet).conduct(jobs)
    if result.signal and pass_on_signal:
        signal.raise_signal(result.signal)
    return result


def _usual_holdout(
    state: Path | None, settings: Mapping[str, Any], name: str, out: Path, notify: Callable[[str], None]
) -> float:
    """0 for a sweep that began without one, that of the weights on their own data, or else `HOLDOUT`."""
    with reading(out) as database:
        configs = [run["config"] for run in records(database) if run["sweep"] == name]
    if any(not config["holdout"] and "holdout" not in config["typed"] for config in configs):
        notify(f"Sweep {name} began without a holdout, and goes on so; under another --name it gets one.")
        return 0
    saved = saved_config(open_state(state)) if state else None
    if saved and saved.holds_out and names_its_data(settings.get("data", saved.data), saved):
        return saved.holdout
    notify(f"The runs are ranked on a holdout of {HOLDOUT:.0%} of the training rows; --holdout 0 trains on them all.")
    return HOLDOUT


def _read(config: str | Path | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """What a file says of the sweep itself, and its settings for every run."""
    kinds = {"grid": dict, "random": dict, "trials": int, "stop_early": bool}
    if not config or not Path(config).is_file():
        return {"grid": {}, "random": {}}, read_recipe(config) if config else {}
    try:
        recipe = {key.replace("-", "_"): v for key, v in tomllib.loads(Path(config).read_text("utf-8-sig")).items()}
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot use the settings in {config}: {error}") from None
    own: dict[str, Any] = {"grid": {}, "random": {}}
    own |= {key: recipe.pop(key) for key in kinds if key in recipe}
    for key, value in own.items():
        if type(value) is not kinds[key]:
            wanted = {dict: f"a table, [{key}]", int: "a whole number", bool: "true or false"}[kinds[key]]
            raise UsageError(f"{key} in {config} must be {wanted}, not {value!r}")
    return own, recipe


@contextlib.contextmanager
def _blaming(point: Mapping[str, Any]) -> Iterator[None]:
    try:
        yield
    except TensorliteError as error:
        raise type(error)(f"with {describe(point)}: {error}. No run was started") from None


class Conductor:
    """Hands the due trials to workers. Whoever holds a trial's lock trains it, so many may conduct one sweep."""

    def __init__(self, trials: Sequence[Trial], out: Path, stop_early: bool, quiet: bool) -> None:
        self.trials, self.out, self.stop_early, self.name = trials, out, stop_early, trials[0].sweep
        self.console = Terminal(file=Notices(), quiet=quiet)
        self.signal = 0
        self.given_up: set[str] = set()
        self.idle: list[Worker] = []
        self.busy: dict[Future[str | None], tuple[Worker, Assignment, BaseFileLock]] = {}
        self._line_at = time.monotonic() + LINE_EVERY_S

    def conduct(self, jobs: int | None) -> Sweep:
        from tensorlite.cpu.runtime.pool import usable_cores
        from tensorlite.training.run import stopping_on_signals

        if jobs is not None and jobs < 1:
            raise UsageError(f"--jobs must be at least 1, not {jobs}")
        self.cores = usable_cores()
        self.jobs = jobs or max(1, self.cores // max(trial.start.config.threads or 1 for trial in self.trials))
        with reading(self.out) as database:
            begun = self._standing(database)
        left = [t for t in self.trials if not (begun.has_ended(t) or t in begun.stopped)]
        self._check(left)
        done = f", of which {len(self.trials) - len(left)} are done already" * (len(left) < len(self.trials))
        pace = f"; {min(self.jobs, len(left))} at a time" * bool(left)
        self._notify(f"Sweep {self.name} in {self.out}: {len(self.trials)} runs{done}{pace}.")
        if left:
            with changing(self.out):  # creates or upgrades it
                pass
        with reading(self.out) as database, stopping_on_signals(self), self._meter(database) as show:
            try:
                self._train(database, show)
            finally:
                for worker, _, lock in self.busy.values():
                    worker.close()
                    lock.release()
                for worker in self.idle:
                    worker.close()
            standing = self._standing(database)
        ids = [standing.runs[trial.key]["id"] for trial in self.trials if trial.key in standing.runs]
        runs, groups = (results.runs(ids, group=group, out=self.out) if ids else [] for group in (False, True))
        status = "interrupted" if standing.due else "failed" if self.given_up else "finished"
        return Sweep(self.name, status, runs, groups, self.out, self.signal if standing.due else 0)

    def _check(self, trials: Sequence[Trial]) -> None:
        """Rehearse each combination. That also compiles its kernels, which the workers then find on the disk."""
        from tensorlite.training.dry_run import dry_run
        from tensorlite.training.listeners.display import Display

        families = {trial.family: trial for trial in trials}
        if families:
            self._notify(f"Checking {len(families)} combination{'s' * (len(families) > 1)} of settings.")
        notify_once = functools.cache(self._notify)
        with Display(self.console.quiet).announcing_compiles():
            for trial in families.values():
                with _blaming(trial.point), contextlib.suppress(DivergedError):
                    for notice in trial.start.notices:
                        notify_once(notice)
                    dry_run(trial.start, notify_once)

    def _train(self, database: Database, show: Callable[[Standing], None]) -> None:
        while True:
            standing = self._standing(database)
            self._mark_stopped(standing)
            show(standing)
            if not self.busy and (self.signal or not standing.due):
                return
            if self.signal:
                for worker, *_ in self.busy.values():
                    worker.ask_to_stop()
            for trial in standing.due:
                if not self.signal and len(self.busy) < self.jobs:
                    self._claim(database, trial)
            if not self.busy:  # other processes have the rest; should one die, its runs fall to this one
                time.sleep(LOOK_EVERY_S)
            for answer in wait(self.busy, LOOK_EVERY_S, FIRST_COMPLETED).done:
                self._collect(database, answer)

    def _claim(self, database: Database, trial: Trial) -> None:
        with contextlib.suppress(Timeout), contextlib.ExitStack() as unless_begun:
            lock = FileLock(self.out / f".trial-{trial.key}.lock", timeout=0)
            unless_begun.enter_context(lock)
            standing, folder = self._standing(database), None
            if trial.key not in {each.key for each in standing.due}:
                return
            if run := standing.runs.get(trial.key):
                with reading(self.out) as fresh:  # which notices a run that was killed
                    if fresh["runs"].count_where("id = ? and status = 'running'", [run["id"]]):
                        return
                if not ((folder := self.out / str(run["id"])) / LAST).exists():  # killed before its first save
                    folder, _ = None, delete(run["id"], self.out)
            threads = trial.start.config.threads or max(1, self.cores // min(self.jobs, len(standing.due)))
            worker = self.idle.pop() if self.idle else Worker()
            order = Assignment(trial, threads, folder, standing.share)
            self.busy[worker.begin(order)] = worker, order, lock
            unless_begun.pop_all()

    def _collect(self, database: Database, answer: Future[str | None]) -> None:
        worker, order, lock = self.busy.pop(answer)
        self.idle.append(worker) if worker.process.poll() is None else worker.close()
        standing, trial = self._standing(database), order.trial
        lock.release()
        run = standing.runs.get(trial.key, {})
        title = f"Run {run['id']}, {trial}" if run else str(trial)
        if standing.has_ended(trial):
            score = "diverged" if run["accuracy"] is None else f"accuracy {run['accuracy']:.2%}"
            self._notify(f"[{self._count(standing)}] {title}: {score}")
        elif (answer.result() or not run) and not self.signal:
            self.given_up.add(trial.key)
            self._notify(f"{title} failed: {answer.result() or 'it diverged before its first step'}")

    def _mark_stopped(self, standing: Standing) -> None:
        for trial in standing.stopped:
            if (run := standing.runs.get(trial.key)) and not run["stopped_early"] and run["status"] == "interrupted":
                with changing(self.out) as database:
                    database.table("runs").update(run["id"], {"stopped_early": True})
                self._notify(f"Run {run['id']}, {trial}: stopped early, in the worse half on the holdout")

    @contextlib.contextmanager
    def _meter(self, database: Database) -> Iterator[Callable[[Standing], None]]:
        """Yields a function that shows the progress of the whole sweep: as a bar, or now and then as a line."""
        columns = TextColumn("{task.description}"), BarColumn(30), TaskProgressColumn(), TimeRemainingColumn()
        bar = Progress(*columns, console=self.console, transient=True, redirect_stdout=False, speed_estimate_period=300)
        task = bar.add_task("", total=len(self.trials))

        def show(standing: Standing) -> None:
            over, shares = {trial.key for trial in standing.stopped}, collections.defaultdict[str, float](float)
            for trial in self.trials:
                if run := standing.runs.get(trial.key):
                    ended = standing.has_ended(trial) or trial.key in over
                    shares["done"] += 1 if ended else share_done(database, run["id"], trial.start.config.as_json()) or 0
                    shares["live"] += run["status"] == "running"
            text = f"{self._count(standing)} runs done, {shares['live']:.0f} training"
            bar.update(task, completed=shares["done"], description=text)
            if not self.console.is_interactive and time.monotonic() >= self._line_at:
                self._line_at = time.monotonic() + LINE_EVERY_S
                self._notify(f"{text}: {shares['done'] / len(self.trials):.0%} of the sweep")

        with bar if self.console.is_interactive else contextlib.nullcontext():
            yield show

    def _standing(self, database: Database) -> Standing:
        return Standing(database, self.trials, self.stop_early, self.given_up)

    def _count(self, standing: Standing) -> str:
        return f"{sum(map(standing.has_ended, self.trials)) + len(standing.stopped)}/{len(self.trials)}"

    def _notify(self, message: str) -> None:
        self.console.tell(worded(message))
