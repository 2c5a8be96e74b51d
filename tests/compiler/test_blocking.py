"""Neighbouring loops go by turns, and what passes between them lies on the stack."""

import numpy as np
import pytest

import tensorlite as tl
from tensorlite.compiler import executable
from tensorlite.compiler.passes import blocking
from tensorlite.compiler.passes.fusion import Row
from tensorlite.cpu.runtime.arena import Allocation
from tensorlite.loops import FLOAT, Loop, Store, load
from tensorlite.nn import functional as F
from tests.compiler.comparing import agree, outcome
from tests.compiler.graphs import RandomGraph
from tests.compiler.test_random_graphs import COUNT, inputs_for


@pytest.fixture
def by_turns(monkeypatch):
    """Makes plans take turns however small their loops are, and lists the rows that have joined a block."""
    found, bind = [], executable._bind_block

    def begin():
        monkeypatch.setattr(executable, "_bind_block", lambda block: found.extend(block.rows[1:]) or bind(block))
        for name, least in {"LEAST_BYTES": 0, "LEAST_ROWS": 1, "LEAST_TURNS": 2}.items():
            monkeypatch.setattr(blocking, name, least)
        return found

    return begin


def same_bits(found, wanted):
    return [one.tobytes() for one in found] == [one.tobytes() for one in wanted]


@pytest.mark.parametrize("seed", range(COUNT // 3))
def test_turns_change_no_bit_of_a_random_graph(by_turns, seed):
    graph = RandomGraph(seed)
    whole = outcome(tl.compile(graph), inputs_for(graph))
    by_turns()
    assert same_bits(outcome(tl.compile(graph), inputs_for(graph)), whole)


def strided(x, w, depthwise):
    return F.conv2d(F.relu(F.batch_norm(F.conv2d(x, w, None, 2, 1), None, None, training=True)), depthwise, groups=6)


def by_winograd(x, w, depthwise):
    wide = tl.concatenate([x, x * x, x.sin()], 1)
    return F.max_pool2d(F.conv2d(wide, tl.concatenate([w] * 3, 1).repeat(2, 1, 1, 1), None, 1, 1), 2).tanh()


def crossing(x, w, depthwise):
    """Each loop reads what the one before wrote for other samples."""
    y = F.conv2d(x, w, None, 2, 1).tanh()
    y = (y + y[::-1]).sin()
    return (y[4:] * y[:-4]).sum(1, keepdims=True) + y[:1]


@pytest.mark.parametrize("recompute", [None, "chen"])  # the second packs the buffers with no room for blocks
@pytest.mark.parametrize("function", [strided, by_winograd, crossing])
def test_a_large_batch_matches_eager_mode_and_turns_change_no_bit(plans, by_turns, function, recompute):
    generator = np.random.default_rng(0)
    arrays = [generator.standard_normal(x, np.float32) for x in ((56, 3, 8, 8), (6, 3, 3, 3), (6, 1, 2, 2))]
    whole, joined = agree(plans, function, *arrays), by_turns()
    assert same_bits(outcome(tl.compile(function, recompute=recompute), arrays), whole)
    assert joined


def test_loops_whose_buffers_share_a_part_of_the_arena_do_not_take_turns():
    first, middle, last = (Allocation(1 << 20, offset=at << 20) for at in (0, 1, 2))
    rows = [
        Row(Loop((1 << 18,), (Store(load(target, FLOAT, [1]), -load(source, FLOAT, [1])),)), 0, ())
        for source, target in ((first, middle), (middle, last))
    ]
    assert [len(block.rows) for block in blocking.blocks(rows, placed=True)] == [2]
    first.offset, last.offset = 2 << 20, (2 << 20) + 64  # a turn would overwrite what the next has yet to read
    assert [len(block.rows) for block in blocking.blocks(rows, placed=True)] == [1, 1]
