"""The view `results`: a row for each run, with its scores and a column for each setting.

The settings' columns are those that the runs have, so a new setting needs no migration.
"""

from sqlite_utils import Database

OWN_COLUMNS = {
    "id": "runs.id",
    "name": "runs.name",
    "status": "status",
    "accuracy": "final.accuracy",
    "loss": "final.loss",
    "split": "final.split",
    **{
        f"test_{figure}": f"case final.split when 'test' then final.{figure} else (select value from scalars "
        f"where run_id = id and step = final.step and scalars.name = 'final-test/{figure}') end"
        for figure in ("accuracy", "loss")
    },
    "best_accuracy": "(select max(accuracy) from evaluations where run_id = id and split not like '%-sample')",
    "train_loss": "(select sum(loss * batch_size) / sum(batch_size) from steps "
    "where run_id = id and epoch = last.epoch)",
    "evaluated_accuracy": "scored.accuracy",
    "evaluated_on": "scored.dataset",
    "step": "coalesce(last.step, 0)",
    "elapsed_s": "last.elapsed_s",
    **{name: f"runs.{name}" for name in ("dataset", "model", "sweep", "tags", "started_at")},
}
SOURCES = """runs
left join evaluations as final on status = 'finished' and final.run_id = id and (final.step, final.split) = (
    select step, split from evaluations where run_id = id and split not like '%-sample' order by step desc limit 1
)
left join steps as last on last.run_id = id and last.step = (select max(step) from steps where run_id = id)
left join scores as scored on scored.run_id = id and scored.time = (select max(time) from scores where run_id = id)"""
UNTOLD = ("typed", "out")


def widen_results(database: Database, settings: list[str]) -> None:
    """Make the view, or give it the columns of these settings if it lacks any."""
    present = [name for (name,) in database.execute("select name from pragma_table_info('results')")]
    wanted = dict.fromkeys(
        [*OWN_COLUMNS, *present, *(name for name in settings if name.isidentifier() and name not in UNTOLD)]
    )
    if len(wanted) > len(present):
        values = {name: f"json_extract(config, '$.{name}')" for name in wanted} | OWN_COLUMNS
        columns = (f'{value} as "{name}"' for name, value in values.items())
        database.execute("drop view if exists results")
        database.execute(f"create view results as select {', '.join(columns)} from {SOURCES}")
