"""Scoring real pictures: a folder whose texts.tsv has each `file` and its `text`, with " / " between lines."""

import csv
from collections import Counter, defaultdict

from tests.reading.pages import mistakes


def texts_in(folder):
    with (folder / "texts.tsv").open(encoding="utf-8", newline="") as file:
        rows = csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        return {folder / row["file"]: row["text"].replace(" / ", "\n") for row in rows}


def kind_of(text):
    words = text.split()
    if sum(map(str.isdigit, text)) > sum(map(str.isalpha, text)):
        return "numbers"
    return "alphabets" if sum(len(word) == 1 for word in words) > len(words) / 2 else "notes"


def counts(read, wanted):
    """Of letters and digits. One that is missed, wrong or extra is a mistake; likewise among the digits alone."""
    read, wanted = ("".join(filter(str.isalnum, text)) for text in (read, wanted))
    digits = ["".join(filter(str.isdigit, text)) for text in (read, wanted)]
    return Counter(
        pictures=1,
        characters=len(wanted),
        wrong=mistakes(read.lower(), wanted.lower()),
        wrong_with_case=mistakes(read, wanted),
        digits=len(digits[1]),
        wrong_digits=mistakes(*digits),
    )


def scores(pairs):
    """From (read, wanted) texts, the counts for each kind of page and for "all"."""
    totals = defaultdict(Counter)
    for read, wanted in pairs:
        for kind in (kind_of(wanted), "all"):
            totals[kind].update(counts(read, wanted))
    return totals
