"""The random part of a summary, which keeps the difference between two answers from being one patient's record.

It is drawn from a secret that changes with every write. So a repeated request gets the same answer from every worker,
and cannot average the noise away, while storing one patient changes the noise of every answer.
"""

import random
from typing import NamedTuple

from app.indexing.serving import ServingState

MIN_LEFT_OUT = 5  # patients of a cohort
MAX_OFFSET = 3  # encounters


def sample_size(cohort: int) -> int:
    """A tenth of a cohort is left out of its summary.

    >>> [sample_size(n) for n in (0, 16, 50, 200)]
    [0, 11, 45, 180]
    """
    return max(0, cohort - max(MIN_LEFT_OUT, cohort // 10))


class Noise(NamedTuple):
    secret: int
    encounters: int  # how many are stored

    @classmethod
    def of(cls, serving: ServingState) -> "Noise":
        """The id of the store's last write is random, and is never shown to a caller."""
        return cls(serving.state.write_id, serving.population.encounters)

    def sample(self, rows: list[int]) -> list[int]:
        """The rows that are summarized. A cohort that differs in any row gets an independent draw."""
        rows = sorted(rows)
        return random.Random(f"{self.secret} {rows}").sample(rows, sample_size(len(rows)))

    def offset(self, name: str) -> float:
        """What to add to a count among all stored encounters."""
        return random.Random(f"{self.secret} {name}").uniform(-MAX_OFFSET, MAX_OFFSET)
