"""Exports of FHIR and tables give the same records, however their files are split into loads."""

import json
import random

import pytest

from app.ingest import load
from ehr.readers.reading import Reading
from ehr.readers.source import ReadOptions, Summary, read, statements
from ehr.terminology.trees import Terminology
from tests.support.fhir import ICD, coded, resource

STAY = {"class": {"code": "IMP"}, "period": {"start": "2022-01-03T10:00:00Z"}, "status": "in-progress"}
ENDED = {"status": "finished", "period": STAY["period"] | {"end": "2022-01-07T10:00:00Z"}}
RANKED = {"diagnosis": [{"condition": {"reference": "Condition/a"}, "rank": 1}]}
MRN = {"system": "urn:mrn", "value": "77"}
# Each list holds the versions of one resource or table, in their order.
FHIR = [
    [resource("Patient", "p", gender="male", birthDate="1950-01-01", identifier=[MRN])],
    [resource("Patient", "old", link=[{"other": {"reference": "Patient/p"}, "type": "replaced-by"}])],
    [resource("Encounter", "e", **STAY), resource("Encounter", "e", **STAY | ENDED | RANKED)],
    [resource("Encounter", "f", subject={"reference": "Patient/old"}, period={"start": "2022-06-01"})],
    [resource("Encounter", "g", period={"start": "2022-03-01"}), resource("Encounter", "g", status="entered-in-error")],
    [resource("Condition", "a", code=coded(ICD, code)) for code in ("J18.9", "J15.9")],
    [resource("Condition", "b", "Encounter/e", subject={"identifier": MRN}, code=coded(ICD, "E11.9"))],
    [
        resource("Condition", "c", "Encounter/e", code=coded(ICD, "C34.90")),
        {"resourceType": "Bundle", "entry": [{"request": {"method": "DELETE", "url": "Condition/c"}}]},
    ],
    [resource("MedicationRequest", "r", "Encounter/e", medicationReference={"reference": "Medication/m"})],
    [resource("Medication", "m", code={"text": name}) for name in ("Digoxin", "Warfarin")],
]
STAYS = "patient_id,encounter_id,start,end,kind\np,e,2022-01-03,{},inpatient\np,f,2022-06-01,,clinic\n"
TABLES = {
    "stays": [STAYS.format(""), STAYS.format("2022-01-07")],
    "patients": ["patient_id,dob,sex\np,1/1/50,M\n"],
    "diagnoses": [
        "encounter_id,diagnosis,rank\ne,J18.9,1\ne,C34.90,2\n",
        "encounter_id,diagnosis,rank\ne,J15.9,1\ne,E11.9,2\n",
    ],
    "drugs": [f"patient_id,drug,time\np,{name},2022-01-03\n" for name in ("Digoxin", "Warfarin")],
}
FILES = {
    "fhir": [[("all.ndjson", json.dumps(it)) for it in versions] for versions in FHIR],
    "table": [[(f"{name}.csv", text) for text in versions] for name, versions in TABLES.items()],
}


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("format", FILES)
def test_one_file_a_night_in_any_order(empty, tmp_path, format, seed):
    turns = [versions for versions in map(list, FILES[format]) for _ in versions]
    random.Random(seed).shuffle(turns)
    paths = []
    for night, versions in enumerate(turns):
        name, text = versions.pop(0)
        paths.append(tmp_path / "exports" / str(night) / name)
        paths[-1].parent.mkdir(parents=True)
        paths[-1].write_text(text)
        reading = Reading(ReadOptions(), Summary(), Terminology())
        load.load(empty.service, statements(paths[-1:], reading), reading, None, lambda _: None)
    stay, visit = stored = empty.http.get("/patients/p").json()
    assert stored == [record for record, _ in read(paths, ReadOptions(), Summary(), Terminology())]
    assert (stay["diagnoses"], stay["medications"]) == (["icd10cm:J15.9", "icd10cm:E11.9"], ["drug:warfarin"])
    assert stay["outcomes"].items() >= {"length_of_stay_days": 4, "readmitted_30d": False}.items()
    assert (visit["age"], visit["sex"]) == (72, "male")


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_a_correction_holds_when_its_columns_were_added_to_or_moved(empty, tmp_path):
    nights = [
        "patient_id,encounter_id,age,albumin,sodium,outcome:a\np,e,50,2.1,150,1",
        "patient_id,encounter_id,urea\np,e,9",
        "patient_id,encounter_id,age,sex,zinc,sodium,albumin,outcome:b,outcome:a\np,e,51,f,80,140,,3,2",
    ]
    paths = [tmp_path / f"night{number}.csv" for number in range(3)]
    for path, text in zip(paths, nights, strict=True):
        path.write_text(text)
        reading = Reading(ReadOptions(), Summary(), Terminology())
        load.load(empty.service, statements([path], reading), reading)
    [record] = stored = empty.http.get("/patients/p").json()
    assert record["observations"] == {"local:sodium": 140, "local:urea": 9, "local:zinc": 80}
    assert (record["age"], record["outcomes"]) == (51, {"a": 2, "b": 3})
    assert stored == [record for record, _ in read(paths, ReadOptions(), Summary(), Terminology())]
