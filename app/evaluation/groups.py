"""The groups of patients within which each answer is also scored, to show for whom it can be trusted."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain, compress
from typing import NotRequired

import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypedDict

from app.evaluation.comparison import Compared, Scores, compare
from ehr.encounter import Encounter, Record
from model.likeness import RARE
from model.metrics import Score

AGE_BANDS = {"0-17": (0, 18), "18-44": (18, 45), "45-64": (45, 65), "65-79": (65, 80), "80+": (80, 151)}
HISTORY_BANDS = {"none": (0, 1), "1": (1, 2), "2-4": (2, 5), "5+": (5, np.inf)}

Members = Mapping[str, NDArray[np.bool_]]  # for each group, whether each query is in it


class Group(TypedDict):
    """`means` are figures that have no baseline, such as the mean risk that was stated and the one observed."""

    group: str
    queries: int
    metrics: dict[str, Compared]
    means: dict[str, float | None]
    bias_interval: NotRequired[list[float] | None]  # in a `Forecast` only


class Forecast(TypedDict):
    """How well cohorts of the default size predict one thing. `bias_interval` is that of `predicted` - `observed`.

    Each group has the metric `skill`, and the means `predicted` and `observed`.
    """

    skill: Compared
    predicted: float | None
    observed: float | None
    bias_interval: list[float] | None
    groups: list[Group]


class Grouping:
    """Sorts test encounters by sex, age, the rarity of their main diagnosis, and their number of earlier encounters.

    `tested` has every record of the test patients, each patient's in order.
    """

    def __init__(self, stored: Sequence[Record], tested: Sequence[Record]) -> None:
        self._listed = Counter(chain.from_iterable(record.get("diagnoses", ()) for record in stored))
        self._earlier: dict[tuple[str, str], int] = {}
        seen: Counter[str] = Counter()
        for record in tested:
            self._earlier[record["patient_id"], record["encounter_id"]] = seen[record["patient_id"]]
            seen[record["patient_id"]] += 1

    def _holders(self, encounter: Encounter) -> float:
        """How many stored records list the principal diagnosis or, where there are no ranks, the rarest."""
        codes = encounter.get("diagnoses", [])[: 1 if encounter.get("diagnoses_ranked", True) else None]
        return min(map(self._listed.__getitem__, codes), default=np.nan)

    def members(self, queries: Sequence[Record]) -> Members:
        sexes = np.array([query.get("sex", "unknown") for query in queries])
        ages = np.array([query.get("age", np.nan) for query in queries], float)
        holders = np.array(list(map(self._holders, queries)), float)
        earlier = np.array([self._earlier[query["patient_id"], query["encounter_id"]] for query in queries])
        members = {f"Sex: {sex}": sexes == sex for sex in sorted(set(sexes))}
        members |= {f"Age: {band}": (low <= ages) & (ages < high) for band, (low, high) in AGE_BANDS.items()}
        members["Age: unknown"] = np.isnan(ages)
        members |= {"Main diagnosis: rare": holders <= RARE, "Main diagnosis: none": np.isnan(holders)}
        for band, (low, high) in HISTORY_BANDS.items() if earlier.any() else ():
            members[f"Earlier encounters: {band}"] = (low <= earlier) & (earlier < high)
        return members


def by_group(scores: Scores, means: Mapping[str, Score], patients: Sequence[str], members: Members) -> list[Group]:
    groups: list[Group] = []
    for name, inside in members.items():
        if inside.any():
            own = {method: {m: score.among(inside) for m, score in rest.items()} for method, rest in scores.items()}
            metrics = compare(own, list(compress(patients, inside)))
            figures = {figure: score.among(inside).mean() for figure, score in means.items()}
            groups.append({"group": name, "queries": int(inside.sum()), "metrics": metrics, "means": figures})
    return groups


def forecast(
    skill: Score, predicted: Score, observed: Score, patients: Sequence[str], members: Members
) -> Forecast | None:
    """`skill` is the gain on the overall figure. `predicted` and `observed` have the same weights."""
    scores = {"model": {"skill": skill}, "overall": {"skill": skill - skill}}
    if not (compared := compare(scores, patients)):
        return None
    counted = {name: inside & (skill.weights > 0) for name, inside in members.items()}
    bias, groups = (
        predicted - observed,
        by_group(scores, {"predicted": predicted, "observed": observed}, patients, counted),
    )
    for group in groups:
        inside = counted[group["group"]]
        group["bias_interval"] = bias.among(inside).interval(list(compress(patients, inside)))
    return {
        "skill": compared["skill"],
        "predicted": predicted.mean(),
        "observed": observed.mean(),
        "bias_interval": bias.interval(patients),
        "groups": groups,
    }
