"""Letting neighbours decide between characters that look alike: 0 or o, 5 or s, C or c, n or u.

Each word is of a hidden kind, such as a number or a word in capitals, which tends to be that of the word before. A kind
says what may follow what. Only English words prefer some letters to others, so random letters go by their shapes.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorlite.reading.alphabet import SIGNS, base_letter

START, SMALL, CAPITAL, DIGIT, SIGN = range(5)  # what a character is; START stands before a word
ORDER, EDGE = 4, 26  # letters in a sequence; the number of a word's edge, after those of a to z
SEQUENCES = "language/sequences"  # the name of their table in the line network's file
STEPS = 16  # of a stored log-probability, to a nat
TRUST, HABIT = 0.75, 0.6  # the weights of the sequences and of what follows what; the network knows some of both
BEAM, CANDIDATES, LEAST = 48, 8, 1e-5
STAYS = 0.75  # the chance that a word keeps the last one's kind, or else it is drawn afresh
SIGN_SHARES = dict.fromkeys(".,-", 1.0) | dict.fromkeys(":'!?+=", 0.5) | dict.fromkeys('"()/@&%$€£#*;', 0.2)
RARE_SIGN = 0.03


class Kind(NamedTuple):
    """`follows` has a row for what precedes: a start, a small letter, a capital, a digit or a sign. Its columns weigh
    the last four. They are no probabilities, since the network already knows that capitals and signs are rare."""

    share: float
    english: bool
    follows: tuple[tuple[float, ...], ...]


_PROSE = (
    (0.55, 0.42, 1e-4, 0.1),
    (0.94, 0.004, 1e-4, 0.4),
    (0.94, 0.02, 1e-4, 0.3),
    (0.1, 0.01, 0.1, 0.1),
    (0.7, 0.3, 0.01, 0.2),
)
_CAPITALS = (
    (0.001, 0.97, 1e-4, 0.1),
    (0.01, 0.9, 1e-4, 0.3),
    (0.002, 0.95, 1e-4, 0.4),
    (0.01, 0.1, 0.1, 0.1),
    (0.005, 0.8, 0.01, 0.2),
)
_NUMBER = (
    (1e-4, 1e-4, 0.93, 0.3),
    (0.1, 0.01, 0.1, 0.1),
    (0.01, 0.1, 0.1, 0.1),
    (0.001, 0.001, 0.9, 0.5),
    (0.001, 0.001, 0.9, 0.1),
)
_CODE = (
    (0.2, 0.4, 0.4, 0.05),
    (0.2, 0.01, 0.6, 0.2),
    (0.01, 0.4, 0.55, 0.2),
    (0.25, 0.35, 0.4, 0.2),
    (0.1, 0.4, 0.5, 0.1),
)
_ANY = (
    (0.3, 0.3, 0.2, 0.2),
    (0.8, 0.04, 0.08, 0.15),
    (0.1, 0.7, 0.14, 0.15),
    (0.08, 0.08, 0.76, 0.15),
    (0.1, 0.1, 0.1, 0.7),
)
KINDS = (
    Kind(0.41, True, _PROSE),
    Kind(0.13, True, _CAPITALS),
    Kind(0.1, False, _PROSE),
    Kind(0.08, False, _CAPITALS),
    Kind(0.18, False, _NUMBER),
    Kind(0.06, False, _CODE),
    Kind(0.04, False, _ANY),
)


def letter_sequences(counts: dict[str, int]) -> np.ndarray:
    """From words and their counts, the surprise at each letter or end after the last three: uint8 (27³, 27).

    Each order is smoothed with the one below it, as Witten and Bell do.
    """
    seen, rarest = np.zeros((EDGE + 1,) * ORDER), min(counts.values())
    for word, count in counts.items():
        letters = [EDGE] * (ORDER - 1) + [ord(each) - ord("a") for each in word] + [EDGE]
        for at in range(len(word) + 1):
            seen[tuple(letters[at : at + ORDER])] += (count / rarest) ** 0.7
    chances = np.full(EDGE + 1, 1 / (EDGE + 1))
    for order in range(1, ORDER + 1):
        own = seen.sum(axis=tuple(range(ORDER - order)))
        novelty = 20 * (own > 0).sum(axis=-1, keepdims=True).clip(1)
        chances = (own + novelty * chances) / (own.sum(axis=-1, keepdims=True) + novelty)
    return (-STEPS * np.log(chances)).round().clip(max=255).astype(np.uint8).reshape(-1, EDGE + 1)


@functools.cache
def _traits(names: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What each character is, its letter's number or EDGE, and its log-weights (kinds, what precedes, characters)."""
    bases = [base_letter(name) for name in names]
    sorts = np.array(
        [
            SMALL if each.islower() else CAPITAL if each.isupper() else DIGIT if each.isdigit() else SIGN
            for each in bases
        ]
    )
    letters = np.array([ord(each.lower()) - ord("a") if each.isascii() and each.isalpha() else EDGE for each in bases])
    shares = np.where(sorts == SIGN, [SIGN_SHARES.get(name, RARE_SIGN if name in SIGNS else 1) for name in names], 1)
    follows = HABIT * np.log([kind.follows for kind in KINDS])[:, :, sorts - 1]
    return (
        sorts,
        letters,
        follows + np.log(shares) * np.array([kind.follows is not _ANY for kind in KINDS])[:, None, None],
    )


def in_context(words: Sequence[np.ndarray], names: tuple[str, ...], sequences: np.ndarray) -> list[np.ndarray]:
    """Revise each word's (places, names + 1) probabilities. The last column is that of no character at all."""
    found = [_spellings(word, names, sequences) for word in words]
    weights = [np.exp(scores - scores.max()) for _, scores in found]
    fits, shares = np.array([each.sum(axis=0) for each in weights]), np.array([kind.share for kind in KINDS])
    moves = STAYS * np.eye(len(KINDS)) + (1 - STAYS) * shares
    before, after = np.tile(shares, (len(words), 1)), np.ones((len(words), len(KINDS)))
    for at in range(1, len(words)):
        before[at] = (belief := before[at - 1] * fits[at - 1]) / belief.sum() @ moves
        after[-at - 1] = moves @ ((belief := after[-at] * fits[-at]) / belief.sum())
    revised = []
    for word, (choices, _), weight, support in zip(words, found, weights, before * after, strict=True):
        chances = 1e-4 * word  # so that a guess that left the beam keeps its rank
        np.add.at(chances, (np.arange(len(word)), choices), (weight @ support / (weight @ support).sum())[:, None])
        revised.append(chances / chances.sum(axis=1, keepdims=True))
    return revised


def _spellings(word: np.ndarray, names: tuple[str, ...], sequences: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The likeliest choices (spellings, places), and their log-weights as each kind of word (spellings, kinds)."""
    sorts, letters, follows = _traits(names)
    english, shares = np.array([kind.english for kind in KINDS]), np.log([kind.share for kind in KINDS])
    fresh = len(sequences) - 1  # the context of three edges

    def surprise(context: np.ndarray, letter: np.ndarray | int) -> np.ndarray:
        """Over that of a letter at random. Nothing ends where no word has begun."""
        gain = TRUST * (np.log(EDGE) - sequences[context, letter] / STEPS - 1.3 * np.equal(letter, EDGE))
        return np.asarray(np.where((context == fresh) & (letter == EDGE), 0, gain)[..., None] * english)

    choices, scores = np.zeros((1, 0), int), np.zeros((1, len(KINDS)))
    context, last = np.array([fresh]), np.array([START])
    for chances in word:
        options = np.argsort(-chances, kind="stable")[:CANDIDATES]
        options = options[chances[options] >= LEAST * chances.max()]
        old, new = np.repeat(np.arange(len(scores)), len(options)), np.tile(options, len(scores))
        there, named = new < len(names), new.clip(max=len(names) - 1)
        gains = follows[:, last[old], named].T + surprise(context[old], letters[named])
        scores = scores[old] + np.log(chances[new])[:, None] + gains * there[:, None]
        moved = np.where(letters[named] == EDGE, fresh, context[old] * (EDGE + 1) % len(sequences) + letters[named])
        behind = (scores - scores.max(axis=0)) + 0.5 * (scores + shares).max(axis=0)  # each kind keeps its best
        kept = np.argsort(-behind.max(axis=1), kind="stable")[:BEAM]
        context, last = np.where(there, moved, context[old])[kept], np.where(there, sorts[named], last[old])[kept]
        choices, scores = np.column_stack([choices[old], new])[kept], scores[kept]
    return choices, scores + surprise(context, EDGE)
