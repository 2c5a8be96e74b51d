"""What a person sees of a run: its settings, a progress bar (plain lines in a log), and a sample at the end."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Mapping
from datetime import timedelta
from typing import NamedTuple

import numpy as np
from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from tensorlite import shell
from tensorlite.cpu.runtime import kernels as compiler
from tensorlite.datasets import draw
from tensorlite.settings import flag
from tensorlite.shell import worded
from tensorlite.store.scores import data_name
from tensorlite.terminal import Notices, Terminal, printable
from tensorlite.training.config import SETTINGS
from tensorlite.training.run import UNREAD, Run
from tensorlite.training.scoring import log_probabilities, spelled
from tensorlite.training.settings.limits import steps_left
from tensorlite.training.start.examples import Examples, TrainingData
from tensorlite.training.start.resuming import method

BAR_EVERY_S, LINE_EVERY_S = 0.25, 5.0
BAR_COLUMNS = 30


class Display:
    """Writes on stderr, or nowhere if `quiet`."""

    def __init__(self, quiet: bool = False) -> None:
        self.stream = Notices()
        self.console = Terminal(file=self.stream, quiet=quiet)
        self._due = 0.0

    def notify(self, message: str) -> None:
        self.show(Text(printable(worded(message), keep="\n\t")))

    def show(self, line: Text) -> None:
        self.console.tell(line)

    def settings(self, run: Run, data: TrainingData, run_id: int) -> None:
        config, job = run.config, run.job
        unit, shape = "images" if data.train.are_images else "samples", "×".join(map(str, data.shape))
        source = f"{data_name(data.name, data.synthetic)}: {len(data.train):,} training"
        source += f" and {len(data.validation):,} {data.split}" * (data.split != "train")
        source += f" {unit}"
        workers = _count(job.team.pool.size, "thread") + f" on each of {job.team.ranks} ranks" * (job.team.ranks > 1)
        limits = [
            _count(limit, word)
            for limit, word in ((config.epochs, "epoch"), (config.steps, "step"), (config.minutes, "minute"))
            if limit
        ]
        reason = run.strategy.shards.why_whole(min(run.position.batch_size, job.train_count))
        cut = f"1 shard ({reason})" if reason else _count(run.strategy.shards.count, "shard")
        shown = {
            "optimizer",
            "adam",
            "lr",
            "alpha",
            "batch_size",
            "shards",
            "threads",
            "epochs",
            "steps",
            "minutes",
            "seed",
        }
        others = {name: getattr(config, name) for name in SETTINGS if name not in {"data", "model", "out", *shown}}
        lines = {
            "Run": f"{run_id} in {config.out}, seed {config.seed}, {' or '.join(limits) or 'until stopped'}",
            "Data": source,
            "Model": f"{config.model}, {job.network.parameters.size:,} trainable parameters, inputs of {shape or 1}"
            + f", {job.classes} classes" * bool(job.classes),
            "Steps": f"{method(config) if config.genetic else config.optimizer} at a rate of {config.rate:g}, "
            f"batches of {run.position.batch_size} in {cut}, {workers}",
            "With": _as_typed({name: value for name, value in others.items() if value != SETTINGS[name].default}),
        }
        for label, text in lines.items():
            if text:
                self.show(Text.assemble((f"{label:<7}", "bold"), text))
        if reason and job.team.ranks > 1:
            self.notify("One shard keeps only rank 0 busy. With --shards, each is a worker with a batch of its own.")

    def epoch(self, run: Run, data: TrainingData) -> None:
        """A tiny data set has many epochs a second. A log gets them all, and a terminal a few."""
        if self.console.is_interactive and time.perf_counter() < self._due and not run.finished:
            return
        self._due = time.perf_counter() + BAR_EVERY_S
        self.show(Text(epoch_line(run, data)))

    def checksum(self, checksum: str, caveats: tuple[str, ...]) -> None:
        self.notify(f"Checksum of the weights: {checksum}")
        if caveats:
            self.notify(f"This run is outside the promise of the same bits on every CPU: {'; '.join(caveats)}.")

    def sample(self, data: TrainingData, examples: Examples, logits: np.ndarray) -> None:
        """Draw the first of `examples`, and say what the model takes it for."""
        image = examples.inputs[0 if examples.rows is None else examples.rows[0]]
        chances = np.exp(log_probabilities(logits))[0]
        guess, truth = data.classes[chances.argmax()], data.classes[examples.labels[0]]
        verdict = "right" if guess == truth else f"but it is {truth}"
        self.notify("\n".join(line.rstrip() for line in draw(image).splitlines()).strip("\n"))
        self.notify(f"This {'synthetic ' * data.synthetic}sample reads as {guess} ({chances.max():.0%}): {verdict}.")

    @contextlib.contextmanager
    def announcing_compiles(self) -> Iterator[None]:
        """Say once that kernels are being compiled, if any are."""
        names: list[str] = []

        def announce(name: str) -> None:
            if not names:
                self.notify("Compiling kernels for this machine. They are kept, so later runs start at once.")
            names.append(name)

        compiler.on_compile.append(announce)
        try:
            yield
        finally:
            compiler.on_compile.remove(announce)

    @contextlib.contextmanager
    def meter(self, run: Run, data: TrainingData) -> Iterator[Callable[[Run], None]]:
        """A listener that shows the run's progress."""
        if not self.console.is_interactive:
            yield Meter(
                run, data, self, lambda now: self.notify(f"{now.text}  {now.validation}".rstrip()), LINE_EVERY_S
            )
            return

        def draw_bar(now: Moment) -> None:
            bar = Table.grid(padding=(0, 2))
            bar.add_row(ProgressBar(None if now.done is None else 1, now.done or 0, BAR_COLUMNS), now.validation)
            live.update(Group(now.text, bar, ""), refresh=True)  # the empty line takes the echo of Ctrl-C

        with Live(console=self.console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
            yield Meter(run, data, self, draw_bar, BAR_EVERY_S)


class Moment(NamedTuple):
    text: str
    validation: str
    done: float | None  # the share of the run, if it has an end


class Meter:
    """Sums a few numbers each step, and now and then has their means since the last time shown."""

    def __init__(
        self, run: Run, data: TrainingData, display: Display, show: Callable[[Moment], None], every_s: float
    ) -> None:
        self.data, self.display, self.show, self.every_s = data, display, show, every_s
        self.began, self.first_step = time.perf_counter(), run.position.step
        self.due = 0.0
        self.all_samples = self.samples = 0
        self.loss = self.correct = 0.0

    def __call__(self, run: Run) -> None:
        self.samples += run.samples
        self.loss += run.result.loss * run.samples
        self.correct += run.result.accuracy * run.samples
        if (now := time.perf_counter()) >= self.due:
            self.show(self._moment(run, now))
            self.due = now + self.every_s
            self.samples, self.loss, self.correct = 0, 0.0, 0.0
        if not run.position.offset:
            self.display.epoch(run, self.data)
        if self.display.stream.unread:
            run.signal = run.signal or UNREAD

    def _moment(self, run: Run, now: float) -> Moment:
        position, config = run.position, run.config
        left = steps_left(config, position, run.job.train_count)
        total = None if left is None else position.step + left
        shares = [position.step / total] if total else []
        seconds = []
        if config.minutes:
            shares.append(run.progress.elapsed_s / 60 / config.minutes)
            seconds.append(max(0, 60 * config.minutes - run.progress.elapsed_s))
        text = f"step {position.step:,}" + (f"/{total:,}" if total else "") + f"  loss {self.loss / self.samples:.3f}"
        if run.job.classes and math.isfinite(self.correct):
            text += f"  accuracy {self.correct / self.samples:5.1%}"
        if position.step == self.first_step + 1:  # the first step may have compiled, so the clock starts after it
            self.began = now
        else:
            self.all_samples += self.samples
            speed = self.all_samples / (now - self.began)
            text += f"  {speed:,.0f} {'images' if self.data.train.are_images else 'samples'}/s"
            if left is not None:
                seconds.append(left * position.batch_size * (config.local_steps or 1) / speed)
            if seconds:
                text += f"  {_clock(min(seconds))} left"
        return Moment(
            text, f"validation sample: {run.sample_score}" * bool(run.sample_score), max(shares, default=None)
        )


def epoch_line(run: Run, data: TrainingData) -> str:
    line = f"Epoch {run.position.epoch}, {_clock(run.progress.elapsed_s)}: train loss {run.progress.epoch_loss:.4g}"
    if not run.score or data.split == "train":
        return line
    return (
        f"{line}, {'synthetic ' * data.synthetic}{data.split} {spelled({'loss': run.score.loss} | run.score.named())}"
    )


def _as_typed(settings: Mapping[str, object]) -> str:
    if not shell.serving:
        return ", ".join(f"{name}={value!r}" for name, value in settings.items())
    return " ".join(flag(name, x is not False) + f" {x}" * (not isinstance(x, bool)) for name, x in settings.items())


def _count(number: float, word: str) -> str:
    return f"{number:,.12g} {word}{'s' * (number != 1)}"


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=round(min(seconds, 1e9)))).removeprefix("0:")
