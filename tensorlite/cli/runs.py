"""`tensorlite runs` and `query`: what the metrics database knows."""

import itertools
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tensorlite.cli.console import (
    JsonOption,
    OutOption,
    TagOption,
    WhereOption,
    notify,
    print_json,
    print_json_list,
    room,
    say,
    stdout,
    switch,
)
from tensorlite.errors import UsageError
from tensorlite.shell import command
from tensorlite.terminal import printable

if TYPE_CHECKING:
    from sqlite_utils import Database

CsvOption = Annotated[bool, switch("--csv", help="Print the result as CSV.")]
MOST_TABLE_ROWS = 500
# The others keep their places in CSV.
LATER_COLUMNS = ("final_", "tags", "note", "sweep", "trial", "stopped_early", "checksum")
LATEST_COLUMNS = ("test_",)


def runs(
    wanted: Annotated[
        list[str] | None, typer.Argument(metavar="RUN", help="Numbers, names or last. One run is shown in detail.")
    ] = None,
    group: Annotated[bool, switch("--group", help="Merge the runs that differ only in their seed.")] = False,
    metric: Annotated[str, typer.Option(metavar="accuracy|loss", help="What --group averages.")] = "accuracy",
    where: WhereOption = None,
    tag: TagOption = None,
    sort: Annotated[
        str | None, typer.Option(metavar="KEYS", help="Settings or columns, such as lr,-accuracy; minus is downwards.")
    ] = None,
    out: OutOption = Path("runs"),
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    as_markdown: Annotated[bool, switch("--markdown", help="Print the table in Markdown.")] = False,
    as_latex: Annotated[bool, switch("--latex", help="Print the table in LaTeX.")] = False,
) -> None:
    """Compare the runs, merge their seeds, or show one in detail.

    $ runs --sort -accuracy
    $ runs rates --group
    $ runs last
    """
    from tensorlite import experiments
    from tensorlite.report import groups, markup, reproducing, summary
    from tensorlite.store.database import reading

    if as_json + as_csv + as_markdown + as_latex > 1:
        raise UsageError("give only one of --json, --csv, --markdown and --latex")
    found = experiments.runs(
        wanted or (), group=group, metric=metric, where=where or (), tags=tag or (), sort=sort, out=out
    )
    if not found and (where or tag):
        notify(f"No run in {out} meets these conditions.")
    elif not found:
        notify(f"There are no runs in {out} yet. Start one with `{command('train')}`, or name a folder with --out.")
    if group and (as_json or as_csv):
        print_json(found) if as_json else _print_group_csv(found)
    elif as_json or as_csv:
        with reading(out) as database:
            differing = summary.differing_settings(found)
            for each in found:
                each["settings"] = {name: summary.setting_of(each, name) for name in differing}
                each["command"] = reproducing.reproduction(database, each, out)[0]
        titles = [title for title in (found or [{"id": 0}])[0] if as_json or title not in ("config", "classes")]
        titles.sort(key=lambda title: (title.startswith(LATEST_COLUMNS), title.startswith(LATER_COLUMNS)))
        _print_rows(titles, ([each[title] for title in titles] for each in found), as_json, as_csv)
    elif found and (as_markdown or as_latex):
        rows = groups.group_table(found) if group else summary.table(found)
        print(markup.latex(rows) if as_latex else markup.markdown(rows))
        notify(groups.caption(found) if group else summary.CAVEAT)
    elif found and group:
        print_groups(found, out)
    elif wanted and len(found) == 1:
        with reading(out) as database:
            _print_run(database, found[0], out)
    elif found:
        _print_runs(summary.table(found))
        _print_note(summary.CAVEAT)


def query(
    sql: Annotated[str | None, typer.Argument(metavar="SQL", help="A SELECT. Without one, list the tables.")] = None,
    out: OutOption = Path("runs"),
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
) -> None:
    """Ask the metrics database a question in SQL.

    It only reads, and works while a run is writing.

    $ query "select id, lr, accuracy from results"
    """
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


def print_groups(wanted: Sequence[dict[str, Any]], out: Path) -> None:
    """Groups as `experiments.runs` gives them."""
    from tensorlite.report import groups
    from tensorlite.store.database import reading

    with reading(out) as database:
        found = groups.select_runs(database, [run_id for group in wanted for run_id in group["ids"]], brief=True)
        merged = groups.group_runs(database, found, wanted[0]["metric"])
    _print_fitted(groups.listing(merged))
    _print_note(groups.caption(merged))


def _print_group_csv(groups: Sequence[dict[str, Any]]) -> None:
    figures = ("runs", "mean", "std", "metric", "split", "name")
    titles = [*(groups[0]["settings"] if groups else ()), *figures, "tags", "ids", "left_out", "test_mean", "test_std"]
    rows = (
        [
            *g["settings"].values(),
            *map(g.get, figures),
            g["tags"],
            g["ids"],
            g["left_out"] or None,
            g["test_mean"],
            g["test_std"],
        ]
        for g in groups
    )
    _print_rows(titles, rows, as_json=False, as_csv=True)


def _print_rows(titles: Sequence[str], rows: Iterable[Sequence[Any]], as_json: bool, as_csv: bool) -> None:
    from tensorlite.report.text import print_csv

    if as_json and as_csv:
        raise UsageError("give either --json or --csv, not both")
    if as_json:
        print_json_list(dict(zip(titles, row, strict=True)) for row in rows)
    elif as_csv:
        print_csv(
            titles,
            ([json.dumps(v, ensure_ascii=False) if isinstance(v, dict | list) else v for v in row] for row in rows),
        )
    else:
        first = list(itertools.islice(rows, MOST_TABLE_ROWS + 1))
        _print_table(titles, first[:MOST_TABLE_ROWS])
        if len(first) > MOST_TABLE_ROWS:
            notify(f"These are the first {MOST_TABLE_ROWS} rows; --csv and --json give them all.")


def _print_table(titles: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    from tensorlite.report.text import grid

    table = grid(titles, rows, room())
    stdout.print(table, crop=False)


def _print_line(text: str) -> None:
    say(printable(text))


def _print_runs(rows: Sequence[dict[str, str]]) -> None:
    """What all runs share goes below the table, to leave room for what differs."""
    values = {title: {row[title] for row in rows} - {""} for title in ("Data", "Split") if title in rows[0]}
    shared = {title: texts.pop() for title, texts in values.items() if len(texts) == 1}
    _print_fitted([{title: text for title, text in row.items() if title not in shared} for row in rows])
    _print_note(" ".join(f"{title}: {text}." for title, text in shared.items()))


def _print_fitted(rows: Sequence[dict[str, str]]) -> None:
    from tensorlite.report.text import fitted

    table, note = fitted(rows, room())
    stdout.print(table, crop=False)
    _print_note(note)


def _print_note(text: str) -> None:
    if text:
        stdout.print(printable(text), soft_wrap=not room(), style="dim")


def _print_run(database: "Database", run: dict[str, Any], out: Path) -> None:
    from tensorlite.report import reproducing, summary, text
    from tensorlite.store.queries import curves
    from tensorlite.store.state import LAST

    facts = summary.table([run])[0] | {"Model": run["model"], "Started": run["started_at"], "Message": run["message"]}
    for title, fact in facts.items():
        if fact:
            _print_line(f"{title:>9}  {fact}")
    width = max(20, min(stdout.width - 12, 80))
    ends = {"first": "min(step)", "last": "max(step)"}
    losses = curves(database, "steps", run["id"], points=2 * width, value="avg(loss)", **ends)
    scores = curves(database, "evaluations", run["id"], by="split", points=2 * width, value="avg(accuracy)", **ends)
    split = max(scores, key=lambda name: scores[name]["step"].size, default=None)
    pictures = [("Training loss", losses.get(""), ".3g"), (f"Accuracy on {split}", scores.get(split), ".1%")]
    for title, drawn, style in pictures:
        if drawn and (picture := text.curve(drawn, style, width, stdout.options.ascii_only)):
            say(f"\n{title}\n{picture}")
    again, changes = reproducing.reproduction(database, run, out)
    state = out / str(run["id"]) / LAST
    resume = [f"Resume:    {command('train', str(state.parent))}"] if state.exists() else []
    for line in ["", f"Reproduce: {again}", *changes, *summary.other_scores(database, run["id"]), *resume]:
        _print_line(line)
