"""Terminology tables: a plain one of codes, titles, parents and mappings, or a download from OHDSI's Athena."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from ehr.codes import normalize, system_of
from ehr.encounter import MAX_TEXT
from ehr.errors import NearcaseError
from ehr.readers.drugs import drug_by_name
from ehr.readers.exports import each_row, find_tables
from ehr.readers.files import head, suffix
from ehr.readers.reading import BadValue, Reading, ReadOptions, Summary
from ehr.readers.sheets import WORKBOOKS, column_key, sheets
from ehr.readers.vocabulary import concept_code
from ehr.terminology import Concept, Terminology

_PLAIN = "code; title|name|display parent maps_to|mapping|map_to"
_DRUGS = ("RxNorm", "RxNorm Extension")
_ICD = ("ICD10CM", "ICD10", "ICD9CM")  # in order of preference
_TITLED = {("ATC", "Drug"), ("SNOMED", "Condition"), ("LOINC", "Measurement")}
# How well a relationship picks a drug's class. Lower is better.
_TO_ATC = {"RxNorm - ATC": 0, "RxNorm - ATC pr lat": 1, "RxNorm - ATC name": 2}
_FROM_ATC = {"ATC - RxNorm": 0, "ATC - RxNorm pr lat": 1, "ATC - RxNorm name": 2, "Maps to": 3}


def _code(text: str, column: str) -> str | None:
    if not text.strip():
        return None
    try:
        code = normalize(text)
    except ValueError:
        raise BadValue(text, "needs its system, as in snomed:42343007", column) from None
    return concept_code("NDC", code[4:]) or code if system_of(code) == "ndc" else code


def _plain(path: Path, reading: Reading) -> Iterator[Concept]:
    concepts: list[Concept] = []
    known = set(_PLAIN.replace(";", "").replace("|", " ").split())
    for sheet in sheets(path, known):
        if not (known - {"code"}) & set(map(column_key, sheet.header)):
            detail = "Expected the columns code, and title, parent or maps_to"
            raise NearcaseError("invalid_input", f"{sheet.place(sheet.header_line)}: {detail}")

    def take(text: str, title: str, parent: str, target: str) -> None:
        if not (code := _code(text, "code")):
            raise NearcaseError("invalid_input", "The cell is empty", "code")
        if any(len(cell) > MAX_TEXT or "\0" in cell for cell in (text, title, parent, target)):
            raise NearcaseError("invalid_input", f"Expected cells of at most {MAX_TEXT:,} characters, with no NUL")
        concepts.append(Concept(code, title.strip() or None, _code(parent, "parent"), _code(target, "maps_to")))

    each_row([path], _PLAIN, reading, take)
    yield from concepts
    yield from _by_name(concepts)


def _by_name(concepts: list[Concept]) -> Iterator[Concept]:
    """Maps the names of drugs too, for rows that have no code, wherever all of a name's products share one code."""
    targets, listed = defaultdict(set), {concept.code for concept in concepts}
    for code, title, _, target in concepts:
        if title and target and system_of(target) == "atc" and (name := drug_by_name(title)) and code != name:
            targets[name].add(target)
    return (Concept(name, maps_to=min(to)) for name, to in targets.items() if len(to) == 1 and name not in listed)


def _common_icd(codes: list[str], terminology: Terminology) -> str | None:
    """Many ICD codes map to one SNOMED CT concept. It maps back to what most of them have in common."""
    system = min(map(system_of, codes), key=[name.lower() for name in _ICD].index)
    categories = defaultdict(list)
    for code in sorted(codes):
        if system_of(code) == system:
            categories[code.partition(".")[0]].append(code)
    if len(categories) == 1 and len(members := next(iter(categories.values()))) > 1:
        # A parent and its only children, such as I10 and I10.0, are the parent.
        lines = [terminology.lineage(code) for code in members]
        return next((node for node in lines[0] if all(node in line for line in lines)), members[0])
    members = max(categories.values(), key=len)
    return members[0] if len(members) == 1 else members[0].partition(".")[0]


def _athena(folder: Path, reading: Reading) -> Iterator[Concept]:
    tables = find_tables(sorted(folder.iterdir()), ("concept", "concept_relationship", "concept_ancestor"))
    if "concept" not in tables:
        raise NearcaseError("invalid_input", f"{folder}: Expected an Athena download, with CONCEPT.csv")
    kept: dict[str, tuple[str, str | None, str]] = {}  # id: code, title, vocabulary
    titled: set[str] = set()
    packages: dict[str, str] = {}
    classes: dict[str, tuple[float, str]] = {}
    icd: defaultdict[str, list[str]] = defaultdict(list)

    def concept(key: str, vocabulary: str, text: str, title: str, domain: str) -> None:
        wanted = (vocabulary, domain) in _TITLED or vocabulary in ("NDC", *_DRUGS, *_ICD)
        if (wanted or (vocabulary, domain) == ("SNOMED", "Observation")) and (code := concept_code(vocabulary, text)):
            kept[key] = code, None if vocabulary in ("NDC", *_ICD) else title[:MAX_TEXT], sys.intern(vocabulary)
            titled.update([key] if (vocabulary, domain) in _TITLED else [])

    def classify(atc: str, drug: str, fit: float) -> None:
        if atc in kept and drug in kept and kept[atc][2] == "ATC" and kept[drug][2] in _DRUGS:
            # Level 5 before the classes above it. Among equals, a systemic class before a local one.
            code = kept[atc][0]
            local = code[4:].startswith(("A01", "A07E", "C05", "D", "G01", "M02", "R01", "R02", "S"))
            choice = fit + 100 * (len("atc:C03CA01") - len(code)) + local / 2, code
            classes[drug] = min(choice, classes.get(drug, choice))

    def relationship(first: str, second: str, kind: str, invalid: str) -> None:
        if invalid.strip() or first not in kept or second not in kept:
            return
        if kind in _TO_ATC:
            classify(second, first, _TO_ATC[kind])
        elif kind in _FROM_ATC:
            classify(first, second, _FROM_ATC[kind])
        if kind == "Maps to" and kept[first][2] in ("NDC", *_DRUGS) and first != second:
            packages[first] = second
        elif kind == "Maps to" and kept[first][2] in _ICD and kept[second][2] == "SNOMED":
            icd[second].append(kept[first][0])

    each_row(tables["concept"], "concept_id vocabulary_id concept_code concept_name domain_id", reading, concept)
    columns = "concept_id_1 concept_id_2 relationship_id; invalid_reason"
    each_row(tables.get("concept_relationship", ()), columns, reading, relationship)
    columns = "ancestor_concept_id descendant_concept_id"
    each_row(tables.get("concept_ancestor", ()), columns, reading, lambda atc, drug: classify(atc, drug, 4))
    names: dict[str, tuple[int, float, str]] = {}
    for key, (code, title, vocabulary) in kept.items():
        chosen = classes.get(key) or classes.get(packages.get(key, ""))
        target = chosen[1] if chosen else _common_icd(icd[key], reading.terminology) if key in icd else None
        if target or key in titled:
            yield Concept(code, title, None, target)
        if target and vocabulary != "NDC":  # for an export that comes without its vocabulary
            yield Concept(f"omop:{key}", title, None, target)
        if chosen and title and (name := drug_by_name(title)):  # the shortest title is the ingredient's
            names[name] = min((len(title), *chosen), names.get(name, (MAX_TEXT + 1, 0, "")))
    yield from (Concept(name, maps_to=target) for name, (_, _, target) in names.items())


def read_concepts(path: Path) -> Iterator[Concept]:
    """The concepts of a plain table, or of an Athena download: its folder, or the CONCEPT.csv in it."""
    reading = Reading(ReadOptions(), Summary(), Terminology())
    text = path.is_file() and suffix(path) not in {*WORKBOOKS, ".parquet"}
    if path.is_dir() or (text and "vocabulary_id" in head(path).partition("\n")[0].lower()):
        concepts = _athena(path if path.is_dir() else path.parent, reading)
    else:
        concepts = _plain(path, reading)
    if not (first := next(concepts, None)):
        raise NearcaseError("invalid_input", f"{path}: No concepts found")
    yield first
    yield from concepts
