"""Time and peak memory of the FHIR, table and JSON Lines readers, on generated exports of two sizes.

    python benchmarks/other_readers.py [--sizes 10000 100000] [--formats fhir table jsonl] [--thin N]

In FHIR an admission has 15 diagnoses, 30 drug orders and 100 results over five days, each divided by
--thin. Its files are written in several passes over all admissions, so that no patient's rows stand together.
A table's row and a JSON line hold 15 diagnoses, 6 drugs and 20 results.
"""

import argparse
import gzip
import math
import random
from datetime import datetime, timedelta
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import orjson
from readers import in_fresh_process, records

from ehr.synthetic import DRUGS
from ehr.terminology.trees import built_in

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


WRITERS = {writer.__name__: writer for writer in (fhir, table, jsonl)}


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
        with TemporaryDirectory() as scratch:
            folder = (options.folder or Path(scratch)) / f"{name}-{size}-{options.thin}"
            if not folder.exists():
                folder.mkdir(parents=True)
                WRITERS[name](folder, size, options.thin)
            if not options.write_only:
                count, seconds, megabytes = in_fresh_process(records, folder)
                print(f"| {name} | {count:,} | {seconds:.1f} | {megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    main()
