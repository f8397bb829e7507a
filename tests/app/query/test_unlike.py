import pytest

from app.query.unlike import notices

HYPERTENSION, PREGNANT = "icd10cm:I10", "icd10cm:Z33.1"


def warning(query, cohort):
    return "".join(notice["detail"] for notice in notices(query, cohort))


@pytest.mark.parametrize("code", [PREGNANT, "icd10cm:O24.41", "icd9cm:V22.2", "icd9cm:648"])
def test_a_pregnant_patient_is_told_that_the_cohort_is_not(code):
    query, other = {"diagnoses": [HYPERTENSION, code]}, {"diagnoses": [HYPERTENSION]}
    assert "pregnancy" in warning(query, [other, other, {"diagnoses": [PREGNANT]}])
    assert not warning(query, [other, {"diagnoses": [PREGNANT]}])
    assert not warning(other, [other])


@pytest.mark.parametrize(
    ("age", "median", "word"),
    [(0.1, 6, "older"), (14, 48, "older"), (15, 31, "older"), (70, 35, "younger"), (0.1, 1, ""), (101, 82, "")],
)
def test_a_patient_is_told_that_the_cohort_is_of_another_age(age, median, word):
    detail = warning({"age": age}, [{"age": age}, {"age": median}, {"age": median}, {}])
    assert f"much {word} than" in detail if word else not detail
