from ehr.encounter import CODE_FIELDS, in_order, to_record
from ehr.synthetic import TITLES, generate
from ehr.terminology.trees import Terminology

RECORDS = generate(600)


def test_a_seed_fixes_the_records():
    assert generate(20, seed=3) == generate(20, seed=3) != generate(20, seed=4)


def test_records_are_valid_and_every_code_has_a_title():
    terminology = Terminology()
    assert [to_record(record) for record in RECORDS] == RECORDS
    codes = {code for record in RECORDS for field in (*CODE_FIELDS, "observations") for code in record.get(field, ())}
    assert [code for code in codes if not (terminology.title(code) or code in TITLES)] == []


def test_patients_return_in_order_and_not_after_death():
    histories = {}
    for record in RECORDS:
        histories.setdefault(record["patient_id"], []).append(record)
    assert len(histories) == 600 < len(RECORDS) / 1.5
    assert all(in_order(history) == history for history in histories.values())
    assert not any(record["outcomes"]["died"] for history in histories.values() for record in history[:-1])
    assert all(record["end"] <= record.get("death", "9") for record in RECORDS)
    assert 0.05 < sum("death" in history[0] for history in histories.values()) / 600 < 0.4


def test_drugs_follow_diagnoses():
    def share(failing):
        group = [r for r in RECORDS if any(code.startswith("icd10cm:I50") for code in r["diagnoses"]) == failing]
        return sum("atc:C03CA01" in record.get("medications", ()) for record in group) / len(group)

    assert share(True) > 0.7 > 0.1 > share(False)
