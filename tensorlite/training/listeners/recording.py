"""What is logged after each step. It comes before saving: a state must follow the rows of its step into the store."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tensorlite.datasets import balanced_sample
from tensorlite.errors import DivergedError
from tensorlite.exchange.hello_dl import weight_rows
from tensorlite.parallel import cutting
from tensorlite.random import stream
from tensorlite.store.metrics import Metrics
from tensorlite.store.scores import FINAL_TEST
from tensorlite.store.series import own_name
from tensorlite.training.kept_weights import KeptWeights
from tensorlite.training.run import Run
from tensorlite.training.scoring import Loss, Score, measure, outputs_of, score, score_by_batches
from tensorlite.training.start.examples import Examples, TrainingData

SAMPLE_SIZE = 1024


class Logger:
    """A row for each step and whatever the strategy adds; the layers' statistics at each validation."""

    def __init__(self, metrics: Metrics) -> None:
        self.metrics = metrics

    def __call__(self, run: Run) -> None:
        position, result, step = run.position, run.result, run.position.step
        row = {
            "step": step,
            "epoch": position.epoch + (position.offset > 0),
            "epochs_done": position.epoch + position.offset / run.job.train_count,
            "loss": result.loss,
            "accuracy": result.accuracy if run.job.classes else None,
            "lr": result.lr,
            "batch_size": run.samples,
            "step_ms": run.step_ms,
            "elapsed_s": run.progress.elapsed_s,
            "cpu_s": run.progress.cpu_s,
        }
        self.metrics.log("steps", [row])
        for table, rows in result.rows.items():
            self.metrics.log(table, [{"step": step, **row} for row in rows])
        if run.sample_is_due or run.split_is_due:
            views = run.job.network.parameter_views
            weights, gradients = views(run.job.network.parameters), views(run.strategy.gradient)
            self.metrics.log_layers(step, weights, gradients)
            if run.config.log_weights:
                self.metrics.log("weights", weight_rows(step, weights, gradients))


def log_test_score(metrics: Metrics, step: int, result: Score) -> None:
    """The test score of a finished run with a holdout. It stays out of `evaluations`, by which runs are ranked."""
    figures = {"count": result.count} | result.named()
    metrics.log("scalars", [{"step": step, "name": f"{FINAL_TEST}/{name}", "value": x} for name, x in figures.items()])


class Scorer:
    """Scores a run's kept weights."""

    def __init__(
        self, data: TrainingData, kept: KeptWeights, loss: Loss | None, metrics: Mapping[str, Callable[..., Any]]
    ) -> None:
        self.data, self.kept, self.loss, self.metrics = data, kept, loss, metrics

    def outputs(self, run: Run, examples: Examples) -> np.ndarray:
        return outputs_of(run.job.network, run.job.team.pool, examples, **self._conditions(run))

    def score(self, run: Run, examples: Examples) -> Score:
        network, sample = run.job.network, examples.take(np.arange(min(2, len(examples))))
        if not self.loss or network.finding(cutting.scores_at_once, *sample):
            result = score(outputs := self.outputs(run, examples), examples, run.job.classes, self.loss)
            parts = [(outputs, examples.targets if examples.rows is None else examples.targets[examples.rows])]
        else:
            result, parts = score_by_batches(
                network, examples, run.config.batch_size, run.job.classes, **self._conditions(run)
            )
        if not math.isfinite(result.loss):
            step = run.position.step
            raise DivergedError(f"the validation loss is not finite at step {step}; try a lower learning rate")
        return replace(result, metrics={name: measure(metric, name, parts) for name, metric in self.metrics.items()})

    def _conditions(self, run: Run) -> dict[str, Any]:
        key = stream(run.config.seed, "validate", run.position.step)
        return {"key": key, "parameters": self.kept.parameters, "buffers": self.kept.buffers}


class Evaluator:
    """Validates on a fixed, balanced sample now and then, and on the whole split after each epoch and at the end."""

    def __init__(self, metrics: Metrics, scorer: Scorer) -> None:
        self.metrics, self.scorer, self.data = metrics, scorer, scorer.data
        self._sample: Examples | None = None

    def __call__(self, run: Run) -> None:
        validation, split = self.data.validation, self.data.split
        run.score = None
        if split == "train" and run.finished and self.scorer.metrics:
            self.score_split(run)
        if split == "train" or (run.config.defer_validation and not run.finished):
            return
        if run.sample_is_due:
            self._sample = self._sample or validation.only(balanced_sample(validation.labels, SAMPLE_SIZE, seed=0))
            run.sample_score = self._log(run, self._sample, f"{split}-sample")
        if run.split_is_due:
            result = self.score_split(run)
            if split == "holdout" and run.position.offset == 0:
                progress, better = run.progress, run.progress.best is None or result.merit > run.progress.best
                progress.best = result.merit if better else progress.best
                progress.stale_epochs = 0 if better else progress.stale_epochs + 1

    def score_split(self, run: Run) -> Score:
        run.score = result = self._log(run, self.data.validation, self.data.split)
        if result.confusion is not None and self.data.split != "train":
            self.metrics.log_confusion(run.position.step, self.data.split, result.confusion, self.data.classes)
        return result

    def _log(self, run: Run, examples: Examples, split: str) -> Score:
        result = self.scorer.score(run, examples)
        figures = {"count": result.count, "loss": result.loss, "accuracy": result.accuracy}
        step = run.position.step
        if split != "train":  # which is no validation
            self.metrics.log("evaluations", [{"step": step, "split": split, **figures}])
        own = [{"step": step, "name": own_name(name, split), "value": x} for name, x in result.metrics.items()]
        self.metrics.log("scalars", own)
        return result
