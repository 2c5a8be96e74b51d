import pytest
from sqlite_utils import Database

from tensorlite import experiments
from tensorlite.store.database import FILE_NAME

loading = pytest.importorskip("tensorboard.backend.event_processing.plugin_event_accumulator")


def accuracies(board):
    return [(point.step, point.tensor_proto.float_val[0]) for point in board.Reload().Tensors("test/accuracy")]


def change(statement):
    (database := Database(f"runs/{FILE_NAME}")).executescript(statement)
    database.close()


def test_a_running_tensorboard_follows_a_run_that_grows_or_is_rewritten(record):
    record([0.25, 0.5, 0.75])
    change("create table later as select * from evaluations where step > 10; delete from evaluations where step > 10")
    (path,) = experiments.export_tensorboard(to="board")
    board = loading.EventAccumulator(str(path.parent))
    assert accuracies(board) == [(10, 0.25)]
    with path.open("rb") as held:  # as TensorBoard's fast loader holds it
        held.read()
        change("insert into evaluations select * from later")
        experiments.export_tensorboard(to="board")
        assert held.read() and accuracies(board) == [(10, 0.25), (20, 0.5), (30, 0.75)]
        change("delete from evaluations where step = 30; update evaluations set accuracy = 1 where step = 20")
        experiments.export_tensorboard(to="board")
        assert held.read() and accuracies(board) == [(10, 0.25), (20, 1)]
        experiments.export_tensorboard(to="board")
        assert not held.read()
    assert accuracies(loading.EventAccumulator(str(path.parent))) == [(10, 0.25), (20, 1)]


def test_an_export_that_was_cut_short_is_completed(record):
    record([0.25, 0.5])
    (path,) = experiments.export_tensorboard(to="board")
    whole = path.read_bytes()
    for kept in (5, len(whole) // 2):
        path.write_bytes(whole[:kept])
        experiments.export_tensorboard(to="board")
        assert path.read_bytes() == whole
