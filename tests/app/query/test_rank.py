import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from app.query.rank import LEADING_PLACES, _places


def naive(scores, groups, count, taken=()):
    best = {}
    for row in sorted(range(len(scores)), key=lambda row: -scores[row]):
        best.setdefault(groups[row], row)
    return [row for group, row in best.items() if group not in taken][:count]


@given(st.integers(0, 200), st.integers(1, 60), st.integers(1, 100), st.integers(0, 2**32))
def test_places_are_those_of_a_plain_sort(rows, patients, count, seed):
    random = np.random.default_rng(seed)
    lead, likeness = random.integers(1, 20, (2, rows)).astype(np.float32) / 20  # with many ties
    groups = random.integers(patients, size=rows)
    leaders = naive(lead, groups, min(count, LEADING_PLACES))
    places, similarities = _places(lead, likeness, groups, count)
    assert places.tolist() == leaders + naive(likeness, groups, count - len(leaders), groups[leaders])
    assert similarities[: len(leaders)].tolist() == lead[leaders].tolist()
    assert (np.diff(similarities) <= 0).all()
