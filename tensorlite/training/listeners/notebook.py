"""A run in a notebook: one output that is redrawn, with all that is said, a bar and the curves of the loss."""

import collections
import contextlib
import html
import importlib
import math
import sys
from collections.abc import Callable, Iterator

import numpy as np
from rich.text import Text

from tensorlite.terminal import printable
from tensorlite.training.listeners.display import Display, Meter, Moment, epoch_line
from tensorlite.training.run import Run
from tensorlite.training.start.examples import Examples, TrainingData

EVERY_S, MOST_EPOCHS, MOST_POINTS = 0.5, 5, 200
WIDTH, HEIGHT, LEFT, BELOW = 520, 150, 48, 22
TRAINING, VALIDATION = "#0072b2", "#d55e00"


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


class Trail:
    """Points, as means over ever longer stretches, so that a run of any length has few."""

    def __init__(self) -> None:
        self.sums: list[list[float]] = []  # of steps, values and ones
        self.stretch = 1

    def add(self, step: int, value: float) -> None:
        if not math.isfinite(value):
            return
        if not self.sums or self.sums[-1][2] == self.stretch:
            if len(self.sums) == MOST_POINTS:
                self.sums, self.stretch = np.reshape(self.sums, (-1, 2, 3)).sum(axis=1).tolist(), 2 * self.stretch
            self.sums.append([0.0, 0.0, 0.0])
        self.sums[-1] = [total + x for total, x in zip(self.sums[-1], (step, value, 1), strict=True)]

    @property
    def points(self) -> np.ndarray:
        sums = np.reshape(self.sums, (-1, 3))
        return sums[:, :2] / sums[:, 2:]


class NotebookDisplay(Display):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []
        self.epochs = collections.deque[str](maxlen=MOST_EPOCHS)
        self.later: list[str] = []  # what is said once the run is under way
        self.moment: Moment | None = None
        self.losses, self.validations, self.step = Trail(), Trail(), 0
        self.output = importlib.import_module("IPython.display").DisplayHandle()
        self.output.display(self)

    def show(self, line: Text) -> None:
        (self.later if self.moment else self.lines).append(line.plain)
        self.output.update(self)

    def epoch(self, run: Run, data: TrainingData) -> None:
        self.epochs.append(epoch_line(run, data))

    def sample(self, data: TrainingData, examples: Examples, logits: np.ndarray) -> None:
        """A drawing in characters is for terminals."""

    @contextlib.contextmanager
    def meter(self, run: Run, data: TrainingData) -> Iterator[Callable[[Run], None]]:
        meter = Meter(run, data, self, self._advance, EVERY_S)

        def follow(run: Run) -> None:
            self.step = run.position.step
            self.losses.add(self.step, run.result.loss)
            if score := run.score or (run.sample_is_due and run.sample_score):
                self.validations.add(self.step, score.loss)
            meter.due = 0.0 if run.finished or run.signal else meter.due
            meter(run)

        try:
            yield follow
        finally:
            self.output.update(self)

    def _advance(self, moment: Moment) -> None:
        self.moment = moment
        self.output.update(self)

    def __repr__(self) -> str:
        return "\n".join([*self.lines, *self.epochs, *self.later])

    def _repr_html_(self) -> str:
        parts = [_lines(self.lines)]
        if now := self.moment:
            value = "" if now.done is None else f'value="{now.done:.3f}"'
            parts += [f'<progress {value} style="width: {WIDTH}px"></progress>', _lines([now.text]), self._curves()]
        return "".join([*parts, _lines([*self.epochs, *self.later])])

    def _curves(self) -> str:
        curves = {
            ("training loss", TRAINING): self.losses.points,
            ("validation loss", VALIDATION): self.validations.points,
        }
        every = np.concatenate(list(curves.values()))
        if len(every) < 2:
            return ""
        low, high = np.minimum(every.min(axis=0), [math.inf, 0]), every.max(axis=0)
        scale = [WIDTH - LEFT - 4, -(HEIGHT - BELOW - 8)] / np.maximum(high - low, 1e-30)
        shapes = [f'<path d="M{LEFT} 4V{HEIGHT - BELOW}H{WIDTH}" fill="none" stroke="grey"/>']
        for place, ((name, colour), points) in enumerate(each for each in curves.items() if len(each[1])):
            placed = (points - low) * scale + [LEFT, HEIGHT - BELOW]
            line = " ".join(f"{x:.1f},{y:.1f}" for x, y in placed)
            shapes.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="1.5"/>')
            shapes.append(f'<circle cx="{placed[-1, 0]:.1f}" cy="{placed[-1, 1]:.1f}" r="2.5" fill="{colour}"/>')
            shapes.append(f'<text x="{WIDTH}" y="{14 * place + 14}" fill="{colour}">{name}</text>')
        labels = {(LEFT - 4, 14): f"{high[1]:.3g}", (LEFT - 4, HEIGHT - BELOW): f"{low[1]:.3g}"}
        labels[WIDTH, HEIGHT - 6] = f"step {self.step:,}"
        shapes += [f'<text x="{x}" y="{y}" fill="grey">{text}</text>' for (x, y), text in labels.items()]
        return f'<svg width="{WIDTH}" height="{HEIGHT}" font-size="12" text-anchor="end">{"".join(shapes)}</svg>'


def _lines(lines: list[str]) -> str:
    text = html.escape(printable("\n".join(lines), keep="\n"))
    return f'<pre class="tex2jax_ignore" style="margin: 4px 0; white-space: pre-wrap">{text}</pre>' if lines else ""
