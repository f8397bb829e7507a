"""Filters, as conditions on a row's terms and values."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from index.rows import Ints

# One term, or all the terms from a lowest to a highest. A term that ends in a number's bits makes that a range test.
Terms = tuple[int | tuple[int, int], ...]
MAX_QUORUM = 64


class Quorum(NamedTuple):
    """A row passes if the weights of the terms that it has add up to `needed`, which is from 1 to `MAX_QUORUM`."""

    weights: dict[int, int]
    needed: int


class Where(NamedTuple):
    """What a row needs in order to be found. Every part must hold."""

    any_of: tuple[Terms, ...] = ()  # one term from each set, so an empty set passes nothing
    none_of: Terms = ()
    ranges: tuple[tuple[int, float, float], ...] = ()  # column, low, high: inclusive, and NaN fails
    not_group: int | None = None
    quorums: tuple[Quorum, ...] = ()

    @property
    def needs_mask(self) -> bool:
        return bool(self.any_of or self.none_of or self.ranges or self.quorums)

    def __and__(self, more: "Where") -> "Where":
        """Both filters at once. Only one of them may name a group."""
        return Where(
            self.any_of + more.any_of,
            self.none_of + more.none_of,
            self.ranges + more.ranges,
            more.not_group if self.not_group is None else self.not_group,
            self.quorums + more.quorums,
        )

    def term_sets(self) -> Ints:
        """Each set as its length and then its spans, lowest term first: those of `any_of`, and last `none_of`."""
        words: list[int] = []
        for terms in (*self.any_of, self.none_of):
            words.append(2 * len(terms))
            for span in spans(terms):
                words += span
        return np.array(words, np.int64)


def spans(terms: Terms) -> Iterator[tuple[int, int]]:
    return (term if isinstance(term, tuple) else (term, term) for term in terms)


EVERYTHING = Where()
