"""Input past a limit is refused before any work, and by the name of its flag."""

import errno

import numpy as np
import pytest

from tests.training.workbench import SMALL

HUGE = 10**9


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"train {SMALL} --local-steps {HUGE}", "--local-steps must be at most"),
        (f"train {SMALL} --genetic --passes {HUGE}", "--passes must be at most"),
        (f"train {SMALL} --partition iid --batch-size {HUGE}", "smaller --batch-size"),
        (f"plan --batch-size {HUGE}", "--batch-size must be at most"),
        (f"plan --classes {HUGE}", "--classes must be at most"),
        ("train --data many.npz --image-size 1024", "give --image-size 956 or less"),  # 70,000 × 956² < 64 GB
    ],
)
def test_a_huge_value_is_refused_by_name(bench, line, words):
    images, labels = np.zeros((70_000, 2, 2), np.uint8), np.arange(70_000) % 2
    np.savez("many.npz", x_train=images, y_train=labels, x_test=images[:2], y_test=labels[:2])
    assert words in bench.refusal(line)


@pytest.mark.parametrize("line", [f"train {SMALL}", f"sweep {SMALL} --grid seed=1", "plan"])
def test_memory_that_the_system_will_not_map_names_the_batch_size(bench, monkeypatch, line):
    def refuse(*arguments, **options):
        raise OSError(errno.ENOMEM, "Cannot allocate memory")

    monkeypatch.setattr("tensorlite.parallel.network.Network.__init__", refuse)
    outcome = bench.run(line)
    assert outcome.code == 1 and "smaller --batch-size" in outcome.err
