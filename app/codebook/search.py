"""An index of names by their words. The more words a name has that were not typed, the more a match costs."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from itertools import chain
from typing import NamedTuple

import numpy as np

from app.codebook.words import JOINING, synonyms, words

# Each word of a name that was not typed costs 1, and these are on the same scale.
_OPTIONAL = 0.02
_SYNONYM = 0.05
_UNFINISHED = 1.2  # a word of which only the start was typed
_BEST = 200
_TYPO = 0.82  # how alike a misspelt word and the right one must be
_VAGUE = JOINING | set(
    words(
        "unspecified nos nec not elsewhere classified otherwise specified disease disorder syndrome condition site "
        "part organism neoplasm uncomplicated stage type mellitus cause episode care nonspecific"
    )
)
# These narrow a disease without making it another one.
_MILD = {
    "acute": 0.4,
    "chronic": 0.45,
    "primary": 0.4,
    "essential": 0.3,
    "idiopathic": 0.5,
    "acquired": 0.3,
    "other": 0.6,
}
_MILD |= dict.fromkeys([*_VAGUE, "without"], _OPTIONAL)
# ICD puts in brackets the words that may or may not apply.
_BRACKETS = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")
_DENIAL = re.compile(r"\b(?:with or without|without|except|not stated as|not specified as|other than)\b[^,]*")


class Term(NamedTuple):
    """One name of a code. `cost` makes it a worse or, below zero, a better choice than its words alone would."""

    code: str
    name: str
    cost: float = 0


def _weights(name: str) -> dict[str, float]:
    """What each word costs if it is not typed. A word after `without` is left out, so that it finds nothing."""
    stated = _DENIAL.sub("without", name)
    bracketed = _BRACKETS.findall(stated)
    optional = dict.fromkeys(words(" ".join(bracketed)), _OPTIONAL) if bracketed else {}
    essential = words(_BRACKETS.sub(" ", stated) if bracketed else stated)
    return optional | {word: _MILD.get(word, 1) for word in essential}


class Index:
    """An inverted index. Its posting lists are stored in the order of their words, so a prefix selects one slice."""

    def __init__(self, terms: Iterable[Term]) -> None:
        self.codes: list[str] = []
        costs: list[float] = []
        holders, weights = defaultdict(list), defaultdict(list)
        for place, (code, name, cost) in enumerate(terms):
            own = _weights(name)
            self.codes.append(code)
            costs.append(cost + sum(own.values()))
            for word, weight in own.items():
                holders[word].append(place)
                weights[word].append(weight)
        self._words = sorted(holders)
        self._costs = np.array(costs)
        self._starts = np.cumsum([0, *(len(holders[word]) for word in self._words)])
        self._holders = np.fromiter(chain(*map(holders.__getitem__, self._words)), np.int32)
        self._weights = np.fromiter(chain(*map(weights.__getitem__, self._words)), np.float32)

    def _slice(self, first: str, beyond: str) -> slice:
        return slice(self._starts[bisect_left(self._words, first)], self._starts[bisect_left(self._words, beyond)])

    def corrected(self, word: str) -> str:
        """The word that a misspelt one is likely to be. Its first letter is taken to be right."""
        first, last = (bisect_left(self._words, start) for start in (word[0], word[0] + "\U0010ffff"))
        own = self._words[first:last]
        if len(word) < 5 or any(other.startswith(word) for other in own):
            return word
        return next(iter(get_close_matches(word, own, 1, _TYPO)), word)

    def find(self, typed: Sequence[str]) -> dict[str, float]:
        """The best codes with a name that has every word, each with its cost. A vague word may be missing."""
        costs, needed = self._costs.copy(), [word for word in typed if word not in _VAGUE] or typed
        for word in dict.fromkeys(typed):
            change = np.full(len(costs), np.inf if word in needed else 0 if word in JOINING else _SYNONYM)
            ways = [] if word.isdigit() or word not in needed else [(word, "\U0010ffff", _UNFINISHED)]
            ways += [*((other, "\0", _SYNONYM) for other in synonyms().get(word, ())), (word, "\0", 0)]
            for start, ending, cost in ways:  # a better way overwrites a worse one
                found = self._slice(start, start + ending)
                change[self._holders[found]] = cost - self._weights[found]
            costs += change
        matches = np.flatnonzero(costs < np.inf) if typed else np.array([], np.intp)
        best = matches[np.argsort(costs[matches], kind="stable")[:_BEST]]
        cheapest: dict[str, float] = {}
        for place, cost in zip(best.tolist(), costs[best].tolist(), strict=True):
            cheapest.setdefault(self.codes[place], cost)
        return cheapest
