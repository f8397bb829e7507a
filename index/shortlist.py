"""The rows that are worth re-ranking."""

from index.kernels.mask import Where
from index.rows import Bytes, Hits
from index.search import Index


def shortlist(index: Index, bits: Bytes, n: int, groups: int, where: Where) -> Hits:
    """The first n hits, with n doubled until they hold `groups` distinct groups or every row that passes."""
    n = max(n, 1)
    while True:
        hits = index.search(bits, n, where)
        # The first few hits nearly always hold enough.
        if len(hits) < n or any(len(set(hits.groups[:some].tolist())) >= groups for some in (2 * groups, n)):
            return hits
        n *= 2
