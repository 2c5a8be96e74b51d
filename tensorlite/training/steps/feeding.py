"""The training examples, as steps get them: gathered, augmented and normalised."""

import math
from dataclasses import replace

import numpy as np

from tensorlite.autograd.tensor import Spec
from tensorlite.compiler.functions import copy
from tensorlite.compiler.steps import size_of, view
from tensorlite.cpu.runtime.arena import allocate
from tensorlite.cpu.runtime.callbacks import Callback
from tensorlite.cpu.runtime.kernels import Call
from tensorlite.datasets import augmentation
from tensorlite.errors import UsageError
from tensorlite.random import stream
from tensorlite.training.config import Config
from tensorlite.training.start.examples import Examples


class Feed:
    def __init__(self, examples: Examples, config: Config, horizon: int | None) -> None:
        self.seed, self.random = config.seed, bool(config.augment or config.mut_on_learn or examples.transform)
        self.early = self.late = examples
        self.change = math.inf  # the first step that is late
        if config.augment_until < 1:
            if not (config.augment or examples.transform) or not examples.augmentation:
                raise UsageError("--augment-until needs an augmentation to stop, such as --augment affine")
            if horizon is None:
                raise UsageError("--augment-until needs to know when training ends; give a number of epochs or steps")
            plain = replace(examples.augmentation, distortions=None)
            self.late = replace(examples, augmentation=plain, transform=None)
            self.change = config.augment_until * horizon

    def __len__(self) -> int:
        return len(self.early)

    def examples(self, step: int) -> Examples:
        return self.early if step < self.change else self.late

    def key(self, step: int, inner_step: int = 0) -> int:
        return stream(self.seed, "augment", step, inner_step) if self.random else 0

    def take(self, rows: np.ndarray, step: int, first_row: int, inner_step: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """A shard's (inputs, targets). `first_row` is the shard's position in the whole batch."""
        return self.examples(step).take(rows, self.key(step, inner_step), first_row)


class Batch:
    """What `Examples.take` gives, in arrays that stay where they are, so that kernels are bound to them only once.

    `load` does what is cheap. Images are ready once the `calls` for their rows have run, so a batch that is
    used `after` another shares its room for them.
    """

    def __init__(self, examples: Examples, size: int, after: "Batch | None" = None) -> None:
        self.examples, self.rows, self.key = examples, np.zeros(size, np.int64), np.zeros(1, np.int64)
        kind = np.dtype(np.float32) if examples.are_images else examples.inputs.dtype
        spec = Spec((size, *examples.inputs.shape[1:]), kind)
        self.inputs: np.ndarray = after.inputs if after and examples.are_images else _as_plans_lay_out(spec)
        self.targets = _as_plans_lay_out(Spec((size, *examples.targets.shape[1:]), examples.targets.dtype))

    def load(self, rows: np.ndarray, key: int) -> None:
        examples = self.examples
        self.rows[:], self.key[0] = rows if examples.rows is None else examples.rows[rows], key
        self.targets[:] = examples.targets[self.rows]  # this also checks the rows, which kernels do not
        if not examples.are_images:
            self.inputs[:] = examples.inputs[self.rows]

    def calls(self, first: int, stop: int) -> list[Call]:
        def transform() -> None:
            assert self.examples.transform
            inputs, targets = self.inputs[first:stop], self.targets[first:stop]
            position = self.rows[first:stop], int(self.key[0]), first
            inputs[...], targets[...] = self.examples.transform(inputs.copy(), targets.copy(), *position)

        return self._image_calls(first, stop) + ([Callback(transform).bind()] if self.examples.transform else [])

    def _image_calls(self, first: int, stop: int) -> list[Call]:
        examples, inputs = self.examples, self.inputs[first:stop]
        if not examples.are_images:
            return []
        planes = inputs if inputs.flags.c_contiguous else np.empty(inputs.shape, np.float32)
        calls = augmentation.bind(
            examples.inputs, self.rows[first:stop], planes, examples.augmentation, self.key, first, examples.normalise
        )
        return calls if planes is inputs else [*calls, copy.bind([planes], [inputs])]


def _as_plans_lay_out(spec: Spec) -> np.ndarray:
    return view(allocate(size_of(spec)), 0, spec)
