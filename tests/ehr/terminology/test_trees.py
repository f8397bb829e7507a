import pytest
from hypothesis import given
from hypothesis import strategies as st

from ehr.terminology.codes import normalize
from ehr.terminology.trees import Concept, Terminology, built_in

TREES = Terminology()


@pytest.mark.parametrize(
    ("given_as", "written"),
    [
        ("ICD10CM:i5023", "icd10cm:I50.23"),
        (" icd10cm: I10. ", "icd10cm:I10"),
        ("icd9cm:042", "icd9cm:042"),
        ("icd9cm:0042", "icd9cm:004.2"),
        ("icd9cm:42.0", "icd9cm:42.0"),
        ("icd9cm:e8497", "icd9cm:E849.7"),
        ("icd9cm:390-459", "icd9cm:390-459"),
        ("atc:c03ca01", "atc:C03CA01"),
        ("Local:aBc", "local:aBc"),
    ],
)
def test_spelling(given_as, written):
    assert normalize(given_as) == written


@pytest.mark.parametrize("code", ["V10", "E850", ":V10", "icd9cm:", "icd9cm: ", "multum:"])
def test_a_code_needs_its_system(code):
    with pytest.raises(ValueError, match="system"):
        normalize(code)


@pytest.mark.parametrize(
    ("code", "levels"),
    [
        ("icd9cm:E8497", "E000-E999 E846-E849 E849"),
        ("icd9cm:V5861", "V01-V91 V50-V59 V58"),
        ("icd9cm:4280", "390-459 420-429 428"),
        ("icd9cm:2859", "280-289 280-289 285"),
        ("icd10cm:C7A.00", "C00-D49 C7A-C7A C7A"),
        ("icd10cm:QA0", "Q00-QA0 QA0-QA0 QA0"),
        ("icd10cm:W19X", "V00-Y99 W00-W19 W19"),
        ("icd10cm:C50.9", "C00-D49 C50-C50 C50"),
        ("icd10cm:I50.2399", "I00-I99 I30-I5A I50"),
        ("icd10:I64", "I00-I99 I60-I69 I64"),
        ("icd10:E11.9", "E00-E89 E08-E13 E11"),
        ("snomed:44054006", "* *-* 44054006"),
    ],
)
def test_levels(code, levels):
    system = code.partition(":")[0]
    assert TREES.levels(normalize(code)) == tuple(f"{system}:{node}" for node in levels.split())


@pytest.mark.parametrize("system", ["icd9cm", "icd10cm"])
def test_every_built_in_code_is_normal_and_titled_under_its_category(system):
    for code, concept in built_in(system).items():
        assert normalize(code) == code
        assert concept.title
        assert "-" in code or TREES.levels(code).category == code.partition(".")[0]


def test_a_never_seen_code_hangs_under_its_nearest_known_ancestor():
    assert not TREES.known("icd10cm:I50.239")
    assert TREES.lineage("icd10cm:I50.239")[:4] == ("icd10cm:I50.239", "icd10cm:I50.23", "icd10cm:I50.2", "icd10cm:I50")
    assert TREES.title("icd10cm:I50") == "Heart failure"


def test_packages_of_one_drug_are_one_treatment():
    packages = [Concept(f"ndc:{n}", maps_to="rxnorm:4603") for n in range(13)]
    terminology = Terminology([*packages, Concept("rxnorm:4603", "furosemide", maps_to="atc:C03CA01")])
    assert {terminology.drug_class(package.code) for package in packages} == {"atc:C03CA"}
    assert terminology.drug_class("ndc:0", 2) == "atc:C03"
    assert terminology.drug_class("atc:C03") == "atc:C03"
    assert terminology.drug_class("drug:zorbex") == "drug:zorbex"


NODES = st.sampled_from([f"local:{n}" for n in range(5)])


@given(st.lists(st.builds(Concept, NODES, st.none(), st.none() | NODES, st.none() | NODES)), NODES)
def test_any_table_gives_a_finite_lineage(concepts, code):
    terminology = Terminology(concepts)
    line = terminology.lineage(code)
    assert len(set(line)) == len(line) > 0
    assert terminology.levels(code).category in line
