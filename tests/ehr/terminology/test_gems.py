import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ehr.terminology.gems import OTHER_REVISION
from ehr.terminology.shipped import table
from ehr.terminology.trees import Concept, Terminology

TREES = Terminology([Concept("snomed:42343007", maps_to="icd10cm:I50.9")])


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("icd10cm:I50.23", "icd9cm:428.23"),
        ("icd9cm:427.31", "icd10cm:I48.91"),
        ("icd10cm:I10", "icd9cm:401"),  # three targets
        ("icd10cm:I50", "icd9cm:428"),  # a category
        ("icd9cm:428", "icd10cm:I50"),
        ("icd10cm:N39", "icd9cm:599"),  # most of its codes are incontinence, and most of its patients have an infection
        ("icd9cm:599", "icd10cm:N39"),
        ("icd10cm:E03", "icd9cm:244"),  # and not congenital hypothyroidism
        ("icd10cm:E11.311", "icd9cm:250.50"),  # a combination with two codes of the eye chapter
        ("icd10cm:I25.10", "icd9cm:414.0"),  # one target of three is in another block
        ("icd10cm:N18.30", "icd9cm:585.3"),  # newer than the GEMs
        ("icd10cm:S72.0", "icd9cm:820"),  # most codes under it are for aftercare
        ("icd10:E11.9", "icd9cm:250.00"),
        ("icd10:E11.9", "icd10cm:E11.9"),
        ("icd9cm:428.23", "icd10:I50.2"),
        ("snomed:42343007", "icd9cm:428"),
        ("snomed:42343007", "icd10cm:I50.9"),
        ("icd10pcs:5A1D70Z", "icd9proc:3995"),
        ("icd10pcs:02HV33Z", "icd9proc:3893"),
        ("icd9proc:36.15", "icd10pcs:0210"),
    ],
)
def test_translates(code, expected):
    assert TREES.translate(code, expected.partition(":")[0]) == expected


@pytest.mark.parametrize("code", ["icd10cm:U07.1", "local:x", "icd10pcs:0BH17EZ", "icd10cm:??"])
def test_some_codes_have_no_counterpart(code):
    assert (TREES.translate(code, "icd9cm"), TREES.targets(code, "icd9cm")) == (None, ())


def test_a_category_has_the_targets_of_all_its_codes():
    assert {"icd9cm:428.0", "icd9cm:428.23", "icd9cm:428.9"} <= set(TREES.targets("icd10cm:I50", "icd9cm"))
    assert "icd9cm:428.0" in TREES.targets("icd10cm:I00-I99", "icd9cm")
    assert TREES.targets("icd10cm:N18.4", "icd9cm") == ("icd9cm:585.4",)


@given(st.sampled_from(["icd9cm", "icd10cm", "icd9proc", "icd10pcs"]), st.integers(0, 10**6))
def test_a_translation_stands_at_or_above_a_target(system, place):
    lines = table(f"gem_{system}").lines
    code, other = f"{system}:{lines[place % len(lines)].split()[0]}", OTHER_REVISION[system]
    if node := TREES.translate(code, other):
        assert any(node in TREES.lineage(target) for target in TREES.targets(code, other))


def test_each_usual_meaning_stands_above_one_of_its_targets():
    script = (Path(__file__).parents[3] / "scripts/gem_tables.py").read_text().partition("USUAL_MEANINGS")[2]
    for source, target in re.findall(r"\b([A-Z]?\d{2,3})=([\w.]+)", script):
        system = "icd9cm" if source.isdigit() else "icd10cm"
        other, code = OTHER_REVISION[system], f"{system}:{source}"
        assert TREES.translate(code, other) == f"{other}:{target}"
        assert any(f"{other}:{target}" in TREES.lineage(own) for own in TREES.targets(code, other)), code


def test_procedures_have_titles_and_ancestors():
    assert TREES.levels("icd10pcs:02100Z9") == ("icd10pcs:0", "icd10pcs:02", "icd10pcs:021")
    assert TREES.lineage("icd9proc:36.15") == ("icd9proc:3615", "icd9proc:361", "icd9proc:36", "icd9proc:35-39")
    assert TREES.title("icd9proc:3995") == "Hemodialysis"
    assert all(map(TREES.known, TREES.lineage("icd10pcs:02100Z9")))
    assert not TREES.known("icd10pcs:0210ZZZ")


def test_the_first_edition_knows_neither_mappings_nor_procedures():
    first = Terminology(edition=1)
    assert first.translate("icd10cm:I50", "icd9cm") is None
    assert first.lineage("icd9proc:3615") == ("icd9proc:3615",)
