from app.indexing.population import Population
from app.query import makeup
from app.store import statistics
from ehr.terminology.trees import Terminology
from model.features import Features

TERMS = Terminology()


def described(query, *cohort):
    """The makeup of a cohort that is also the whole store, and all that the model was trained on."""
    records = [{"patient_id": f"p{n}", "encounter_id": f"e{n}", **own} for n, own in enumerate(cohort)]
    entries = [statistics.Entry(*counted, None) for counted in statistics.count(records, TERMS).items()]
    features = Features.fit(records, "medications", TERMS, one_revision=True)
    return makeup.describe(query, records, features, Population().updated(entries, TERMS), TERMS)


def test_a_bare_category_of_the_other_revision_counts_towards_the_category_and_not_the_code():
    cohort = [{"diagnoses": [f"icd9cm:{code}"]} for code in ("250", "250", "250.00", "250.00", "401.9")]
    (row,) = described({"diagnoses": ["icd10cm:E11.9"]}, *cohort)["diagnoses"]
    assert (row["count"], row["category_count"]) == (2, 4)


def test_results_are_counted_in_one_unit_whatever_their_form():
    values = [1.0, "<2", {"value": 265.2, "unit": "umol/L"}, True, "haemolysed", {"value": 5, "unit": "mL/min"}]
    values += 3 * [{"value": 2.5, "unit": "mg/dL"}]  # so that the model takes a bare number to be in this unit
    cohort = [{"observations": {"loinc:2160-0": value}} for value in values]
    (row,) = described({"observations": {"loinc:2160-0": {"value": 2, "unit": "mg/dL"}}}, *cohort)["observations"]
    assert (row["n"], row["median"]) == (6, 2.5)
