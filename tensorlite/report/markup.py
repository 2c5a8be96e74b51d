"""Tables to paste into a document. Whatever a user named stays text in each."""

import re
from collections.abc import Mapping, Sequence

from tabulate import tabulate

from tensorlite.terminal import printable

TextRows = Sequence[Mapping[str, str]]
LATEX = {character: "\\" + character for character in "&%$#_{}"} | {"[": "{[}", "]": "{]}", "*": "{*}", "±": r"$\pm$"}
LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "`": r"\textasciigrave{}"}


def markdown(rows: TextRows) -> str:
    """A GitHub table."""
    cells = [[re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", cell) for cell in line] for line in _lines(rows)]
    return _table(cells, "pipe")


def latex(rows: TextRows) -> str:
    """A tabular that needs no package."""
    escaped = [[re.sub("-(?=-)", "-{}", cell.translate(str.maketrans(LATEX))) for cell in ln] for ln in _lines(rows)]
    return _table(escaped, "latex_raw")


def _lines(rows: TextRows) -> list[list[str]]:
    return [[printable(cell) for cell in line] for line in (rows[0], *(row.values() for row in rows))]


def _table(lines: list[list[str]], style: str) -> str:
    numeric = [
        all(re.fullmatch(r"([-\d.,e%± ]|\\|\$\\pm\$)*", cell) for cell in column)
        for column in zip(*lines[1:], strict=True)
    ]
    return tabulate(
        lines[1:], lines[0], style, disable_numparse=True, colalign=["right" if one else "left" for one in numeric]
    )
