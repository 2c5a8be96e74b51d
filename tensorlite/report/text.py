"""Tables, CSV and curves for a terminal. Whatever a user named stays text in each."""

import csv
import statistics
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from rich import box
from rich.cells import cell_len, set_cell_size
from rich.table import Table
from rich.text import Text

from tensorlite.report.summary import DIFFERING
from tensorlite.terminal import as_cell, printable

CURVE_HEIGHT = 8
NARROWEST_WRAPPED, MOST_FOR_SETTINGS = 16, 40
# In the order in which they go, each if the settings would have less than so much room
DISPENSABLE = dict.fromkeys(("Images/s", "Note", "Steps", "Split", "Best"), MOST_FOR_SETTINGS)
DISPENSABLE |= dict.fromkeys(("Tags", "Time"), 2 * NARROWEST_WRAPPED)
DISPENSABLE |= dict.fromkeys(("Runs", "Step", "Left", "Name", "Test", "Test (%)"), NARROWEST_WRAPPED + 8)


def grid(titles: Sequence[str], rows: Sequence[Sequence[Any]], width: int | None) -> Table:
    """A table with numbers to the right. Long text wraps to fit `width`, but no column is cut off or dropped."""
    cells = [
        [printable(f"{v:.6g}" if isinstance(v, float) else "" if v is None else str(v)) for v in row] for row in rows
    ]
    columns = [[printable(title), *(row[index] for row in cells)] for index, title in enumerate(titles)]
    widths = [max(map(cell_len, column)) for column in columns]
    while width and sum(widths) + 2 * len(widths) - 2 > width and max(widths) > NARROWEST_WRAPPED:
        widths[widths.index(max(widths))] -= 1
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    table.width = sum(widths) + 2 * len(widths) - 2
    for (title, *column), size in zip(columns, widths, strict=True):
        numbers = [cell.lstrip("-")[:1].isdecimal() and " " not in cell.replace(" ± ", "") for cell in column if cell]
        numeric = 2 * sum(numbers) > len(numbers)
        table.add_column(Text(title), justify="right" if numeric else "left", overflow="fold", width=size)
    for row in cells:
        table.add_row(*map(Text, row))
    return table


def fitted(rows: Sequence[Mapping[str, str]], width: int | None) -> tuple[Table, str]:
    """A table of runs within `width`, and a note on what it had to leave out. Only the settings may wrap."""
    shown, notes, left_out = [dict(row) for row in rows], [], []

    def lacks_room(for_settings: int) -> bool:
        sizes = {name: max(cell_len(printable(x)) for x in (name, *(row[name] for row in shown))) for name in shown[0]}
        sizes[DIFFERING] = min(sizes.get(DIFFERING, -2), for_settings)
        return width is not None and sum(sizes.values()) + 2 * len(sizes) - 2 > width

    if lacks_room(MOST_FOR_SETTINGS):
        usual = statistics.mode(row.get("Data") for row in rows)
        notes += [f"Data, unless named: {usual}."] * bool(usual)
        shown = [_folded(row, usual) for row in rows]
    for title, for_settings in DISPENSABLE.items():
        if title in shown[0] and lacks_room(for_settings):
            left_out.append(title)
            shown = [{name: text for name, text in row.items() if name != title} for row in shown]
    notes += [f"A wider terminal also shows: {', '.join(left_out)}."] * bool(left_out)
    return grid(list(shown[0]), [list(row.values()) for row in shown], width), " ".join(notes)


def _folded(row: Mapping[str, str], usual_data: str | None) -> dict[str, str]:
    """Why there is no score takes the score's place, unusual data joins the settings, and long text is cut."""
    short = {title: text if title in (DIFFERING, "Data") else _cut(text) for title, text in row.items()}
    for score, reason in (("Final", "Status"), ("Accuracy (%)", "Left out"), ("Loss", "Left out")):
        if score in short and reason in short:
            why = short.pop(reason)
            short[score] = short[score] or why
    if data := short.pop("Data", None):
        short[DIFFERING] = f"{f'data={data} ' * (data != usual_data)}{short.get(DIFFERING, '')}".strip()
    return short


def _cut(text: str) -> str:
    return text if cell_len(text) <= NARROWEST_WRAPPED else set_cell_size(text, NARROWEST_WRAPPED - 1) + "…"


def print_csv(titles: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    shown = printable if sys.stdout.isatty() else str

    writer.writerow(map(shown, titles))
    writer.writerows([shown(as_cell(v)) if isinstance(v, str) else v for v in row] for row in rows)


def curve(drawn: Mapping[str, np.ndarray], style: str, width: int, plain: bool = False) -> str:
    """Draw "value" against "step" in Braille dots, two across and four down a character, or else in ASCII."""
    finite = np.isfinite(drawn["value"])
    steps, values = drawn["step"][finite], drawn["value"][finite]
    if values.size < 2:
        return ""
    low, high = values.min(), values.max()
    line = np.interp(np.linspace(steps[0], steps[-1], 2 * width), steps, values)
    depths = np.rint((high - line) / (high - low or 1) * (4 * CURVE_HEIGHT - 1)).astype(int)
    dots = np.zeros((4 * CURVE_HEIGHT, 2 * width), int)
    for column, (before, depth) in enumerate(zip([depths[0], *depths], depths, strict=False)):
        dots[min(before + 1, depth) : max(before - 1, depth) + 1, column] = 1
    codes = np.einsum("yixj,ij->yx", dots.reshape(CURVE_HEIGHT, 4, width, 2), [[1, 8], [2, 16], [4, 32], [64, 128]])
    labels = [format(high, style), *[""] * (CURVE_HEIGHT - 2), format(low, style)]
    lines = [
        f"{label:>9} |" + "".join(" " if not code else "*" if plain else chr(0x2800 + code) for code in row).rstrip()
        for label, row in zip(labels, codes, strict=True)
    ]
    first = f"step {drawn['first'][0]:,.0f}"
    return "\n".join([*lines, f"{'':11}{first}{drawn['last'][-1]:>{max(1, width - len(first))},.0f}"])
