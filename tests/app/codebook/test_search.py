from pathlib import Path
from types import SimpleNamespace

import pytest

from app.codebook.codes import Codebook
from app.indexing.population import Population
from ehr.terminology import formulary, shipped
from ehr.terminology.trees import Terminology

TABLES = Terminology()


def book(amounts, least=1, titles=None):
    """`amounts` has a count for each "kind name" or "kind name form"."""
    counts = {(*key.split(maxsplit=2), "")[:3]: amount for key, amount in amounts.items()}
    population = Population(counts, titles or {})
    return Codebook(
        SimpleNamespace(model=None, population=population, terminology=TABLES.with_titles(population.titles)), least
    )


def found(codebook, typed, kind=None, limit=20):
    return [item["code"] for item in codebook.find(typed, kind, limit)]


@pytest.mark.parametrize("name", ["terms.txt", "rarer_terms.txt"])
@pytest.mark.parametrize(("system", "common"), [("icd10cm", "I13.0 I48.0 G43.109"), ("icd9cm", "404.91 250.01 428.23")])
def test_first_choices_are_right(name, system, common):
    """The store's commonest codes are those that must not displace the general ones."""
    codebook = book({f"diagnoses {system}:{code}": 5000 for code in common.split()})
    rows = [line.split(" | ") for line in (Path(__file__).parent / name).read_text().splitlines() if line[0] != "#"]
    wrong = [
        typed
        for typed, *right in rows
        if found(codebook, typed, "diagnoses", 1)
        not in [[f"{system}:{code}"] for code in right[system == "icd9cm"].split()]
    ]
    assert len(wrong) <= 0.05 * len(rows), wrong


def test_type_2_diabetes_offers_no_type_1():
    offered = book({"diagnoses icd9cm:250.01": 99}).find("type 2 diabetes", "diagnoses", 20)
    assert not [item for item in offered if "type I " in item["label"] or "Type 1" in item["label"]]


def test_a_store_with_other_systems_is_offered_its_own_codes():
    assert found(book({"diagnoses icd10:I10": 1}), "CKD 4")[0] == "icd10:N18.4"
    own = book(
        {"diagnoses snomed:22298006": 1, "diagnoses local:chf": 1}, 1, {"snomed:22298006": "Myocardial infarction"}
    )
    assert [found(own, typed)[0] for typed in ("heart attack", "cardiac failure")] == ["snomed:22298006", "local:chf"]
    labs = book({"observations mimic:50983 number mEq/L": 9, "observations namcs:systolic_bp number": 9})
    assert [found(labs, typed, "observations")[0] for typed in ("Na", "SBP")] == ["mimic:50983", "namcs:systolic_bp"]


def test_only_drugs_are_offered_among_drugs():
    stored = [
        "drug:sodium-chloride-flush",
        "multum:",
        "drug:syringe",
        "drug:lasix",
        "drug:furosemide",
        "multum:biguanides",
    ]
    codebook = book({f"medications {code}": 2 for code in stored})
    assert [(item["code"], item["count"]) for item in codebook.find("", "medications", 9)] == [
        ("drug:furosemide", 4),
        ("multum:biguanides", 2),
    ]
    assert found(codebook, "saline flush", "medications") == []
    assert found(codebook, "metformin", "medications")[0] in ("drug:metformin", "multum:biguanides")
    assert "multum:biguanides" in found(codebook, "metformin", "medications")


def test_only_the_texts_of_several_patients_are_offered():
    codebook = book(
        {"observations nyha text": 30, "values nyha II": 5, "values nyha III": 20, "values nyha see note": 4}
    )
    assert codebook.describe("nyha")["values"] == ["III", "II"]


def test_under_a_floor_a_rare_code_looks_like_one_that_nobody_has():
    common = {"diagnoses icd10cm:I10": 50}
    rare = {"diagnoses local:7": 10, "diagnoses icd10cm:I50.23": 10, "observations mimic:50912 number mg/L": 10}
    with_rare, without = book(common | rare, 11, {"local:7": "Zebra bite"}), book(common, 11)
    for typed in ("", "zebra", "local:7", "heart failure", "creatinine"):
        assert with_rare.find(typed, None, 50) == without.find(typed, None, 50)
    assert all(with_rare.describe(code) == without.describe(code) for code in ("local:7", "mimic:50912"))


def test_every_everyday_name_has_real_codes():
    for name, systems in (("diagnosis_names", ("icd10cm", "icd9cm")), ("procedure_names", ("icd10pcs", "icd9proc"))):
        for names, *codes in shipped.rows(name):
            listed = [f"{system}:{code}" for system, own in zip(systems, codes, strict=True) for code in own.split()]
            assert all(map(TABLES.title, listed)), names
    assert {code for code, _ in shipped.rows("class_names")} <= formulary.class_titles().keys()
