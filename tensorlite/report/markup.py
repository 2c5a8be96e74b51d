"""Tables to paste into a document. Whatever a user named stays text in each."""

import re
from collections.abc import Mapping, Sequence

from tensorlite.terminal import printable

Rows = Sequence[Mapping[str, str]]
LATEX = {character: "\\" + character for character in "&%$#_{}"} | {"[": "{[}", "]": "{]}", "*": "{*}", "±": r"$\pm$"}
LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "`": r"\textasciigrave{}"}


def markdown(rows: Rows) -> str:
    """A GitHub table."""
    cells = [[re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", cell) for cell in line] for line in _lines(rows)]
    cells.insert(1, ["--:" if right else "---" for right in _numeric(rows)])
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def latex(rows: Rows) -> str:
    """A tabular that needs no package."""
    escaped = [[re.sub("-(?=-)", "-{}", cell.translate(str.maketrans(LATEX))) for cell in ln] for ln in _lines(rows)]
    titles, *body = (" & ".join(line) + r" \\" for line in escaped)
    opening = r"\begin{tabular}{" + "".join("r" if right else "l" for right in _numeric(rows)) + "}"
    return "\n".join([opening, r"\hline", titles, r"\hline", *body, r"\hline", r"\end{tabular}"])


def _lines(rows: Rows) -> list[list[str]]:
    return [[printable(cell) for cell in line] for line in (rows[0], *(row.values() for row in rows))]


def _numeric(rows: Rows) -> list[bool]:
    return [all(re.fullmatch(r"[-\d.,e%± ]*", row[title]) for row in rows) for title in rows[0]]
