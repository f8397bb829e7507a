"""Terminology tables: a plain one of codes and their parents and mappings, Athena, or the NDC Directory."""

import csv
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from ehr.encounter import MAX_TEXT
from ehr.errors import NearcaseError
from ehr.readers.exports import each_row
from ehr.readers.files import head, suffix
from ehr.readers.omop.athena import read_athena
from ehr.readers.omop.vocabulary import concept_code
from ehr.readers.reading import BadValue, Reading, ReadOptions, Summary
from ehr.readers.sheets import WORKBOOKS, column_key, sheets
from ehr.terminology import directory
from ehr.terminology.codes import normalize, system_of
from ehr.terminology.drugs import drug_by_name
from ehr.terminology.trees import Concept, Terminology

_PLAIN = "code; title|name|display parent maps_to|mapping|map_to"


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
        concepts.append(
            Concept(code, " ".join(title.split()) or None, _code(parent, "parent"), _code(target, "maps_to"))
        )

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


def _products(path: Path) -> str | None:
    """The text of the NDC Directory's product.txt, if the path is that file, its folder or its archive."""
    place = zipfile.Path(path) if suffix(path) == ".zip" and zipfile.is_zipfile(path) else path
    file = place / "product.txt" if place.is_dir() else place
    if not file.is_file():
        return None
    with file.open("rb") as stream:
        header = stream.readline(1000)
        return (header + stream.read()).decode("latin-1") if b"\tSUBSTANCENAME\t" in header else None


def _directory(path: Path, text: str) -> Iterator[Concept]:
    rows = csv.DictReader(text.split("\n"), delimiter="\t", quoting=csv.QUOTE_NONE, restval="")
    try:
        products = [directory.Product(*(row[name] for name in directory.COLUMNS)) for row in rows]
    except (KeyError, csv.Error) as error:
        raise NearcaseError("invalid_input", f"{path}: Not the FDA's product.txt as it is published: {error}") from None
    return directory.additions(directory.condense(products))


def read_concepts(path: Path) -> Iterator[Concept]:
    """The concepts of a plain table, of an Athena download (its folder or its CONCEPT.csv), or of the NDC Directory."""
    if products := _products(path):
        yield from _directory(path, products)
        return
    reading = Reading(ReadOptions(), Summary(), Terminology())
    text = path.is_file() and suffix(path) not in {*WORKBOOKS, ".parquet"}
    if path.is_dir() or (text and "vocabulary_id" in head(path).partition("\n")[0].lower()):
        concepts = read_athena(path if path.is_dir() else path.parent, reading)
    else:
        concepts = _plain(path, reading)
    if not (first := next(concepts, None)):
        raise NearcaseError("invalid_input", f"{path}: No concepts found")
    yield first
    yield from concepts
