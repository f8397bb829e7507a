"""Makes the fixtures of a released format, through that release's own commands and HTTP routes.

    python -m tests.formats.make_fixtures tests/formats/format1

Run it once, with the release installed. The fixtures are never made again or edited afterwards.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from app.settings import Settings
from ehr import synthetic
from tests.support import servers

TERMINOLOGY = """code,title,parent,maps_to
local:igan,IgA nephropathy,local:glomerular,
local:glomerular,Glomerular disease,,
ndc:00054429725,Furosemide 20 mg tablet,,atc:C03CA01
"""
# It uses the added terminology, a unit, a text, a flag, and a blank local code.
ODD = {
    "patient_id": "odd/1 é",
    "encounter_id": "odd 1",
    "start": "2023-05-01T08:30:00+02:00",
    "sequence": 1,
    "age": 41.5,
    "sex": "other",
    "diagnoses": ["local:igan", "icd9cm:428.0"],
    "diagnoses_ranked": False,
    "procedures": ["cpt:50200"],
    "medications": ["ndc:00054429725", "multum:"],
    "observations": {"loinc:2160-0": {"value": 177, "unit": "umol/L"}, "local:nyha": "III", "history:copd": True},
    "outcomes": {"died": False, "length_of_stay_days": 2.5},
    "tags": {"site": "north"},
}


def nearcase(settings, *arguments):
    command = [servers.NEARCASE, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | settings.environment(), check=True, stdout=subprocess.PIPE)
    return done.stdout.decode().strip()


def fill(settings, work, models):
    """Fills a store as a hospital would, and returns what it then holds and answers."""
    (work / "codes.csv").write_text(TERMINOLOGY)
    records = synthetic.generate(120)
    (work / "records.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in records))
    nearcase(settings, "terminology", "add", work / "codes.csv")
    nearcase(settings, "load", work / "records.jsonl")
    ids = {}
    for method in ("default", "gdhn"):
        file = models / f"{method}.model"
        if file.exists():
            ids[method] = nearcase(settings, "models", "import", file)
        else:
            ids[method] = nearcase(settings, "train", "--method", method)
            nearcase(settings, "models", "export", ids[method], file)
    keys = {
        "admin": nearcase(settings, "keys", "create", "admin", "--scope", "admin"),
        "ward": nearcase(settings, "keys", "create", "ward", "--scope", "query", "--rate", "1000/minute"),
        "revoked": nearcase(settings, "keys", "create", "revoked", "--scope", "write"),
    }
    nearcase(settings, "keys", "revoke", "revoked")
    erased, answers = records[3]["patient_id"], {}
    with servers.Server(settings, work / "log") as server, server.client(keys["admin"]) as http:
        http.post("/encounters", json=[ODD, records[0] | {"age": 33}]).raise_for_status()
        http.delete(f"/patients/{erased}", headers={"X-Acting-User": "privacy office"}).raise_for_status()
        for method in ("gdhn", "default"):
            nearcase(settings, "models", "activate", ids[method])
            queries = [{"encounter_id": record["encounter_id"], "k": 100} for record in [ODD, *records[20:200:45]]]
            patients = [{"patient_id": record["patient_id"]} for record in records[20:200:45]]
            answers[method] = {
                "retrieve": [[query, distances(http.post("/retrieve", json=query).json())] for query in queries],
                "predict": [[query, http.post("/predict", json=query).json()["levels"]] for query in patients],
            }
        cards = http.get("/admin/models").json()["items"]
        trail = http.get("/admin/audit", params={"limit": 1000}).json()["items"]
    stored = list(map(json.loads, nearcase(settings, "export").splitlines()))
    found = {"models": ids, "cards": cards, "keys": keys, "erased": erased}
    return found | {"records": stored, "answers": answers, "audit": trail}


def distances(answer):
    return {neighbor["encounter_id"]: neighbor["distance"] for neighbor in answer["neighbors"]}


def main(target):
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # the audit trail names the files, so their paths are relative
        work, made = Path(), Path("made")
        made.mkdir()
        settings = Settings(home=made / "home")
        expected = {"sqlite": fill(settings, work, made)}
        nearcase(settings, "backup", made / "nearcase.backup")
        with servers.Postgres() as postgres:
            url = postgres.new_database()
            expected["postgres"] = fill(Settings(home=work / "other", database_url=url), work, made)
            subprocess.run([postgres.programs / "pg_dump", "--no-owner", "-f", made / "postgres.sql", url], check=True)
        (made / "expected.json").write_text(json.dumps(expected))
        with tarfile.open("fixtures.tar.xz", "w:xz", preset=9) as archive:
            for path in sorted(made.iterdir()):
                archive.add(path, path.name)
        shutil.move("fixtures.tar.xz", target / "fixtures.tar.xz")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
