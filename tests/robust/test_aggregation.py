import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tensorlite.cpu.runtime.pool import Pool
from tensorlite.cpu.tuned.rows import sorting_network
from tensorlite.errors import ShapeError, UsageError
from tensorlite.random import generator
from tensorlite.robust.aggregation import RULES, Aggregator, aggregate, krum_scores
from tensorlite.robust.matrix import CHUNK, Matrix
from tests.benchmarks.byzfl import byzfl_aggregators

WORKED = np.array([(0, 1), (1, 3), (2, 0), (4, 5), (7, 2), (9, 8), (100, -50)], np.float64)
ROBUST = [name for name in RULES if name != "average"]


def distances(rows, point):
    with np.errstate(all="ignore"):
        return np.nan_to_num(((rows - point) ** 2).sum(axis=-1), nan=np.inf, posinf=np.inf)


def ranked(rows, f):
    """The rows' numbers by rising Krum score."""
    neighbours = max(1, len(rows) - f - 2)
    scores = [sum(sorted(distances(np.delete(rows, i, 0), row))[:neighbours]) for i, row in enumerate(rows)]
    return sorted(range(len(rows)), key=scores.__getitem__)


def nearest_median(rows, keep):
    order = np.argsort(abs(rows - np.median(rows, axis=0)), axis=0, kind="stable")
    return np.take_along_axis(rows, order[:keep], axis=0).mean(axis=0)


def naive_bulyan(rows, f):
    return nearest_median(rows[sorted(ranked(rows, f)[: len(rows) - 2 * f])], len(rows) - 4 * f)


def naive_rescoring_bulyan(rows, f):
    waiting = list(range(len(rows)))
    chosen = [waiting.pop(ranked(rows[waiting], f)[0]) for _ in range(len(rows) - 2 * f)]
    return nearest_median(rows[sorted(chosen)], len(rows) - 4 * f)


def naive_geometric_median(rows, f):
    point = np.median(rows, axis=0)
    for _ in range(8):
        point = np.average(rows, axis=0, weights=1 / np.maximum(distances(rows, point) ** 0.5, 1e-6))
    return point


def naive_clipping(rows, f, centre=0.0, tau=None):
    lengths = distances(rows, centre) ** 0.5
    tau = tau or np.median(lengths)
    clipped = [(x - centre) * (tau / size if size > tau else 1) for x, size in zip(rows, lengths, strict=True)]
    return centre + np.mean(clipped, axis=0)


def naive_mixing(rows, f):
    return np.array([rows[np.argsort(distances(rows, x), kind="stable")[: len(rows) - f]].mean(axis=0) for x in rows])


def naive_mda(rows, f):
    squares = np.array([distances(rows, row) for row in rows])
    sets = itertools.combinations(range(len(rows)), len(rows) - f)
    return rows[list(min(sets, key=lambda kept: squares[np.ix_(kept, kept)].max()))].mean(axis=0)


def naive_caf(rows, f):
    weights, found = np.ones(len(rows)), [(np.inf, rows.mean(axis=0))]
    while weights.sum() > len(rows) - 2 * f:
        mean = np.average(rows, axis=0, weights=weights)
        _, values, directions = np.linalg.svd((rows - mean) * np.sqrt(weights / weights.sum())[:, None], False)
        found.append((values[0], mean))
        offsets = np.where(weights > 0, (rows - mean) @ directions[0], 0) ** 2
        weights *= 1 - offsets / offsets.max()
    return min(found, key=lambda pair: pair[0])[1]


def naive_arc(rows, f):
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    limit = sorted(lengths, reverse=True)[int(2 * f / len(rows) * (len(rows) - f))]
    return rows * np.minimum(lengths, limit) / lengths


def naive_buckets(rows, size, seed):
    shuffled = generator(seed, "buckets").permutation(rows)
    return np.array([shuffled[first : first + size].mean(axis=0) for first in range(0, len(rows), size)])


TWINS = {
    "average": lambda rows, f: rows.mean(axis=0),
    "average-nan": lambda rows, f: np.nanmean(rows, axis=0),
    "median": lambda rows, f: np.median(rows, axis=0),
    "trimmed-mean": lambda rows, f: np.sort(rows, axis=0)[f : len(rows) - f].mean(axis=0),
    "averaged-median": lambda rows, f: nearest_median(rows, len(rows) - f),
    "krum": lambda rows, f: rows[ranked(rows, f)[0]],
    "multi-krum": lambda rows, f: rows[ranked(rows, f)[: len(rows) - f - 2]].mean(axis=0),
    "bulyan": naive_bulyan,
    "mda": naive_mda,
    "caf": naive_caf,
    "geometric-median": naive_geometric_median,
    "centered-clipping": naive_clipping,
}


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("median", (4, 2)),
        ("trimmed-mean", (4.6, 2.2)),
        ("averaged-median", (23 / 6, 19 / 6)),
        ("krum", (1, 3)),
        ("multi-krum", (1.75, 2.25)),
        ("multi-krum:m=2", (1.5, 1.5)),
        ("bulyan:rescore=true", (1, 2)),
    ],
)
def test_the_worked_values_hold(rule, expected):
    assert_allclose(aggregate(rule, WORKED, faulty=1), expected, rtol=1e-14)


def test_the_worked_krum_scores_hold():
    squares = Matrix(WORKED, np.zeros(2), Pool(1)).squared_distances()
    assert krum_scores(squares, 1).tolist() == [92, 65, 73, 92, 124, 276, 47343]


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(("count", "faulty", "width"), [(3, 0, 1), (8, 1, 301), (11, 2, CHUNK + 1031), (33, 7, 70)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-12)])
def test_a_rule_matches_its_naive_twin_and_leaves_its_input_alone(rule, count, faulty, width, dtype, tolerance):
    if rule == "mda":
        faulty = min(faulty, 2)  # its twin tries every set
    if rule == "caf":
        tolerance = max(100 * tolerance, 1e-6)  # an eigenvector magnifies the distances' rounding
    rows = (np.random.default_rng(count).integers(-(2**14), 2**14, (count, width)) / 2**12).astype(dtype)
    given = rows.copy()
    result = aggregate(rule, given, faulty)
    assert result.dtype == dtype
    assert_allclose(result, TWINS[rule](rows.astype(np.float64), faulty), atol=tolerance)
    assert_array_equal(given, rows)


@pytest.mark.parametrize("rule", ["averaged-median", "krum", "multi-krum", "bulyan"])
def test_ties_go_to_the_lower_index(rule):
    random = np.random.default_rng(0)
    for _ in range(25):
        rows = random.integers(-2, 3, (random.integers(7, 13), 3)).astype(np.float64)
        assert_allclose(aggregate(rule, rows, 1), TWINS[rule](rows, 1), atol=1e-12)


@pytest.mark.parametrize("rule", ROBUST)
@pytest.mark.parametrize("before", [{}, {"mixing": True}, {"arc": True}])
@pytest.mark.parametrize("fault", [np.nan, np.inf, -np.inf, 1e30, -3e38])
def test_f_broken_rows_leave_a_robust_rule_among_the_honest_ones(rule, before, fault):
    for broken in ([0, 1], [4, 10]):
        rows = np.random.default_rng(1).uniform(-1, 1, (11, 300)).astype(np.float32)
        rows[broken] = fault if rule != "average-nan" or abs(fault) != 3e38 else fault / 2
        result = aggregate(rule, rows, 2, **before)
        assert np.isfinite(result).all()
        assert rule == "average-nan" or abs(result).max() <= 1


@pytest.mark.parametrize("rule", ["median", "trimmed-mean", "averaged-median"])
def test_entries_that_are_not_finite_are_left_out_and_counted_against_f(rule):
    random = np.random.default_rng(2)
    rows = random.normal(size=(9, 600))
    for row in (1, 4, 8):
        rows[row, 300:] += random.choice([0, 0, 0, np.nan, np.inf, -np.inf], 300)
    finite = [column[np.isfinite(column), None] for column in rows.T]
    assert_allclose(aggregate(rule, rows, 3), [TWINS[rule](kept, len(kept) - 6)[0] for kept in finite])


@pytest.mark.parametrize("rule", ROBUST)
@pytest.mark.parametrize("before", [{}, {"arc": True, "bucketing": 2}])
def test_a_row_that_is_not_finite_is_as_good_as_absent_with_f_one_lower(rule, before):
    rows = np.random.default_rng(2).normal(size=(21, 40))
    rows[3] = np.nan
    assert_allclose(aggregate(rule, rows, 2, **before), aggregate(rule, np.delete(rows, 3, 0), 1, **before))


@pytest.mark.parametrize("rule", ["bulyan", "mda", "caf"])
@pytest.mark.parametrize(("dtype", "size"), [(np.float32, 1.2e19), (np.float64, 1e154), (np.float64, 1e100)])
def test_rows_at_the_edge_of_overflow_are_kept_out(rule, dtype, size):
    rows = np.ones((11, 3), dtype)
    rows[4, 0], rows[7, 0] = size, -0.9 * size  # only their distance from each other can overflow
    assert_allclose(aggregate(rule, rows, 2), 1, rtol=1e-6)


@pytest.mark.parametrize(
    "rule", ["average", "median", "trimmed-mean", "averaged-median", "multi-krum", "bulyan", "caf"]
)
def test_too_many_broken_rows_show_in_the_result(rule):
    rows = np.ones((7, 5))
    rows[1:] = np.nan
    assert not np.isfinite(aggregate(rule, rows, 1)).any()


def test_average_nan_skips_single_entries_and_gives_zero_where_all_are_lost():
    rows = [[1, np.nan, np.nan], [3, 5, np.inf]]
    assert aggregate("average-nan", rows, faulty=9).tolist() == [2, 5, 0]


def test_bulyan_keeps_twins_out_unless_it_is_told_to_rescore():
    rows = np.random.default_rng(5).normal(size=(11, 50))
    rows[9:] = 10
    picks = {}
    for spec in ("bulyan:rescore=true", "bulyan"):
        matrix = Matrix(rows, np.zeros(50), Pool(1))
        picks[spec] = Aggregator(spec, 2)(matrix)
    assert 9 in picks["bulyan:rescore=true"]
    assert picks["bulyan"] == ranked(rows, 2)[:7]
    assert_allclose(matrix.out, nearest_median(rows[sorted(ranked(rows, 2)[:7])], 3))
    assert_allclose(aggregate("bulyan:rescore=true", rows, 2), naive_rescoring_bulyan(rows, 2))


def test_mixing_matches_its_naive_twin():
    rows = np.random.default_rng(3).normal(size=(9, 500))
    assert_allclose(aggregate("median", rows, 3, mixing=True), np.median(naive_mixing(rows, 3), axis=0))


def test_arc_buckets_and_mixing_come_in_that_order():
    rows = np.random.default_rng(3).normal(size=(13, 50)) * np.arange(1, 14)[:, None]
    result = aggregate("median", rows, 2, arc=True, bucketing=2, mixing=True, seed=5)
    assert_allclose(result, np.median(naive_mixing(naive_buckets(naive_arc(rows, 2), 2, seed=5), 2), axis=0))


def test_a_chosen_bucket_stands_for_its_rows_and_buckets_change_with_the_step():
    rows = np.random.default_rng(3).normal(size=(10, 20))
    matrix, aggregator, seen = Matrix(rows, np.zeros(20), Pool(1)), Aggregator("krum", 1, bucketing=2), set()
    for step in range(4):
        chosen = aggregator(matrix, 0, step)
        assert_allclose(matrix.out, rows[chosen].mean(axis=0))
        seen.add(tuple(chosen))
    assert len(seen) > 1


@pytest.mark.parametrize(("count", "faulty"), [(7, 1), (11, 2), (14, 3)])
def test_byzfl_gives_the_same(count, faulty, monkeypatch):
    if not (theirs := byzfl_aggregators(power_steps=2000)):
        pytest.skip("needs ByzFL; see tests/benchmarks/byzfl.py")
    monkeypatch.setattr(np.random, "permutation", generator(0, "buckets").permutation)
    monkeypatch.setattr(np.random, "randn", np.random.default_rng(0).standard_normal)
    rows = np.random.default_rng(count).normal(size=(count, 300))
    rows[-faulty:] += 1.5
    assert_allclose(aggregate("mda", rows, faulty), theirs.MDA(faulty)(rows))
    assert_allclose(aggregate("caf", rows, faulty), theirs.CAF(faulty)(rows), atol=1e-6)
    assert_allclose(aggregate("average", rows, faulty, arc=True), theirs.ARC(faulty)(rows.copy()).mean(axis=0))
    assert_allclose(aggregate("median", rows, 1, bucketing=3), theirs.Median()(theirs.Bucketing(3)(rows)))


def test_clipping_goes_on_from_its_last_result():
    once = naive_clipping(WORKED, 1, tau=2)
    twice = naive_clipping(WORKED, 1, once, tau=2)
    assert_allclose(aggregate("centered-clipping:tau=2", WORKED, 1, start=once), twice)
    assert_allclose(aggregate("centered-clipping:tau=2,iterations=2", WORKED, 1), twice)


@pytest.mark.parametrize("rule", RULES)
def test_identical_rows_give_that_row(rule):
    assert_allclose(aggregate(rule, [[0.0, 3.0]] * 7, 1), [0, 3])
    assert aggregate(rule, np.zeros((7, 2)), 1).tolist() == [0, 0]


@pytest.mark.parametrize("rule", RULES)
def test_threads_and_reuse_change_no_bit(rule):
    first, second = np.random.default_rng(4).normal(size=(2, 13, 2 * CHUNK + 5)).astype(np.float32)
    with Pool(3) as pool:
        matrix, aggregator = (
            Matrix(first, np.zeros(first.shape[1], np.float32), pool),
            Aggregator(rule, 1, True, 2, True),
        )
        aggregator(matrix)
        matrix.rows[:], matrix.out[:] = second, 0
        aggregator(matrix)
    assert_array_equal(matrix.out, aggregate(rule, second, 1, mixing=True, bucketing=2, arc=True))


@pytest.mark.parametrize("count", range(1, 13))
def test_the_network_sorts_every_column_of_zeros_and_ones(count):
    columns = np.array(list(itertools.product([0, 1], repeat=count))).T
    for low, high in sorting_network(count):
        columns[[low, high]] = np.sort(columns[[low, high]], axis=0)
    assert (np.diff(columns, axis=0) >= 0).all()


@pytest.mark.parametrize(
    ("rule", "needed"),
    [("median", 5), ("geometric-median", 5), ("krum", 7), ("multi-krum:m=6", 8), ("bulyan", 11)],
)
def test_too_few_rows_are_refused_with_the_number_needed(rule, needed):
    with pytest.raises(UsageError, match=f"at least {needed} gradients, not {needed - 1}"):
        aggregate(rule, np.ones((needed - 1, 3)), 2)
    assert aggregate(rule, np.ones((needed, 3)), 2) == pytest.approx(1)


def test_the_rule_must_get_enough_buckets():
    with pytest.raises(UsageError, match="median with buckets of 3 with faulty=2 needs at least 13 gradients, not 12"):
        aggregate("median", np.ones((12, 3)), 2, bucketing=3)
    with pytest.raises(UsageError, match="a bucket's size must be a whole number, 1 or more"):
        aggregate("median", WORKED, bucketing=0)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (("mode", WORKED), UsageError, "choose from average, average-nan, median"),
        (("multi-krum:k=2", WORKED), UsageError, "choose from m"),
        (("multi-krum:m=0", WORKED), UsageError, "above 0"),
        (("median", WORKED, -1), UsageError, "0 or more"),
        (("median", WORKED, 0.5), UsageError, "whole number"),
        (("mda", np.ones((40, 2)), 13), UsageError, "choose caf"),
        (("median", WORKED[0]), ShapeError, r"\(n, d\)"),
        (("median", [[1, 2], [3]]), ShapeError, "differ in length"),
        (("median", [["a"]]), ShapeError, "real numbers"),
        (("average", np.ones((0, 3))), UsageError, "at least 1"),
    ],
)
def test_bad_arguments_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        aggregate(*arguments)


def test_strided_and_whole_number_input_is_accepted():
    assert aggregate("median", np.arange(12).reshape(4, 3).T).tolist() == [1, 4, 7, 10]
