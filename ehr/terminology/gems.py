"""ICD-9 and ICD-10 codes in each other's terms, by CMS's General Equivalence Mappings (GEMs).

`scripts/gem_tables.py` makes one table for each system. A row has a code, the one node that stands for it in the
other revision, and its own targets. The code and its targets have no system.
"""

from collections.abc import Sequence

from ehr.terminology.codes import ICD, system_of
from ehr.terminology.shipped import table

OTHER_REVISION = {
    "icd9cm": "icd10cm",
    "icd10cm": "icd9cm",
    "icd10": "icd9cm",
    "icd9proc": "icd10pcs",
    "icd10pcs": "icd9proc",
}
_WHO_LENGTH = len("E11.9")  # the WHO's ICD-10 has four characters, which ICD-10-CM extends


def _table_of(system: str) -> str:
    return "icd10cm" if system == "icd10" else system


def _written(value: str, system: str) -> str:
    return f"{system}:{value[:_WHO_LENGTH] if system == 'icd10' and '-' not in value else value}"


def _row(line: Sequence[str], system: str) -> tuple[str, list[str]] | None:
    """The row of a code or, for one that is newer than the GEMs, of its nearest ancestor within the category."""
    source = _table_of(system_of(line[0]))
    if OTHER_REVISION.get(source) != _table_of(system):
        return None
    for node in line:
        value = node.partition(":")[2]
        if node != line[0] and ("-" in value or len(value) < 3):
            break
        if row := table(f"gem_{source}").get(value):
            return value, row
    return None


def _same_revision(code: str, system: str) -> str | None:
    own, _, value = code.partition(":")
    if own == system:
        return code
    return _written(value, system) if own in ICD and _table_of(own) == _table_of(system) else None


def translate(line: Sequence[str], system: str) -> str | None:
    """The node of `system` that stands for the code with this lineage."""
    if same := _same_revision(line[0], system):
        return same
    found = _row(line, system)
    return _written(found[1][0], system) if found and found[1][0] else None


def targets(line: Sequence[str], system: str) -> tuple[str, ...]:
    """Every target in `system` of the code with this lineage, and of the codes under it."""
    if same := _same_revision(line[0], system):
        return (same,)
    if not (found := _row(line, system)):
        return ()
    first, _, last = found[0].partition("-")
    rows = table(f"gem_{_table_of(system_of(line[0]))}").between(first, last or first)
    return tuple(sorted({_written(value, system) for _, _, values in rows for value in values.split()}))
