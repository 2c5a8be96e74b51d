"""The report: one HTML file that needs nothing beside it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from sqlite_utils import Database

from tensorlite.atomic import write_atomically
from tensorlite.errors import StateError, TensorliteError, UsageError
from tensorlite.report import charts, comparing, effects, groups, summary, thumbnails
from tensorlite.report.reproducing import reproduction
from tensorlite.shell import command
from tensorlite.store.database import reading
from tensorlite.store.keeping import protect
from tensorlite.store.queries import RunRecord
from tensorlite.store.series import logged
from tensorlite.store.state import LAST, load_state
from tensorlite.version import __version__

MOST_DETAILED, BEST_DETAILED = 8, 2  # of more runs than the first, only as many as the second are shown in detail
MOST_MATRIX_CLASSES = 1000


def write_report(
    out: Path,
    wanted: Sequence[str],
    path: Path,
    model: str | None,
    data: str | None,
    notify: Callable[[str], None],
    where: Sequence[str] = (),
    tags: Sequence[str] = (),
) -> list[int]:
    """Write the page about the `wanted` runs in the folder `out`, or about all, and return their ids."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"the report is a web page, so --to must name a file that ends in .html, not {path}")
    protect(path, model, data)
    with reading(out) as database, charts.style():
        every = runs = groups.select_runs(database, wanted, where, tags)
        merged = groups.best_first(groups.group_runs(database, every))
        has_seeds = any(group["runs"] > 1 for group in merged)
        if len(every) > MOST_DETAILED or (has_seeds and len(every) > len(wanted)):
            runs = [(group["counted"] or group["members"])[0] for group in merged[:BEST_DETAILED]]
        comparison = _comparison(database, merged) if has_seeds or len(every) > MOST_DETAILED else None
        by_setting = effects.effects(merged) if merged else None
        effects_chart = by_setting and charts.svg(by_setting)
        for index, run in enumerate(runs):
            run["colour"] = charts.COLOURS[index % len(charts.COLOURS)]
            run["command"], run["changes"] = reproduction(database, run, out)
            run["changes"] += summary.other_scores(database, run["id"])
            run["confusion"] = _confusion(database, run)
            run["own_metrics"] = charts.own_metrics(database, run["id"])
            run["layers"] = charts.layers(database, run["id"])
            run["candidates"] = charts.candidates(database, run["id"], run["colour"])
            run["rejections"] = charts.rejections(database, run["id"])
        learning = charts.learning(database, {run["id"]: run["colour"] for run in runs}) if runs else ""
    for run in runs:
        last = out / str(run["id"]) / LAST
        try:
            if not last.exists():
                raise StateError(f"there is no {last}")
            state = load_state(last)
            run["filters"] = thumbnails.filters(state)
            run["mistakes"] = thumbnails.worst_mistakes(state, model, data)
        except TensorliteError as error:
            run["mistakes"] = {"images": [], "caption": f"Not shown: {error}."}
            notify(f"The mistakes of run {run['id']} are left out: {error}.")
    title, subtitle = _headings(every)
    if not runs:
        notify(f"There are no {'such ' * bool(where or tags)}runs in {out} yet, so the page is empty.")
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("tensorlite.report", ""), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    page = templates.get_template("page.html").render(
        title=title,
        subtitle=subtitle,
        every=every,
        runs=runs,
        table=summary.table(every),
        caveat=summary.CAVEAT,
        comparison=comparison,
        effects=effects_chart,
        learning=learning,
        version=__version__,
    )
    write_atomically(path, page.encode(errors="replace"))
    return [run["id"] for run in every]


def _comparison(database: Database, merged: Sequence[groups.Group]) -> dict[str, Any]:
    scored = any("/accuracy" in name for g in merged for name in logged(database, g["ids"][0]) if "train/" not in name)
    chart = comparing.bands(database, merged, ["train/loss", *["accuracy"] * scored], "steps", False, (10, 3.2))
    rows = zip(groups.listing(merged), comparing.colours(merged), strict=True)
    return {"rows": list(rows), "caption": groups.caption(merged), "chart": charts.svg(chart)}


def _headings(runs: Sequence[RunRecord]) -> tuple[str, str]:
    if not runs:
        return "No runs yet", f"Start one with: {command('train')}"
    days = sorted(run["started_at"][:10] for run in runs)
    models = ", ".join(dict.fromkeys(run["model"] for run in runs))
    subtitle = f"Model {models} · started {days[0]}" + (f" to {days[-1]}" if days[0] != days[-1] else "")
    if len(runs) > 1:
        return f"{len(runs)} runs compared", subtitle
    return f"Run {runs[0]['id']}" + (f": {runs[0]['name']}" if runs[0]["name"] else ""), subtitle


def _confusion(database: Database, run: RunRecord) -> dict[str, Any] | None:
    cells = list(database.query("select * from latest_confusion where run_id = ?", [run["id"]]))
    if not cells:
        return None
    classes = list(dict.fromkeys([*run["classes"], *(cell[key] for cell in cells for key in ("actual", "predicted"))]))
    mistakes = sorted((cell for cell in cells if cell["actual"] != cell["predicted"]), key=lambda cell: -cell["count"])
    count = sum(cell["count"] for cell in cells)
    accuracy = 1 - sum(cell["count"] for cell in mistakes) / count
    caption = f"{accuracy:.2%} of {count:,} {cells[0]['split']} images are right at step {cells[0]['step']:,}."
    if pairs := ", ".join("{actual}→{predicted} ({count:,})".format(**cell) for cell in mistakes[:4]):
        caption += f" Most confused: {pairs}."
    if len(classes) > MOST_MATRIX_CLASSES:
        return {"chart": "", "caption": f"{caption} There are too many classes to draw."}
    places = {name: place for place, name in enumerate(classes)}
    counts = np.zeros((len(classes), len(classes)), np.int64)
    for cell in cells:
        counts[places[cell["actual"]], places[cell["predicted"]]] = cell["count"]
    return {"chart": charts.confusion(counts, classes), "caption": caption}
