"""Time and peak memory of each reader, on generated exports of two sizes.

    python benchmarks/readers.py [--sizes 10000 100000] [--formats mimic omop fhir table jsonl] [--thin N]

In MIMIC, OMOP and FHIR an admission has 15 diagnoses, 30 drug orders and 100 results over five days, each divided by
--thin. Their files are written in several passes over all admissions, so that no patient's rows stand together.
A table's row and a JSON line hold 15 diagnoses, 6 drugs and 20 results.
"""

import argparse
import gzip
import math
import random
import re
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime, timedelta
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import orjson

from ehr.readers.source import ReadOptions, Summary, read
from ehr.synthetic import DRUGS
from ehr.terminology.trees import Terminology, built_in

CODES = [code.partition(":")[2].replace(".", "") for code in built_in("icd10cm") if "." in code][::20]
NAMES = list(DRUGS)
HOURS = [datetime(2150, 1, 1) + timedelta(hours=hour) for hour in range(40_000)]
TIMES = [str(moment) for moment in HOURS]
FIRST = 10_000_000


def admissions(size):
    """Patient, admission and the hour of its start. A patient has three admissions."""
    return [(FIRST + n // 3, 2 * FIRST + n, n * 7919 % 39_000) for n in range(size)]


def events(size, each, thin):
    """Patient, admission, time, place among the admission's events, and a random number."""
    stays, rng, each = admissions(size), random.Random(0), math.ceil(each / thin)
    for first in range(0, each, 10):
        for patient, stay, hour in stays:
            for n in range(first, min(each, first + 10)):
                yield patient, stay, TIMES[hour + n * 120 // each], n, rng.randrange(10_000)


def write(path, header, lines):
    with gzip.open(path, "wt", compresslevel=1) as file:
        file.writelines(f"{line}\n" for part in (header.split(), lines) for line in part)


def mimic(folder, size, thin):
    stays = admissions(size)
    tables = {
        "patients": ("subject_id,gender,anchor_age,anchor_year", (f"{p},F,60,2150" for p, _, _ in stays[::3])),
        "admissions": (
            "subject_id,hadm_id,admittime,dischtime,hospital_expire_flag",
            (f"{p},{s},{TIMES[h]},{TIMES[h + 121]},0" for p, s, h in stays),
        ),
        "diagnoses_icd": (
            "subject_id,hadm_id,seq_num,icd_code,icd_version",
            (f"{p},{s},{n + 1},{CODES[r % len(CODES)]},10" for p, s, _, n, r in events(size, 15, thin)),
        ),
        "prescriptions": (
            "subject_id,hadm_id,starttime,stoptime,drug_type,drug,ndc,dose_val_rx,dose_unit_rx,route",
            (
                f"{p},{s},{t},{t},MAIN,{NAMES[r % len(NAMES)]},{r:011d},40,mg,PO"
                for p, s, t, _, r in events(size, 30, thin)
            ),
        ),
        "labevents": (
            "labevent_id,subject_id,hadm_id,itemid,charttime,storetime,value,valuenum,valueuom,flag,priority,comments",
            (
                f"1,{p},{s},{50900 + n % 25},{t},{t},{r / 100},{r / 100},mg/dL,,STAT,"
                for p, s, t, n, r in events(size, 100, thin)
            ),
        ),
    }
    for name, table in tables.items():
        write(folder / f"{name}.csv.gz", *table)


def omop(folder, size, thin):
    stays = admissions(size)
    write(
        folder / "person.csv.gz", "person_id,gender_concept_id,year_of_birth", (f"{s[0]},8532,2090" for s in stays[::3])
    )
    write(
        folder / "visit_occurrence.csv.gz",
        "visit_occurrence_id,person_id,visit_concept_id,visit_start_datetime,visit_end_datetime",
        (f"{s},{p},9201,{TIMES[h]},{TIMES[h + 121]}" for p, s, h in stays),
    )
    for name, stem, dated, each, extra, cells in (
        (
            "condition_occurrence",
            "condition",
            "condition_start",
            15,
            "condition_source_value",
            lambda n, r: f"{r + 1},{CODES[r % len(CODES)]}",
        ),
        (
            "drug_exposure",
            "drug",
            "drug_exposure_start",
            30,
            "drug_source_value",
            lambda n, r: f"{r + 1},{NAMES[r % len(NAMES)]}",
        ),
        (
            "measurement",
            "measurement",
            "measurement",
            100,
            "value_as_number,unit_concept_id",
            lambda n, r: f"{3000 + n % 25},{r / 100},8840",
        ),
    ):
        header = f"person_id,visit_occurrence_id,{dated}_datetime,{stem}_concept_id,{extra}"
        write(
            folder / f"{name}.csv.gz",
            header,
            (f"{p},{s},{t},{cells(n, r)}" for p, s, t, n, r in events(size, each, thin)),
        )


def fhir(folder, size, thin):
    def concept(system, code):
        return {"coding": [{"system": system, "code": code}]}

    def dated(text):
        return f"{text.replace(' ', 'T')}Z"

    def about(each, elements):
        for p, s, t, n, r in events(size, each, thin):
            links = {"subject": {"reference": f"Patient/{p}"}, "encounter": {"reference": f"Encounter/{s}"}}
            yield {"id": f"{s}-{n}"} | links | elements(dated(t), n, r)

    def condition(_, n, r):
        return {"code": concept("http://hl7.org/fhir/sid/icd-10-cm", CODES[r % len(CODES)])}

    def request(t, n, r):
        return {"authoredOn": t, "medicationCodeableConcept": {"text": NAMES[r % len(NAMES)]}}

    def observation(t, n, r):
        value = {"value": r / 100, "unit": "mg/dL"}
        return {
            "effectiveDateTime": t,
            "code": concept("http://loinc.org", f"{2000 + n % 25}-0"),
            "valueQuantity": value,
        }

    def encounter(p, s, h):
        period = {"start": dated(TIMES[h]), "end": dated(TIMES[h + 121])}
        return {"id": str(s), "subject": {"reference": f"Patient/{p}"}, "period": period, "class": {"code": "IMP"}}

    stays = admissions(size)
    for kind, resources in {
        "Patient": ({"id": str(p), "gender": "female", "birthDate": "2090-05-06"} for p, _, _ in stays[::3]),
        "Encounter": (encounter(*stay) for stay in stays),
        "Condition": about(15, condition),
        "MedicationRequest": about(30, request),
        "Observation": about(100, observation),
    }.items():
        write(folder / f"{kind}.ndjson.gz", "", (orjson.dumps({"resourceType": kind} | r).decode() for r in resources))


def loaded(size):
    rng = random.Random(0)
    for patient, stay, hour in admissions(size):
        yield {
            "patient_id": str(patient),
            "encounter_id": str(stay),
            "start": TIMES[hour],
            "diagnoses": [f"icd10cm:{code}" for code in rng.sample(CODES, 15)],
            "medications": [f"atc:{DRUGS[name]}" for name in rng.sample(NAMES, 6)],
            "observations": {f"local:test_{n}": rng.randrange(1000) / 10 for n in range(20)},
        }


def jsonl(folder, size, _):
    write(folder / "stays.jsonl.gz", "", (orjson.dumps(record).decode() for record in loaded(size)))


def table(folder, size, _):
    def row(record):
        *plain, diagnoses, medications, results = record.values()
        return ",".join([*plain, "|".join(diagnoses), "|".join(medications), *map(str, results.values())])

    header = "patient_id,encounter_id,start,diagnoses,medications," + ",".join(f"test_{n}" for n in range(20))
    write(folder / "stays.csv.gz", header, map(row, loaded(size)))


WRITERS = {writer.__name__: writer for writer in (mimic, omop, fhir, table, jsonl)}


def measure(folder):
    began = time.perf_counter()
    count = sum(1 for _ in read([folder], ReadOptions(), Summary(), Terminology()))
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())  # getrusage includes the parent's
    return count, time.perf_counter() - began, int(peak[1]) / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=list(WRITERS))
    parser.add_argument("--thin", type=int, default=1)
    parser.add_argument("--folder", type=Path, help="keep the exports here, and use those that are there")
    parser.add_argument("--write-only", action="store_true")
    options = parser.parse_args()
    print("| Reader | Admissions | Seconds | Peak memory, MB |\n|---|---|---|---|")
    for name, size in product(options.formats, options.sizes):
        with TemporaryDirectory() as scratch, ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            folder = (options.folder or Path(scratch)) / f"{name}-{size}-{options.thin}"
            if not folder.exists():
                folder.mkdir(parents=True)
                WRITERS[name](folder, size, options.thin)
            if not options.write_only:
                count, seconds, megabytes = fresh.submit(measure, folder).result()
                print(f"| {name} | {count:,} | {seconds:.1f} | {megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    main()
