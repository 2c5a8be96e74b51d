"""Putting a run together from its settings, and seeing it through."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from tensorlite.cpu.runtime.cores import MOST_WORKERS
from tensorlite.cpu.runtime.pool import usable_cores
from tensorlite.errors import DivergedError, RunError, StateError, TensorliteError, UsageError
from tensorlite.nn import Module
from tensorlite.nn.model_files import blame
from tensorlite.parallel.launcher import launched_as
from tensorlite.parallel.network import EVALUATION_ROWS, Network
from tensorlite.parallel.opening import open_team
from tensorlite.parallel.team import Team
from tensorlite.random import generator, manual_seed
from tensorlite.settings import flag
from tensorlite.store.keeping import keep_copy, rescue
from tensorlite.store.metrics import Metrics, left_unfinished
from tensorlite.store.state import BEST, LAST, State, save_state
from tensorlite.training.config import INHERITED, Config
from tensorlite.training.determinism import changed_installation, installation, outside_the_promise
from tensorlite.training.federated.rounds import Federated
from tensorlite.training.genetic.race import Genetic
from tensorlite.training.kept_weights import KeptWeights, load_weights, start_from_weights
from tensorlite.training.listeners.checkpoints import Saver
from tensorlite.training.listeners.display import Display
from tensorlite.training.listeners.notebook import NotebookDisplay, in_notebook
from tensorlite.training.listeners.profiling import profiling
from tensorlite.training.listeners.recording import Evaluator, Logger, Scorer, log_test_score
from tensorlite.training.listeners.user_callbacks import Callbacks
from tensorlite.training.out_of_memory import advising, memory_advice
from tensorlite.training.result import Result, next_command
from tensorlite.training.run import Run, stopping_on_signals
from tensorlite.training.scoring import Score
from tensorlite.training.start.class_weights import knowing_labels, training_loss
from tensorlite.training.start.examples import TrainingData
from tensorlite.training.start.gathering import gather, share_out
from tensorlite.training.start.model_check import fitted
from tensorlite.training.start.multiple_io import OnParts, PackedModel
from tensorlite.training.start.pretraining import start_from_pretrained
from tensorlite.training.start.resuming import (
    Start,
    changed_code,
    merit_to_beat,
    method,
    restore_position,
    trains_differently,
)
from tensorlite.training.start.user_parts import UserParts, settle_optimizer
from tensorlite.training.start.user_state import UserState
from tensorlite.training.steps.data_parallel import DataParallel
from tensorlite.training.steps.feeding import Feed
from tensorlite.training.steps.strategy import Job, Strategy

CHANCE = 0.02  # the share of the commonest class's mistakes that luck alone may mend
PAUSED = -1  # in place of a signal, for a run that has reached `Start.pause_at`


def train(start: Start, own: UserParts | None = None, quiet: bool = False) -> Result | None:
    """Run to the end, or to a signal. Under MPI, the ranks other than 0 say nothing and return None."""
    quiet = quiet or launched_as()[0] > 0
    display = NotebookDisplay() if in_notebook() and not quiet else Display(quiet)
    for notice in start.notices:
        display.notify(notice)
    with (
        advising(memory_advice(start.config)),
        open_team(_threads(start.config, display)) as team,
        display.announcing_compiles(),
        blame(),
    ):
        trainer = Trainer(start, own or UserParts(), team, display)
        if team.rank:
            team.serve()
            return None
        return trainer.train() if trainer.has_work else trainer.review()


def _threads(config: Config, display: Display) -> int | None:
    """Every thread helps, even within one shard. But each needs an arena, so a budget is shared among no more than the
    shards. Under MPI the team shares out the cores."""
    if launched_as()[1] > 1:
        return config.threads
    threads, most = config.threads or usable_cores(), max(config.shard_count, config.genetic * config.candidates)
    if config.memory_budget and threads > most:
        display.notify(
            f"Within a memory budget a step uses only {most} of the {threads} threads; more --shards use more."
        )
        return most
    return config.threads or min(threads, max(most, MOST_WORKERS))


class Trainer:
    """The parts of a run, from one start or resume to its stop. Every MPI rank builds them, and rank 0 trains."""

    def __init__(self, start: Start, own: UserParts, team: Team, display: Display) -> None:
        self.start, self.own, self.display = start, own, display
        if own.model is not None and start.config.ensemble > 1:
            raise UsageError("ensemble= builds the model several times, so give its name or its file, not a Module")
        data = gather(start, own.data, display.notify, own.augment, own.model is not None or bool(own.loss))
        partition, config = share_out(data, replace(start.config, **data.settings), own.writers)
        self.model = self._build_model(data, config) if own.model is None else own.model
        self.code = own.code(self.model)
        self.data = data = data if own.model is None else fitted(data, own.model, own.loss)
        if start.resumed:
            load_weights(self.model, start.resumed)
        elif start.pretrained:
            start_from_pretrained(self.model, start, data, team.pool, display.notify)
        elif start.state:
            start_from_weights(self.model, start.state, data.classes, display.notify)
        if own.loss and config.label_smoothing:
            raise UsageError("label_smoothing belongs to the default loss; smooth the labels inside your own")
        options = {name: getattr(config, name) for name in ("label_smoothing", "frozen", "recompute", "memory_budget")}
        optimizer, config = settle_optimizer(own.optimizer, self.model, config, start)
        self.memory = UserState(own, self.model, optimizer, display.notify)
        own_loss = own.loss and _on_parts(knowing_labels(own.loss, data), data)
        loss = training_loss(config, data, own_loss)
        options["call"] = PackedModel(self.model, data.layouts.get("inputs", [])) if data.layouts else None
        network = Network(self.model, loss, workers=team.pool.size, notify=display.notify, **options)
        if not network.parameters.size:
            raise UsageError("the model has no parameter left to train; freeze fewer layers")
        self.memory.watch_model(network)
        position, progress = restore_position(start, config, data.fingerprint, len(data.train), display.notify)
        job = Job(
            config=config,
            network=network,
            team=team,
            feed=Feed(data.train, config, progress.horizon),
            horizon=progress.horizon,
            classes=len(data.classes),
            aggregator=own.aggregator,
            attack=own.attack,
            notify=display.notify,
            optimizer=optimizer,
            schedule=own.schedule,
            partition=partition,
        )
        self.run = Run(job, _strategy(job), position, progress)
        self.kept = KeptWeights(self.model, network, config.average_weights)
        metrics = {name: _on_parts(metric, data) for name, metric in own.metrics.items()}
        self.scorer = Scorer(data, self.kept, own_loss, metrics)
        self.out, self.facts = Path(config.out).expanduser(), self._describe()
        if start.resumed and start.earlier:
            self._restore(start.resumed, same_method=method(start.earlier) == method(config))
        self.unlike = "; ".join(team.agree(self._facts_to_agree_on(), installation())) if team.ranks > 1 else ""
        if self.unlike:
            display.notify(f"The ranks differ in {self.unlike}. The last bits may depend on who computes what.")
        if not self.run.finished:
            largest = max(position.batch_size, config.max_batch_size * config.adaptive_batch)  # a budget must hold then
            self.run.strategy.prepare(min(largest, job.train_count))
            if data.split != "train" and not team.rank:  # a model that cannot be evaluated shows now, too
                network.forward(0, data.validation.take(np.arange(min(EVALUATION_ROWS, len(data.validation))))[0])

    def train(self) -> Result:
        run, display = self.run, self.display
        with stopping_on_signals(run), Metrics(self.out) as metrics:
            saver = Saver(metrics, self.kept, self.facts, self.memory)
            copy = self._enter(metrics)
            try:
                saver.begin(run, copy)
                self._take_steps(metrics, saver)
                if run.finished and self._test_score:
                    log_test_score(metrics, run.position.step, self._test_score)
                metrics.finish("finished" if run.finished else "interrupted", run.stopped, self.kept.checksum())
            except TensorliteError as error:
                if isinstance(error, RunError) or metrics.broken:
                    raise self._salvage(error, metrics, saver) from error.__cause__
                raise
            except MemoryError as error:
                vars(error)["record"] = self._record(metrics, "failed", metrics.folder / LAST)
                raise
        if run.stopped:
            display.notify(f"Stopping after step {run.position.step:,}: {run.stopped}.")
        if run.config.out_of_time(run.progress):
            display.notify(f"Stopping after step {run.position.step:,}: the time is up.")
        if run.config.out_of_patience(run.progress):
            display.notify(
                f"Stopping early: the holdout's best is {run.progress.stale_epochs} epoch(s) old. "
                "evaluate, predict and export take that best state."
            )
        return self._result(metrics.run_id, metrics.folder / LAST)

    def _take_steps(self, metrics: Metrics, saver: Saver) -> None:
        run, data, display = self.run, self.data, self.display
        evaluator = Evaluator(metrics, self.scorer)
        if run.finished:
            if data.split != "train":
                evaluator.score_split(run)
                saver(run)
                saver.go_back_to_best(run, evaluator.score_split)
            return
        listeners: list[Callable[[Run], None]] = [Logger(metrics), evaluator, saver]
        if run.config.keep_best and not run.position.step:
            display.notify(f"Before the first step: {data.split} {evaluator.score_split(run)}")
            saver(run)
        if self.own.callbacks:
            listeners.insert(-1, Callbacks(run, self.own.callbacks, evaluator, self.memory))
        if self.own.listener:
            listeners.insert(-1, self.own.listener(metrics, self.scorer))
        if self.start.pause_at is not None:
            listeners.append(self._pause)
            self._pause(run)
        if self.kept.decay:
            listeners.insert(0, lambda run: self.kept.update(run.position.step))
        with (
            display.meter(run, data) as meter,
            profiling(run, [*listeners, meter], display.notify) as timed,
        ):
            run.train(timed)
            if not run.finished:
                saver.save(run)
        saver.go_back_to_best(run, evaluator.score_split)

    @cached_property
    def _test_score(self) -> Score | None:
        """That of the final weights, if they were validated on a holdout and there is a test split."""
        return self.scorer.score(self.run, self.data.test) if self.data.test else None

    def _pause(self, run: Run) -> None:
        if run.position.step >= (self.start.pause_at or 0):
            run.signal = run.signal or PAUSED

    def _salvage(self, error: TensorliteError, metrics: Metrics, saver: Saver) -> RunError:
        """Leave a state to go on from, and return an error that names it."""
        diverged, in_place = isinstance(error, DivergedError), not metrics.broken
        if diverged:
            self.model.load_state_dict(saver.sound.state.weights())  # a caller from Python tries again with this model
            in_place, step, write = saver.fall_back(), saver.sound.step, saver.sound.state.write
        else:
            step, write = self.run.position.step, partial(save_state, state=metrics.signed(saver.state(self.run)))
        path = metrics.folder / LAST if in_place else rescue(write, self.out)
        if path is None:
            message = str(error)
        elif diverged:
            message = f"{error}. The last good state is {path}, of step {step:,}"
        elif in_place:
            message = f"{error}. The last saved state is {path}"
        else:
            message = f"{error}. The run has stopped, and its state after step {step:,} is saved as {path}"
        failure = DivergedError(message) if diverged else RunError(message)
        failure.record = self._record(metrics, "diverged" if diverged else "failed", path)
        return failure

    def _record(self, metrics: Metrics, status: str, state: Path | None) -> dict[str, object]:
        return {"run_id": metrics.run_id, "status": status, "step": self.run.position.step, "state": state}

    @property
    def has_work(self) -> bool:
        """Steps to take or, for a run that was stopped just at its end, the last scores and the status to record."""
        run, state = self.run, self.start.resumed
        if not run.finished or not state:
            return True
        at_the_end = (
            run.position.step == run.config.steps or not run.position.offset or run.config.out_of_time(run.progress)
        )
        return at_the_end and not trains_differently(self.start, self.facts) and left_unfinished(self.out, state)

    def review(self) -> Result:
        """There is nothing to train, so nothing is written."""
        state = self.start.resumed
        assert state and state.path
        self.display.notify(f"This run had already finished, at step {self.run.position.step:,}.")
        return self._result(state.run_id, state.path)

    def _build_model(self, data: TrainingData, config: Config) -> Module:
        if data.layouts:
            raise UsageError(f"{config.model} is built for one input and one target; for several, pass a Module")
        if not data.classes:
            raise UsageError(f"{config.model} is built for a number of classes; for other targets, pass a Module")
        manual_seed(config.seed)
        return config.build(data.shape, len(data.classes))

    def _restore(self, state: State, same_method: bool) -> None:
        for sentence in changed_code(state, self.facts).values():
            self.display.notify(sentence)
        if moved := changed_installation(state):
            self.display.notify(moved)
        self.memory.restore(state)
        try:
            self.kept.restore(state.extras)
            if same_method:
                self.run.strategy.load_state(state.extras)
        except ValueError as error:
            cure = "start from it with --weights-only"
            raise StateError(f"the trainer's tensors in {state.path} do not fit ({error}); {cure}") from None

    def _facts_to_agree_on(self) -> dict[str, object]:
        """Rank 0 sends the weights at each step, but not the frozen ones. Paths may differ between machines."""
        config, weights, network = self.run.config, self.kept.named(), self.kept.network
        sent = network.parameter_views(network.parameters) | network.buffer_views(network.buffers)
        source = Path(config.model)
        model = hashlib.sha256(source.read_bytes() if source.is_file() else config.model.encode())
        for name, weight in weights.items():
            model.update(f"{name} {weight.shape}".encode() + (b"" if name in sent else weight.tobytes()))
        shared = [name for name in INHERITED if name not in ("data", "val", "model")]
        return {
            "data": self.data.fingerprint,
            "model": model.hexdigest()[:16],
            "state": self.start.state and self.start.state.checksum,
            **{flag(name): getattr(config, name) for name in shared},
        }

    def _describe(self) -> State:
        """What every state from this start on says about itself."""
        data, config = self.data, self.run.config
        return State(
            weights={},
            model=Path(config.model).name,
            image_shape=data.shape,
            classes=data.classes,
            preprocessing=data.preprocessing,
            config=config.as_json(),
            fingerprint=data.fingerprint,
            code=self.code,
            installation=installation(),
            layouts=data.layouts,
        )

    def _enter(self, metrics: Metrics) -> Path | None:
        """Begin or continue the run in the store, and say which. Return the copy of its state, if one is called for."""
        run, data, state, facts, copy = self.run, self.data, self.start.resumed, self.facts, None
        metrics.start(
            facts.config,
            model=facts.model,
            dataset=data.name,
            classes=data.classes,
            synthetic=data.synthetic,
            fingerprint=data.fingerprint,
            resume=state,
            weights_from=self.start.state,
            labels=self.own.labels,
        )
        if state and metrics.continued:
            self.display.notify(f"Continuing run {metrics.run_id} after step {run.position.step:,}.")
            if trains_differently(self.start, facts):
                copy = keep_copy(metrics.folder / LAST, f"step-{run.position.step}")
                self.display.notify(f"The state from before the change is kept as {copy}.")
            run.progress.saved_best = merit_to_beat(metrics.folder, facts, self.display.notify)
        elif state:
            origin = f"run {metrics.parent_id}" if metrics.parent_id else "a run that this database does not know"
            self.display.notify(f"Going on from step {run.position.step:,} of {origin}, as a new run.")
            run.progress.saved_best = None
        self.display.settings(run, data, metrics.run_id)
        return copy

    def _result(self, run_id: int | None, state: Path) -> Result:
        run, data, score, test = self.run, self.data, None, None
        if run.finished:
            score = run.score or self.scorer.score(run, data.validation)
            test = score if data.split == "test" else self._test_score
            usual = np.bincount(data.validation.labels).max() / len(data.validation) if data.classes else 0
            if score.accuracy is not None and score.accuracy <= usual + CHANCE * (1 - usual):
                self.display.notify(
                    f"Warning: this is no better than always naming the commonest class, which scores {usual:.1%}. "
                    "Try more --epochs or --optimizer adam, and see that the labels fit the data."
                )
            elif data.train.are_images and data.classes and not self.display.console.quiet:
                row = generator(run.config.seed, "sample", run.position.step).integers(len(data.validation), size=1)
                sample = data.validation.only(row)
                self.display.sample(data, sample, self.scorer.outputs(run, sample))
        self.kept.adopt()
        best, checksum = state.with_name(BEST), self.kept.checksum()
        caveats = outside_the_promise(run.job, bool(self.own.augment)) + ("the ranks differ",) * bool(self.unlike)
        caveats += (f"the clock ended it, at step {run.position.step:,}",) * run.config.out_of_time(run.progress)
        self.display.checksum(checksum, caveats)
        return Result(
            run_id=run_id,
            status="finished" if run.finished else "interrupted",
            step=run.position.step,
            state=state,
            best_state=best if run.config.holds_out and best.exists() else None,
            split=data.split,
            count=len(data.validation),
            accuracy=score.accuracy if score else None,
            loss=score.loss if score else None,
            synthetic=data.synthetic,
            model=self.model,
            config=run.config,
            signal=0 if run.finished else run.signal,
            next_command=next_command(run, state),
            checksum=checksum,
            caveats=caveats,
            metrics=score.metrics if score else {},
            stopped=run.stopped,
            out=self.out.absolute(),
            test_count=test.count if test else None,
            test_accuracy=test.accuracy if test else None,
            test_loss=test.loss if test else None,
        )


def _on_parts(function: Callable[..., Any], data: TrainingData) -> Callable[..., Any]:
    outputs, targets = (data.layouts.get(role, []) for role in ("outputs", "targets"))
    return OnParts(function, outputs, targets) if outputs or targets else function


def _strategy(job: Job) -> Strategy:
    strategy: Strategy = Genetic(job) if job.config.genetic else (Federated if job.partition else DataParallel)(job)
    if job.train_count < strategy.least_batch:
        raise UsageError(
            f"a step needs {strategy.least_batch} samples, but there are only {job.train_count} to train on"
        )
    return strategy
