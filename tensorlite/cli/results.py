"""`tensorlite runs`, `query` and `report`: what the metrics database knows."""

import itertools
import json
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tensorlite.cli.console import (
    JsonOption,
    ModelOption,
    OutOption,
    notify,
    print_json,
    print_json_list,
    say,
    stdout,
    switch,
)
from tensorlite.errors import UsageError, needing
from tensorlite.terminal import printable

if TYPE_CHECKING:
    from sqlite_utils import Database

CsvOption = Annotated[bool, switch("--csv", help="Print the result as CSV.")]
MOST_TABLE_ROWS = 500


def runs(
    run: Annotated[str | None, typer.Argument(metavar="RUN", help="The id or name of a run to show in detail.")] = None,
    out: OutOption = Path("runs"),
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
) -> None:
    """List the runs and the settings that differ between them, or show one run in detail."""
    from tensorlite.report import summary
    from tensorlite.store.database import reading
    from tensorlite.store.queries import summaries

    with reading(out) as database:
        found = summaries(database) if run is None else summary.choose_runs(summaries(database), [run])
        if not found:
            notify(f"There are no runs in {out} yet. Start one with `tensorlite train`, or name a folder with --out.")
        if as_json or as_csv:
            differing = summary.differing_settings(found)
            for each in found:
                each["settings"] = {name: each["config"].get(name) for name in differing}
                each["command"] = summary.reproduction(database, each)[0]
            titles = [title for title in (found or [{"id": 0}])[0] if as_json or title not in ("config", "classes")]
            _print_rows(titles, ([each[title] for title in titles] for each in found), as_json, as_csv)
        elif run is not None:
            for each in found:
                _print_run(database, each, out)
        elif found:
            _print_runs(summary.table(found))


def query(
    sql: Annotated[str | None, typer.Argument(metavar="SQL", help="A SELECT. Without one, list the tables.")] = None,
    out: OutOption = Path("runs"),
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
) -> None:
    """Ask the metrics database a question in SQL. It only reads, and works while a run is writing."""
    from tensorlite.store.database import FILE_NAME, reading
    from tensorlite.store.queries import select

    if not (out / FILE_NAME).exists():
        notify(f"There is no {out / FILE_NAME} yet, so every table is empty; --out names another folder.")
    listing = (
        "select m.name, m.type, (select group_concat(name, ', ') from pragma_table_info(m.name)) as columns "
        "from sqlite_master m where m.type in ('table', 'view') and m.name not glob '*sqlite_*'"
    )
    with reading(out) as database, select(database, listing if sql is None else sql) as (titles, rows):
        _print_rows(titles, ([v.hex() if isinstance(v, bytes) else v for v in row] for row in rows), as_json, as_csv)


def report(
    wanted: Annotated[
        list[str] | None, typer.Argument(metavar="RUN", help="Ids or names. Default: the newest six.")
    ] = None,
    out: OutOption = Path("runs"),
    to: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Default: report.html in --out.")] = None,
    model: ModelOption = None,
    data: Annotated[str | None, typer.Option(metavar="PATH", help="Where the runs' data is, if it has moved.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Write one self-contained HTML page about a run, or about several side by side."""
    with needing("plot", "the report"):
        from tensorlite.report.page import write_report
    path = to or out / "report.html"
    shown = write_report(out, wanted or [], path, model, data, notify)
    notify(f"Wrote {path}. Open it in a browser: {path.resolve().as_uri()}")
    if as_json:
        print_json([{"report": path, "run_id": run_id} for run_id in shown])


def _print_rows(titles: Sequence[str], rows: Iterable[Sequence[Any]], as_json: bool, as_csv: bool) -> None:
    from tensorlite.report.terminal import print_csv

    if as_json and as_csv:
        raise UsageError("give either --json or --csv, not both")
    if as_json:
        print_json_list(dict(zip(titles, row, strict=True)) for row in rows)
    elif as_csv:
        print_csv(titles, ([json.dumps(v) if isinstance(v, dict) else v for v in row] for row in rows))
    else:
        first = list(itertools.islice(rows, MOST_TABLE_ROWS + 1))
        _print_table(titles, first[:MOST_TABLE_ROWS])
        if len(first) > MOST_TABLE_ROWS:
            notify(f"These are the first {MOST_TABLE_ROWS} rows; --csv and --json give them all.")


def _print_table(titles: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    from tensorlite.report.terminal import grid

    table = grid(titles, rows, stdout.width if stdout.is_terminal else None)
    stdout.print(table, crop=False)


def _print_line(text: str) -> None:
    say(printable(text))


def _print_runs(rows: Sequence[dict[str, str]]) -> None:
    """What all runs share goes below the table, to leave room for what differs."""
    values = {title: {row[title] for row in rows} - {""} for title in ("Data", "Split") if title in rows[0]}
    shared = {title: texts.pop() for title, texts in values.items() if len(texts) == 1}
    titles = [title for title in rows[0] if title not in shared]
    _print_table(titles, [[row[title] for title in titles] for row in rows])
    _print_line(" ".join(f"{title}: {text}." for title, text in shared.items()))


def _print_run(database: "Database", run: dict[str, Any], out: Path) -> None:
    from tensorlite.report import summary, terminal
    from tensorlite.store.queries import curves
    from tensorlite.store.state import LAST

    facts = summary.table([run])[0] | {"Model": run["model"], "Started": run["started_at"], "Note": run["message"]}
    for title, text in facts.items():
        if text:
            _print_line(f"{title:>9}  {text}")
    width = max(20, min(stdout.width - 12, 80))
    ends = {"first": "min(step)", "last": "max(step)"}
    losses = curves(database, "steps", run["id"], points=2 * width, value="avg(loss)", **ends)
    scores = curves(database, "evaluations", run["id"], by="split", points=2 * width, value="avg(accuracy)", **ends)
    split = max(scores, key=lambda name: scores[name]["step"].size, default=None)
    pictures = [("Training loss", losses.get(""), ".3g"), (f"Accuracy on {split}", scores.get(split), ".1%")]
    for title, drawn, style in pictures:
        if drawn and (picture := terminal.curve(drawn, style, width, stdout.options.ascii_only)):
            say(f"\n{title}\n{picture}")
    command, changes = summary.reproduction(database, run)
    state = out / str(run["id"]) / LAST
    resume = [f"Resume:    tensorlite train {shlex.quote(str(state.parent))}"] if state.exists() else []
    for line in ["", f"Reproduce: {command}", *changes, *resume]:
        _print_line(line)
