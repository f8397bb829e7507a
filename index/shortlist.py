"""The rows that are worth re-ranking."""

import numpy as np

from index.mask import Where
from index.rows import Bytes, Hits
from index.search import Index


def shortlist(index: Index, bits: Bytes, n: int, groups: int, where: Where) -> Hits:
    """The first n hits, with n doubled until they hold `groups` distinct groups or every row that passes."""
    n = max(n, 1)
    while True:
        hits = index.search(bits, n, where)
        ordered = np.sort(hits.groups)
        if len(hits) < n or 1 + np.count_nonzero(ordered[1:] != ordered[:-1]) >= groups:
            return hits
        n *= 2
