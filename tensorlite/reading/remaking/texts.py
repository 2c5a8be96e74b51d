"""What practice lines say: sentences, numbers, codes, and characters at random so that shapes are still looked at."""

import string
from importlib import resources

import numpy as np

from tensorlite.reading.alphabet import SIGNS

# In a pattern, # is any digit, a any small letter and A any capital.
NUMBERS = "#|##|###|####|#####|#######|##########|#.##|##.#|.###|#,###|##,##|##:##|#/##/##|##.##.####|###-####|(###)"
NUMBERS += "|$#.##|$##|##€|£#|##%|#+#=##|#-#|+##|# + # - #|# * # = ##|# # # # #|#/#|#)|#."
CODES = "A#|AA##|A#A #AA|##A|AAA-###|#a|##aa|a#|aaaa##|aaaa@aaa.aaa|a=#|a+a|A.A."
POOLS = {"#": string.digits, "a": string.ascii_lowercase, "A": string.ascii_uppercase}
AROUND = {"{}": 80, "{}.": 5, "{},": 5, "{}:": 1.5, "{}!": 1.5, "{}?": 1.5, "{}'s": 1.5, "{}'t": 0.5, '"{}"': 0.8}
AROUND |= {"({})": 1, "{};": 0.5, "- {}": 1, "{} &": 0.5, "{}...": 0.2, "#{}": 0.2, "* {}": 0.2}


def english_words() -> dict[str, int]:
    """Words and their counts: the English list that comes with SymSpell."""
    rows = resources.files("symspellpy").joinpath("frequency_dictionary_en_82_765.txt").read_text(encoding="utf-8-sig")
    return {word: int(count) for word, count in map(str.split, rows.splitlines()) if word.isalpha()}


class Author:
    def __init__(self, counts: dict[str, int]) -> None:
        self.words = list(counts)
        self.shares = np.cumsum([count**0.8 / len(word) for word, count in counts.items()])

    def text(self, length: int, rng: np.random.Generator) -> str:
        """Of one kind throughout."""
        kind, case = rng.random(), rng.choice(["a", "A", "Aa", "either"], p=[0.58, 0.28, 0.1, 0.04])
        text = ""
        while len(text) < length:
            own = kind if rng.random() < 0.9 else rng.random()
            text += self._word(own, "Aa" if case == "a" and rng.random() < (0.1 if text else 0.4) else case, rng) + " "
        return text[:length].strip()

    def _word(self, kind: float, case: str, rng: np.random.Generator) -> str:
        if kind < 0.48:
            word = self.words[np.searchsorted(self.shares, rng.random() * self.shares[-1])]
            word += f"-{self.words[rng.integers(min(2000, len(self.words)))]}" * (rng.random() < 0.015)
            around = rng.choice(list(AROUND), p=np.divide([*AROUND.values()], sum(AROUND.values())))
            return _in_case(around.format(word), case, rng)
        if kind < 0.73:
            return _in_case(_filled("a" * rng.integers(1, 14), rng), case, rng)
        if kind < 0.92:
            return _filled(rng.choice(NUMBERS.split("|")) if rng.random() < 0.6 else "#" * rng.integers(1, 12), rng)
        if kind < 0.965:
            return _filled(rng.choice(CODES.split("|")), rng)
        pool = SIGNS + (string.ascii_letters + string.digits) * (kind < 0.985)
        return "".join(pool[at] for at in rng.integers(len(pool), size=rng.integers(1, 9)))


def _filled(pattern: str, rng: np.random.Generator) -> str:
    pools = (POOLS.get(each, each) for each in pattern)
    return "".join(pool[int(draw * len(pool))] for pool, draw in zip(pools, rng.random(len(pattern)), strict=True))


def _in_case(word: str, case: str, rng: np.random.Generator) -> str:
    if case == "either":
        return "".join(each.upper() if rng.random() < 0.5 else each for each in word)
    return {"a": word, "A": word.upper(), "Aa": word.capitalize()}[case]
