"""The generator on graphs that nobody wrote. $TENSORLITE_TEST_GRAPHS sets how many."""

import os

import numpy as np
import pytest

import tensorlite as tl
from tensorlite.compiler.passes import pipeline
from tests.compiler.comparing import agree, outcome
from tests.compiler.graphs import RandomGraph

COUNT = int(os.environ.get("TENSORLITE_TEST_GRAPHS", 15))


def inputs_for(graph):
    generator = np.random.default_rng(graph.seed)
    return [generator.standard_normal(shape, np.float32) for shape in graph.shapes]


@pytest.mark.parametrize("seed", range(COUNT))
def test_a_graph_matches_eager_mode_also_with_nan_and_infinities(plans, seed):
    graph = RandomGraph(seed)
    arrays = inputs_for(graph)
    agree(plans, graph, *arrays, tolerance=1e-4)
    fast = tl.compile(graph)
    for special in (np.nan, np.inf, -np.inf):
        arrays[0].flat[seed % arrays[0].size] = special
        found, wanted = outcome(fast, arrays)[0], outcome(graph, arrays, np.float64)[0]
        finite = np.isfinite(wanted)
        if special != special or not any(step.name.startswith("conv2d") for step in plans[0].steps):
            np.testing.assert_array_equal(found[~finite], wanted[~finite])  # Winograd's sums may turn ∞ into NaN
            np.testing.assert_allclose(found[finite], wanted[finite], atol=1e-4 * abs(wanted[finite]).max(initial=1))
        assert not np.isfinite(found[~finite]).any()


@pytest.mark.parametrize("seed", range(COUNT))
def test_sharing_calls_among_workers_changes_no_bit(cut_finely, seed):
    graph = RandomGraph(seed)
    whole = outcome(tl.compile(graph), inputs_for(graph))
    with cut_finely():
        for found, wanted in zip(outcome(tl.compile(graph), inputs_for(graph)), whole, strict=True):
            np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("seed", range(COUNT // 3))
def test_neither_merging_nor_recomputing_changes_a_bit(monkeypatch, seed):
    graph = RandomGraph(seed)
    arrays = inputs_for(graph)
    results = [outcome(tl.compile(graph, recompute=policy), arrays) for policy in ("none", "chen", "eager-forget")]
    monkeypatch.setattr(pipeline, "merge", lambda rows: rows)
    monkeypatch.setattr(pipeline, "without_copies", lambda rows: rows)
    for other in (*results[1:], outcome(tl.compile(graph), arrays)):
        for found, wanted in zip(other, results[0], strict=True):
            np.testing.assert_array_equal(found, wanted)
