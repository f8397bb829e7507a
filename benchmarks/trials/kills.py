"""`kill -9` during writes, loads and re-indexes."""

import itertools
import json
import random
import time
from collections import Counter
from contextlib import suppress

import httpx
from sqlalchemy import select

from app.store import charts, reading
from app.store.tables import writes
from app.store.writing import BULK
from benchmarks.trials.rig import repeating
from ehr.timeline.chart import unpack
from ehr.timeline.facts import Fact
from tests.support.servers import wait_for
from tests.support.site import copy_of

BATCH, LOAD, FED = 5, 4_500, 300


class Ledger:
    """Writes one patient's batch after another, deletes some, and notes what the server acknowledged."""

    def __init__(self, records):
        self.records, self.numbers = records, itertools.count()
        self.kept, self.deleted, self.round = set(), set(), 0

    def step(self, http):
        patient = f"w{next(self.numbers)}"
        tags = {"round": str(self.round)}
        batch = [copy_of(record, patient, f"{patient}-{n}", tags=tags) for n, record in enumerate(self.records[:BATCH])]
        with suppress(httpx.TransportError):
            http.post("/encounters", json=batch).raise_for_status()
            if patient.endswith(("0", "5")):
                http.delete(f"/patients/{patient}").raise_for_status()
                self.deleted.add(patient)
            else:
                self.kept.add(patient)

    def check(self, rig, http):
        with rig.service.database.reading() as connection:
            stored = [json.loads(text) for page in reading.everything(connection) for _, text in page]
        written = Counter(record["patient_id"] for record in stored if "round" in record.get("tags", {}))
        assert self.kept <= written.keys(), "an acknowledged write was lost"
        assert not self.deleted & written.keys(), "a deleted record is back"
        assert set(written.values()) <= {BATCH}, "half a batch"
        loads = Counter(record["tags"]["load"] for record in stored if "load" in record.get("tags", {}))
        assert list(loads.values()) in ([], [LOAD]), "half a load"
        fed = Counter(record["observations"]["loinc:1-8"] for record in stored if record["patient_id"].startswith("f"))
        assert list(fed.values()) in ([], [FED]) and list(map(str, fed)) == list(loads), "half a load"
        with rig.service.database.reading() as connection:
            kept = charts.having(rig.service.database, connection, "source", ["fhir"])
        facts = Counter(fact.value for it in kept for fact in unpack(it.owner, it.packed).items(Fact))
        assert facts == fed, "the timeline and the records differ"
        for name, value in [("round", str(self.round)), ("load", str(self.round))]:
            tagged = {record["patient_id"] for record in stored if record.get("tags", {}).get(name) == value}
            anyone = {"sex": "female"}  # with no age and no diagnosis, every patient is comparable
            cohort = rig.retrieve(anyone, http, cohort=1_000, filter={"tags": {name: [value]}})["cohort"]
            assert cohort["size"] == min(1_000, len(tagged)), "the index and the store differ"


def _resources(patient, value):
    subject = {"subject": {"reference": f"Patient/{patient}"}, "id": patient}
    yield subject | {"resourceType": "Encounter", "status": "finished", "period": {"start": "2024-03-01"}}
    code = {"code": {"coding": [{"system": "http://loinc.org", "code": "1-8"}]}}
    result = {"encounter": {"reference": f"Encounter/{patient}"}, "valueInteger": value}
    yield subject | {"resourceType": "Observation", "status": "final"} | code | result


def _start_load(rig, number):
    """Each load replaces the records and the facts of the one before, and is large enough to build a snapshot."""
    records = zip(range(LOAD), itertools.cycle(rig.records))
    path = rig.file_of(copy_of(record, f"l{n}", tags={"load": str(number)}) for n, record in records)
    feed = rig.scratch / "feed.ndjson"
    feed.write_text("".join(json.dumps(it) + "\n" for n in range(FED) for it in _resources(f"f{n}", number)))

    def drafts():
        with rig.service.database.connected() as connection:
            return set(connection.scalars(select(writes.c.id).where(writes.c.revision.is_(None))))

    old, loader = drafts(), rig.command("load", path, feed, fold_after=1_000)
    wait_for(lambda: drafts() - old or loader.poll() is not None)
    return loader


def _start_reindex(rig, http, model):
    job = http.post("/admin/reindex", json={"model": model.id}).raise_for_status().json()["job"]

    def building():
        with rig.service.database.try_lock(BULK) as free:
            return not free or http.get(f"/admin/jobs/{job}").json()["state"] != "running"

    wait_for(building)


def kills(rig, rounds):
    chance, ledger, cut_short = random.Random(0), Ledger(rig.records), 0
    for number in range(rounds + 1):
        with rig.server() as server, server.client(rig.key) as http:
            ledger.check(rig, http)
            if number == rounds:
                break
            ledger.round, loader = number, None
            with repeating(lambda http=http: ledger.step(http)):
                if number % 2:
                    _start_reindex(rig, http, rig.models[number // 2 % 2])
                    time.sleep(chance.uniform(0, 0.6))
                else:
                    loader = _start_load(rig, number)
                    time.sleep(chance.uniform(0, 5))
                with rig.service.database.try_lock(BULK) as free:
                    cut_short += not free
                if loader:
                    loader.kill()
                    loader.communicate()
                server.kill()
    assert ledger.kept
    return (
        f"{rounds} kills under writes, {cut_short} of them inside a load or re-index. All {len(ledger.kept):,} "
        f"acknowledged batches whole, none of {len(ledger.deleted):,} deleted patients back, and every start unaided"
    )
