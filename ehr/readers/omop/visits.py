"""The table VISIT_OCCURRENCE."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache

import polars as pl

from ehr.readers.columnar import Export
from ehr.readers.kinds import kind_in_words
from ehr.readers.omop.lookup import Concepts, concept_id
from ehr.readers.omop.standard import DIED, KINDS, ROOTS, STILL_PATIENT
from ehr.readers.omop.times import read_time, unknown
from ehr.readers.tables.mapping import load_mapping
from ehr.timeline.as_of import Coverage
from ehr.timeline.facts import Unit, Visit

_DISCHARGE = ("discharged_to_concept_id", "discharged_to_source_value")
_COLUMNS = (
    "visit_occurrence_id person_id visit_start_date|visit_start_datetime; visit_start_datetime visit_end_date "
    "visit_end_datetime visit_concept_id visit_type_concept_id discharged_to_concept_id|discharge_to_concept_id "
    "discharged_to_source_value|discharge_to_source_value"
)
_SAYS_DIED = re.compile(r"(?i)(\d+\W+)?(patient )?(expired|died|dead|deceased|death)\b.*|exp")
_SAYS_STILL_HERE = re.compile(r"(?i)(\d+\W+)?still (an? )?(in-?)?patient\b.*")
_LONG = pl.duration(days=2)


def _kinds_by_ancestor(export: Export) -> dict[int, str]:
    kinds: dict[int, str] = {}
    pairs: list[tuple[int, int]] = []
    for rows in export.rows("concept_ancestor", "ancestor_concept_id descendant_concept_id"):
        ids = rows.frame.select(pl.col("ancestor_concept_id", "descendant_concept_id").cast(pl.Int64, strict=False))
        pairs += ids.filter(pl.col("ancestor_concept_id").is_in(list(ROOTS))).rows()
    for root, concept in sorted(pairs, key=lambda pair: list(ROOTS).index(pair[0])):
        kinds.setdefault(concept, ROOTS[root])
    return kinds


def read_visits(export: Export, concepts: Concepts, coverage: Coverage) -> Iterator[Unit]:
    summary = export.reading.summary
    mapped = load_mapping(export.reading.options.mapping).classes
    by_ancestor = cache(lambda: _kinds_by_ancestor(export))  # a large table, and seldom needed
    long: Counter[str] = Counter()

    def kind(text: str) -> tuple[str, str | None]:
        key = concept_id(text, "visit_concept_id")
        found, concept = mapped.get(str(key)) or KINDS.get(key), concepts.get(key)
        if concept and not found:
            found = by_ancestor().get(key) or kind_in_words(concept.title or "")
        return str(key), found

    def ending(type_id: str, discharge_id: str, text: str) -> tuple[bool, bool]:
        """Whether the visit is still going on, and whether it ended in death. A site's own code says neither."""
        key = concept_id(discharge_id, _DISCHARGE[0])
        concept = concepts.get(key)
        words = (concept and concept.title) or ("" if key in KINDS else text)
        ongoing = STILL_PATIENT in (concept_id(type_id, "visit_type_concept_id"), key)
        return ongoing or bool(_SAYS_STILL_HERE.fullmatch(words)), key in DIED or bool(_SAYS_DIED.fullmatch(words))

    for rows in export.rows("visit_occurrence", _COLUMNS):
        rows.ids("visit_occurrence_id", "person_id", required=True)
        read_time(rows, "visit_start", "start")
        read_time(rows, "visit_end", "end")
        rows.require("start", "visit_start_date")
        rows.derive(("visit_concept_id",), kind, {"concept": pl.String, "kind": pl.String})
        rows.derive(("visit_type_concept_id", *_DISCHARGE), ending, {"ongoing": pl.Boolean, "died": pl.Boolean})
        rows.add(
            end=pl.when(~pl.col("ongoing")).then("end"),
            died=pl.when(not rows.absent.issuperset(_DISCHARGE)).then("died"),
        )
        for concept, count in (
            rows.frame.filter(pl.col("kind").is_null()).group_by("concept").len().sort("concept").rows()
        ):
            summary.leave_out("kinds of visits whose concept is unknown: map it under [classes]", count, concept)
        lasting = (pl.col("end") - pl.col("start") > _LONG) & ~unknown("end") & ~unknown("start")
        long.update(rows.frame.filter(lasting & (pl.col("kind") == "emergency"))["concept"])
        for row, key, patient, start, end, sort, died, ongoing in rows.tuples(
            "row", "visit_occurrence_id", "person_id", "start", "end", "kind", "died", "ongoing"
        ):
            if "observation_period" in export.tables:
                coverage.note(start, key)
            visit = Visit(key, start, end, sort, died, ongoing=ongoing)
            yield Unit(f"visit_occurrence/{key}", patient, [visit], rows.place(row), whole=export.complete)
    for concept, count in long.items():
        advice = (
            f'If they are stays, use --from omop with a --mapping that has {concept} = "inpatient" under [classes].'
        )
        summary.warn(f"Emergency visits (concept {concept}) that last over two days: {count:,}. {advice}")
