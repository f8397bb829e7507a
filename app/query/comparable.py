"""Who a clinician could count as a like case. The rule is a filter, so the index can find every such patient."""

import math

from index.where import EVERYTHING, MAX_QUORUM, Quorum, Where
from model.retrieval.emphasis import Diagnoses
from model.retrieval.facts import ADULT, CHILD, IS_ADULT, IS_CHILD, term
from model.retrieval.retriever import Query

ABOUT_HALF = 0.45
_MOST_CATEGORIES = 32  # of a longer unranked list, the rarest count


def peers(query: Query) -> Where:
    """A child is never comparable with an adult. Someone of unknown age, or in between, is comparable with both."""
    age = query.encounter.get("age", math.nan)
    return Where(none_of=(IS_ADULT,)) if age < CHILD else Where(none_of=(IS_CHILD,)) if age >= ADULT else EVERYTHING


def like_diagnoses(diagnoses: Diagnoses) -> Where:
    """The principal diagnosis's category or, where there are no ranks, about half of the categories by rarity."""
    codes, ranked = diagnoses
    if not codes:
        return EVERYTHING
    rarities = {term(code.keys[-1]): code.category_rarity for code in (codes[:1] if ranked else codes)}
    if len(rarities) == 1:
        return Where(any_of=(tuple(rarities),))
    rarest = sorted(rarities, key=lambda category: (-rarities[category], category))[:_MOST_CATEGORIES]
    return Where(quorums=(quorum({category: rarities[category] for category in rarest}, ABOUT_HALF),))


def quorum(weights: dict[int, float], share: float) -> Quorum:
    """The rows whose terms make up this share of the weights."""
    scale = (MAX_QUORUM - len(weights) / 2) / (share * sum(weights.values()))
    whole = {own: max(1, round(weight * scale)) for own, weight in weights.items()}
    return Quorum(whole, min(math.ceil(share * sum(whole.values())), MAX_QUORUM))
