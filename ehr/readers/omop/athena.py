"""A download from OHDSI's Athena, cut down to what rolls drugs up to ATC and SNOMED CT diagnoses to ICD."""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ehr.encounter import MAX_TEXT
from ehr.errors import NearcaseError
from ehr.readers.exports import each_row, find_tables
from ehr.readers.omop.vocabulary import concept_code
from ehr.readers.reading import Reading
from ehr.terminology.codes import system_of
from ehr.terminology.drugs import drug_by_name
from ehr.terminology.trees import Concept, Terminology

_ICD = ("ICD10CM", "ICD10", "ICD9CM")  # in order of preference
_TITLED = {("ATC", "Drug"), ("SNOMED", "Condition"), ("LOINC", "Measurement")}
# How well a relationship picks a drug's class. Lower is better, and CONCEPT_ANCESTOR comes last.
_TO_ATC = {"RxNorm - ATC": 0, "RxNorm - ATC pr lat": 1, "RxNorm - ATC name": 2, "Mapped from": 3}
_FROM_ATC = {"ATC - RxNorm": 0, "ATC - RxNorm pr lat": 1, "ATC - RxNorm name": 2, "Maps to": 3}
_ANCESTOR = 4
_LOCAL = tuple(f"atc:{start}" for start in ("A01", "A07", "C05", "D", "G01", "M02", "R01", "R02", "S"))
_COMBINED = re.compile(r" and | with |combination| / ")


class Row(NamedTuple):
    code: str
    title: str
    vocabulary: str
    titled: bool  # worth keeping for its title alone


def _common_icd(codes: list[str], terminology: Terminology) -> str:
    """Many ICD codes map to one SNOMED CT concept. It maps back to what those of the commonest category share."""
    system = min(map(system_of, codes), key=[name.lower() for name in _ICD].index)
    categories = defaultdict(list)
    for code in sorted(codes):
        if system_of(code) == system:
            categories[code.partition(".")[0]].append(code)
    members = max(categories.values(), key=len)
    lines = [terminology.lineage(code) for code in members]
    return next((node for node in lines[0] if all(node in line for line in lines)), members[0])


class _Download:
    def __init__(self) -> None:
        self.rows: dict[str, Row] = {}
        self.classes: dict[str, tuple[tuple[int, ...], str]] = {}  # drug: misfit, ATC code
        self.products: dict[str, str] = {}  # package or retired drug: standard drug
        self.icd: defaultdict[str, list[str]] = defaultdict(list)
        self.parents: defaultdict[str, list[str]] = defaultdict(list)

    def concept(self, key: str, vocabulary: str, text: str, title: str, domain: str) -> None:
        titled = (vocabulary, domain) in _TITLED
        wanted = titled or vocabulary in ("NDC", "RxNorm", *_ICD) or (vocabulary, domain) == ("SNOMED", "Observation")
        if wanted and (code := concept_code(vocabulary, text)):
            self.rows[key] = Row(code, "" if vocabulary == "NDC" else title[:MAX_TEXT], sys.intern(vocabulary), titled)

    def classify(self, atc_key: str, drug_key: str, fit: int = _ANCESTOR) -> None:
        """Of a drug's several ATC codes: the most specific, a combination only for a combination, a systemic use."""
        atc, drug = self.rows.get(atc_key), self.rows.get(drug_key)
        if atc and drug and (atc.vocabulary, drug.vocabulary) == ("ATC", "RxNorm"):
            mismatch = bool(_COMBINED.search(atc.title)) != bool(_COMBINED.search(drug.title))
            choice = (-len(atc.code), fit > 0 and mismatch, fit, atc.code.startswith(_LOCAL)), atc.code
            self.classes[drug_key] = min(choice, self.classes.get(drug_key, choice))

    def relationship(self, first: str, second: str, kind: str, invalid: str) -> None:
        if invalid.strip() or first == second or first not in self.rows or second not in self.rows:
            return
        if kind in _TO_ATC:
            self.classify(second, first, _TO_ATC[kind])
        elif kind in _FROM_ATC:
            self.classify(first, second, _FROM_ATC[kind])
        source, target = self.rows[first], self.rows[second]
        if kind == "Maps to" and target.vocabulary == "RxNorm" and source.vocabulary != "ATC":
            self.products[first] = second
        elif kind == "Maps to" and target.vocabulary == "SNOMED" and source.vocabulary in _ICD:
            self.icd[second].append(source.code)
        elif kind == "Is a" and source.vocabulary == "SNOMED":
            self.parents[first].append(second)

    def concepts(self, terminology: Terminology) -> Iterator[Concept]:
        names: dict[str | None, str] = {}
        for key in sorted(self.classes, key=lambda key: len(self.rows[key].title)):  # an ingredient's is the shortest
            names.setdefault(drug_by_name(self.rows[key].title), self.classes[key][1])
        names.pop(None, None)
        yield from (Concept(name, maps_to=target) for name, target in names.items() if name)
        # A combination code, such as I11.0, maps to each of its parts, and stands for none where another code does.
        parts = Counter(code for codes in self.icd.values() for code in codes)
        for key, row in self.rows.items():
            drug, target = self.products.get(key, key), None
            if self.rows[drug].vocabulary == "RxNorm":
                target = (
                    self.classes[drug][1] if drug in self.classes else names.get(drug_by_name(self.rows[drug].title))
                )
            elif codes := self.icd.get(key):
                target = _common_icd([code for code in codes if parts[code] == 1] or codes, terminology)
            mapped = (self.rows[parent].code for parent in self.parents.get(key, ()) if parent in self.icd)
            parent = None if target else min(mapped, default=None)
            if target or row.titled:
                yield Concept(row.code, row.title or None, parent, target)
            if (target or parent) and row.vocabulary != "NDC":  # for an export that comes without its vocabulary
                yield Concept(f"omop:{key}", row.title, parent, target)


def read_athena(folder: Path, reading: Reading) -> Iterator[Concept]:
    tables = find_tables(sorted(folder.iterdir()), ("concept", "concept_relationship", "concept_ancestor"))
    if "concept" not in tables:
        raise NearcaseError("invalid_input", f"{folder}: Expected an Athena download, with CONCEPT.csv")
    download = _Download()
    for name, columns, take in (
        ("concept", "concept_id vocabulary_id concept_code concept_name domain_id", download.concept),
        ("concept_relationship", "concept_id_1 concept_id_2 relationship_id; invalid_reason", download.relationship),
        ("concept_ancestor", "ancestor_concept_id descendant_concept_id", download.classify),
    ):
        each_row(tables.get(name, ()), columns, reading, take)
    return download.concepts(reading.terminology)
