"""Samplers and distributions draw as they should, and TensorBoard reads what the SummaryWriter wrote."""

import io

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tensorlite as tl
from tensorlite.distributions import Bernoulli, Categorical, Normal, Uniform
from tensorlite.utils import data
from tensorlite.utils.tensorboard import SummaryWriter


def test_samples_have_their_distributions_mean_and_variance():
    tl.manual_seed(0)
    for each in Normal(tl.tensor([1.0, -2]), 0.5), Uniform(tl.tensor([0.0, 1]), 2), Bernoulli(tl.tensor([0.1, 0.7])):
        drawn = each.sample((8000,))
        tl.testing.assert_close([drawn.mean(0), drawn.var(0)], [each.mean, each.variance], atol=0.02, rtol=0)
    chances = tl.tensor([[0.2, 0.8, 0], [0, 0.5, 0.5]])
    shares = tl.nn.functional.one_hot(Categorical(chances).sample((8000,)), 3).float().mean(0)
    tl.testing.assert_close(shares, chances, atol=0.02, rtol=0)


def test_samplers_follow_their_weights_and_repeat_only_when_all_have_come():
    tl.manual_seed(0)
    assert np.bincount(list(data.WeightedRandomSampler([1, 0, 3], 4000))) / 4000 == pytest.approx(
        [0.25, 0, 0.75], abs=0.02
    )
    drawn = list(data.RandomSampler(range(5), num_samples=12))
    assert sorted(drawn[:5]) == sorted(drawn[5:10]) == [0, 1, 2, 3, 4] and len(drawn) == 12


def test_a_stream_is_batched():
    class Counting(data.IterableDataset):
        def __iter__(self):
            return iter(range(5))

    assert [batch.tolist() for batch in data.DataLoader(Counting(), 2)] == [[0, 1], [2, 3], [4]]


def test_tensorboard_reads_each_kind_of_summary(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        writer.add_scalar("loss", tl.tensor(0.5, requires_grad=True), 3)
        writer.add_scalars("score", {"train": 1, "test": 2}, 3)
        writer.add_histogram("weights", tl.arange(10.0), 3)
        writer.add_images("pictures", tl.linspace(0, 1, 9).view(9, 1, 1, 1).expand(9, 3, 2, 4), 3)
        writer.add_text("note", "hello")
        writer.add_hparams({"rate": 0.1}, {"best": 0.9}, run_name="trial")
        writer.add_graph(tl.nn.Linear(2, 2), tl.ones(1, 2))
    events, test, trial = (EventAccumulator(str(tmp_path / name)).Reload() for name in ("", "score_test", "trial"))
    assert [(x.step, x.value) for x in (*events.Scalars("loss"), *test.Scalars("score"))] == [(3, 0.5), (3, 2)]
    histogram = events.Histograms("weights")[0].histogram_value
    assert (histogram.sum, sum(histogram.bucket)) == (45, 10) and trial.Scalars("best")[0].value == pytest.approx(0.9)
    grid = np.asarray(Image.open(io.BytesIO(events.Images("pictures")[0].encoded_image_string)))
    assert grid.shape == (4, 32, 3) and (grid[2, 0, 0], grid[0, 16, 0]) == (255, 127)
    assert events.Tensors("note/text_summary")[0].tensor_proto.string_val == [b"hello"]
    assert [node.op for node in events.Graph().node if node.op != "input"] == ["linear", "add_bias"]
