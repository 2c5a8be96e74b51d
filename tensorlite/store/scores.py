"""Scores that must not be ranked with a run's validations, and so are kept in `scalars` and not in `evaluations`.

One kind is the test score of a run with a holdout. The other is the scores on data that a run has since left.
"""

import json
from pathlib import Path
from typing import Any

from sqlite_utils import Database

from tensorlite.store.migrations import current_settings

FINAL_TEST, EARLIER = "final-test", "earlier"  # how the names of their series begin
SPLITS = ("test", "test-sample", "holdout", "holdout-sample", FINAL_TEST)
FIGURES = ("accuracy", "loss", "count")


def data_name(dataset: str, synthetic: bool) -> str:
    return f"{dataset}" + " (synthetic)" * bool(synthetic and "synthetic" not in dataset)


def file_under_data(database: Database, run_id: int, name: str) -> None:
    """Rename a run's scores so far after their data: "test/accuracy" becomes "earlier NAME test/accuracy"."""
    given = {"run": run_id, "own": f"{EARLIER} {name} ", "other": f"{EARLIER} other data "}
    prefix = f"case when step > {unfiled_until(database, run_id) or -1} then :own else :other end"
    for figure in FIGURES:
        database.execute(
            f"insert or replace into scalars select run_id, step, split || '/{figure}', {figure} from evaluations "
            f"where run_id = :run and {figure} is not null",
            given,
        )
    database.execute("delete from evaluations where run_id = :run", given)
    database.execute(f"update confusion set split = {prefix} || split where run_id = :run and split in {SPLITS}", given)
    database.execute(
        f"update or replace scalars set name = {prefix} || name "
        f"where run_id = :run and substr(name, 1, instr(name, '/') - 1) in {SPLITS}",
        given,
    )


def earlier_scores(database: Database, run_id: int) -> list[tuple[str, int, float]]:
    """The data and split, the step and the value of the last accuracy on each whole split that a run has left."""
    rows = database.execute(
        "select name, max(step), value from scalars where run_id = ? and name glob ? and name not glob '*-sample/*' "
        "group by name order by 2",
        [run_id, f"{EARLIER} */accuracy"],
    )
    return [(name.removeprefix(f"{EARLIER} ").removesuffix("/accuracy"), step, value) for name, step, value in rows]


def final_test_score(database: Database, run_id: int, final: dict[str, Any]) -> dict[str, Any]:
    """The accuracy and the loss on the test split that go with a run's `final` evaluation, as far as there are any."""
    if final.get("split") != "holdout":
        return final if final.get("split") == "test" else {}
    rows = database.execute("select name, value from scalars where run_id = ? and step = ?", [run_id, final["step"]])
    return {name.removeprefix(f"{FINAL_TEST}/"): value for name, value in rows}


def unfiled_until(database: Database, run_id: int) -> int:
    """The step up to which a run's `evaluations` are of other data than its present one, or 0.

    A start without a fingerprint left them there. For it, data with another file name counts as other data.
    """
    starts = starts_of(database, run_id)
    names = [Path(config.get("data") or "").name for _, config in starts]
    changes = zip(starts[1:], names, names[1:], strict=False)
    return max((step for (step, config), old, new in changes if old != new and "fingerprint" not in config), default=0)


def starts_of(database: Database, run_id: int) -> list[tuple[int, dict[str, Any]]]:
    """The step and the settings of a run's start and of each resume, in order."""
    rows = database.execute("select step, config from starts where run_id = ? order by step", [run_id])
    saved = [(step, json.loads(config)) for step, config in rows]
    return [(step, current_settings(each)) for step, config in saved for each in (*config.get("replaced", ()), config)]
