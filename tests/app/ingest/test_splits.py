"""The same facts give the same records, follow-up and statistics, however they are split into loads."""

import itertools
import json
import random
from datetime import date, datetime, timedelta

import polars as pl
import pytest

from app.ingest import load
from app.service import Service
from app.store import patients, statistics
from ehr import follow_up
from ehr.readers.reading import Reading, ReadOptions, Summary
from ehr.readers.source import read, statements
from ehr.terminology.trees import Terminology

CODES = ["I50.9", "N18.4", "J18.9", "E11.9"]
DRUGS = ["Furosemide", "Warfarin"]
CLASSES = "http://terminology.hl7.org/CodeSystem/v3-ActCode"


def moment(rng):
    return datetime(2024, 1, 1) + timedelta(hours=rng.randrange(24 * 100))


def concept(system, code):
    return {"coding": [{"system": system, "code": code}]}


def fhir_version(rng, starts):
    """One version of a resource, from a few ids, so that corrections, moves and merges are common."""
    kind = rng.choice(["Patient", "Medication", *["Encounter", "Condition", "Observation", "MedicationRequest"] * 2])
    number, visit = rng.randrange(6), rng.randrange(6)
    patient = (number if kind == "Encounter" else visit) % 3 if rng.random() < 0.85 else rng.randrange(3)
    resource = {"resourceType": kind, "id": str(number % 3 if kind in ("Patient", "Medication") else number)}
    if kind != "Patient" and rng.random() < 0.1:
        entry = {"request": {"method": "DELETE", "url": f"{kind}/{resource['id']}"}}
        return {"resourceType": "Bundle", "type": "transaction", "entry": [entry]}
    subject, encounter = {"subject": {"reference": f"Patient/{patient}"}}, {"reference": f"Encounter/{visit}"}
    links = rng.choice([subject, {"encounter": encounter}, subject | {"encounter": encounter}])
    time = (starts[visit] + timedelta(hours=rng.choice([1, 1, 5, 40]))).isoformat() + "Z"
    if kind == "Patient":
        link = [{"other": {"reference": f"Patient/{rng.randrange(3)}"}, "type": "replaced-by"}]
        more = rng.choice([{}, {}, {"link": link}, {"deceasedDateTime": str(moment(rng).date())}])
        return resource | {"gender": rng.choice(["female", "male"]), "birthDate": f"195{number}-01-01"} | more
    if kind == "Medication":
        return resource | {"code": concept("http://www.whocc.no/atc", rng.choice(["C03CA01", "A10BA02"]))}
    if kind == "Encounter":
        end = starts[number] + timedelta(days=rng.choice([0, 2, 25]))
        resource |= subject | {"period": {"start": f"{starts[number].isoformat()}Z", "end": f"{end.isoformat()}Z"}}
        resource["class"] = {"system": CLASSES, "code": rng.choice(["IMP", "IMP", "AMB"])}
        resource["diagnosis"] = [{"condition": {"reference": f"Condition/{rng.randrange(6)}"}, "rank": 1}]
        return resource | {"status": rng.choice(["finished"] * 5 + ["in-progress", "entered-in-error"])}
    if kind == "Condition":
        category = concept("http://terminology.hl7.org/CodeSystem/condition-category", "problem-list-item")
        code = {"code": concept("http://hl7.org/fhir/sid/icd-10-cm", rng.choice(CODES)), "recordedDate": time}
        return resource | links | code | rng.choice([{}, {"category": [category]}])
    if kind == "Observation":
        result = {"code": concept("http://loinc.org", "2160-0"), "valueQuantity": {"value": rng.randrange(9)}}
        return (
            resource | links | result | {"effectiveDateTime": time, "status": rng.choice(["final"] * 4 + ["cancelled"])}
        )
    drug = {"medicationReference": {"reference": f"Medication/{rng.randrange(3)}"}}
    return resource | links | drug | {"status": "completed", "intent": "order", "authoredOn": time}


def fhir_export(folder, versions):
    folder.mkdir()
    (folder / "all.ndjson").write_text("".join(json.dumps(version) + "\n" for version in versions))
    return [folder]


HEADERS = {
    "patients": "subject_id,gender,anchor_age,anchor_year,dod",
    "admissions": "subject_id,hadm_id,admittime,dischtime,hospital_expire_flag",
    "diagnoses_icd": "subject_id,hadm_id,seq_num,icd_code,icd_version",
    "prescriptions": "subject_id,hadm_id,drug,starttime",
    "person": "person_id,gender_concept_id,year_of_birth",
    "death": "person_id,death_date",
    "observation_period": "observation_period_id,person_id,observation_period_end_date",
    "visit_occurrence": "visit_occurrence_id,person_id,visit_concept_id,visit_start_datetime,visit_end_datetime",
    "condition_occurrence": "condition_occurrence_id,person_id,visit_occurrence_id,condition_start_date,"
    "condition_concept_id,condition_type_concept_id,condition_source_value",
    "measurement": "measurement_id,person_id,visit_occurrence_id,measurement_datetime,measurement_concept_id,"
    "value_as_number",
    "drug_exposure": "person_id,visit_occurrence_id,drug_exposure_start_datetime,drug_concept_id,drug_source_value",
}


def mimic_version(rng, starts):
    """One encounter's rows of one table."""
    table, visit = rng.choice(list(HEADERS)[:4]), rng.randrange(6)
    ids, start = f"{visit % 3},{visit + 10}", starts[visit]
    rows = {
        "patients": [f"{visit % 3},{rng.choice('FM')},{rng.randrange(90)},2020,"],
        "admissions": [f"{ids},{start},{start + timedelta(days=rng.randrange(1, 9))},{int(rng.random() < 0.1)}"],
        "diagnoses_icd": [f"{ids},{n},{code},10" for n, code in enumerate(rng.sample(CODES, rng.randint(1, 3)), 1)],
        "prescriptions": [f"{ids},{rng.choice(DRUGS)},{start + timedelta(hours=h)}" for h in (2, 30)],
    }
    return table, visit % 3 if table == "patients" else visit, rows[table]


def omop_version(rng, starts):
    """A person's row, a row with an id, or one visit's rows of a table that has no ids."""
    table, visit = rng.choice([*list(HEADERS)[4:], "visit_occurrence"]), rng.randrange(6)
    person, start = visit % 3, starts[visit]
    row = person + 3 * rng.randrange(3)  # a row keeps its person, and may move to their other visit
    ids, time = (
        f"{row},{person},{rng.choice([visit + 10, visit + 10, ''])}",
        start + timedelta(hours=rng.choice([2, 30])),
    )
    stay = f"{rng.choice([9201, 9201, 9202])},{start},{start + timedelta(days=rng.choice([1, 4, 25]))}"
    key, *rows = {
        "person": (person, f"{person},{rng.choice([8507, 8532])},{rng.randrange(1930, 2000)}"),
        "death": (person, f"{person},{moment(rng).date()}"),
        "observation_period": (row, f"{row},{person},{moment(rng).date()}"),
        "visit_occurrence": (visit, f"{visit + 10},{person},{stay}"),
        "condition_occurrence": (row, f"{ids},{time.date()},0,{rng.choice([32817, 32840])},{rng.choice([*CODES, ''])}"),
        "measurement": (row, f"{ids},{time},{rng.choice([3016723, 3016723, 0])},{rng.randrange(9)}"),
        "drug_exposure": (
            visit,
            *(f"{person},{visit + 10},{time},1,{it}" for it in rng.sample(DRUGS, rng.randint(1, 2))),
        ),
    }[table]
    return table, key, rows


def meds_version(rng, starts):
    """All of one subject's events."""
    subject = rng.randrange(3)
    events = [(None, f"GENDER//{rng.choice('FM')}", None), *rng.choice([[], [], [(moment(rng), "MEDS_DEATH", None)]])]
    for start in rng.sample(starts, rng.randint(0, 3)):
        end = start + timedelta(days=rng.randint(1, 4))
        events += [(start, "HOSPITAL_ADMISSION", None), (end, "HOSPITAL_DISCHARGE//HOME", None)] * rng.choice([0, 1, 1])
        events.append((end, f"DIAGNOSIS//ICD//10//{rng.choice(CODES)}", None))
        events.append((start + timedelta(hours=rng.choice([2, 30])), "LAB//50912//mg/dL", rng.randrange(9)))
    return subject, [(subject, *event) for event in events]


def meds_export(folder, versions):
    events = [event for own in dict(versions).values() for event in own]
    schema = {"subject_id": pl.Int64, "time": pl.Datetime("us"), "code": pl.String, "numeric_value": pl.Float32}
    pl.DataFrame(events, schema, orient="row").write_parquet(folder / "data" / "0.parquet", mkdir=True)
    return [folder]


def tables_export(folder, versions):
    """An export holds only the last version of each unit, and no table that it has no row of."""
    folder.mkdir()
    latest = {(table, key): rows for table, key, rows in versions}
    for name in {table for table, _ in latest}:
        lines = [row for (table, _), rows in latest.items() if table == name for row in rows]
        (folder / f"{name}.csv").write_text("\n".join([HEADERS[name], *lines]) + "\n")
    return [folder]


FORMATS = {
    "fhir": (fhir_version, fhir_export),
    "mimic": (mimic_version, tables_export),
    "omop": (omop_version, tables_export),
    "meds": (meds_version, meds_export),
}


def contents(service):
    with service.database.reading() as connection:
        everyone = [rows for page in patients.everyone(service.database, connection) for rows in page]
        counts = {key: n for key, n, _ in statistics.since(connection, -1) if n}
    as_of = sum(n for key, n in counts.items() if key[0] == follow_up.AS_OF)

    def followed(text):
        value = json.loads(text or "{}")
        for time in value.get("derived", {}).values():
            if time[1] != follow_up.CENSORED and sum(time[::2]) <= as_of:
                del time[2:]  # the day of discharge matters only to an event after the as-of day
        return value

    rows = {
        it[0].record["patient_id"]: [(row.record, followed(row.standing.follow_up)) for row in it] for it in everyone
    }
    return rows, {key: n for key, n in counts.items() if key[0] != follow_up.EVENTS}


def check_split(settings, folder, seed, format):
    rng, numbers = random.Random(seed), itertools.count()
    version, write = FORMATS[format]
    starts = [moment(rng) for _ in range(6)]
    versions = [version(rng, starts) for _ in range(45)]
    cuts = [0, *sorted(rng.sample(range(1, 45), rng.randint(1, 5))), 45]
    nights = [write(folder / str(next(numbers)), versions[start:end]) for start, end in itertools.pairwise(cuts)]
    # Half the runs state the as-of day at the end, and the others leave it to the encounters.
    last = ReadOptions(format, as_of=str(date(2024, 3, 1) + timedelta(rng.randrange(45, 90))) if seed % 2 else None)
    # A stay that a later MEDS dataset drops has still moved the as-of day, so there one load takes every night's.
    whole = [path for [path] in nights] if format == "meds" and not last.as_of else write(folder / "whole", versions)

    def store(name, *loads):
        service = Service(settings.model_copy(update={"home": folder / name}))
        for paths, options in loads:
            reading = Reading(options, Summary(), Terminology())
            tally = load.load(service, statements(paths, reading), reading)
        found = contents(service)
        service.store.close()
        return found, tally

    at_once, _ = store("one", (whole, last))
    split, again = store("many", *((night, ReadOptions(format)) for night in nights), *[(nights[-1], last)] * 2)
    assert split == at_once
    assert again[:3] == (0, 0, 0)
    stored = {record["encounter_id"]: record for rows in at_once[0].values() for record, _ in rows}
    assert not stored or stored == {it["encounter_id"]: it for it, _ in read(whole, last, Summary(), Terminology())}


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
@pytest.mark.parametrize(("format", "seed"), [*itertools.product(FORMATS, range(2)), ("fhir", 2), ("fhir", 3)])
def test_any_split_gives_the_same_store(settings, tmp_path, format, seed):
    check_split(settings, tmp_path, seed, format)
