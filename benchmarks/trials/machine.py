"""Random adds, replacements, deletes, re-indexes and restarts, beside a dictionary that says what should be there."""

import itertools
from collections import Counter

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from app.indexing import snapshots
from app.store.tables import erasures
from ehr.errors import NearcaseError
from tests.support.site import copy_of

PATIENTS, ENCOUNTERS = st.sampled_from("pqrs"), st.sampled_from("123456")
WRITES = st.lists(st.tuples(PATIENTS, ENCOUNTERS, st.integers(0, 30)), min_size=1, max_size=3)


def random_operations(rig, examples, counted=True):
    """`counted`: whether the index knows how many rows it has, which one on shards does not."""
    runs, steps = itertools.count(), Counter()
    for patient in {record["patient_id"] for record in rig.records}:
        rig.http.delete(f"/patients/{patient}")

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            next(runs)
            self.naive, self.http = {}, rig.clients[-1]
            self.erased = set()  # patients' and encounters' ids, which here differ
            self.model = rig.retrieve({"age": 1})["model"]

        def teardown(self):
            for patient in "pqrs":
                rig.http.delete(f"/patients/{patient}")
            with rig.service.database.writing() as connection:
                connection.execute(erasures.delete())

        @rule(batch=WRITES, as_load=st.booleans())
        def write(self, batch, as_load):
            records = [copy_of(rig.records[n], patient, encounter) for patient, encounter, n in batch]
            after, fits = dict(self.naive), True
            for record in records:
                if as_load and self.erased & {record["patient_id"], record["encounter_id"]}:
                    continue
                fits &= after.get(record["encounter_id"], record)["patient_id"] == record["patient_id"]
                after[record["encounter_id"]] = record
            try:
                stored = bool(rig.load(records)) if as_load else rig.http.post("/encounters", json=records).is_success
            except NearcaseError:
                stored = False
            assert stored == fits
            self.naive = after if fits else self.naive
            if fits and not as_load:
                self.erased -= {name for patient, encounter, _ in batch for name in (patient, encounter)}

        @rule(encounter=ENCOUNTERS)
        def delete_encounter(self, encounter):
            expected = 204 if self.naive.pop(encounter, None) else 404
            assert rig.http.delete(f"/encounters/{encounter}").status_code == expected
            self.erased |= {encounter} if expected == 204 else set()

        @rule(patient=PATIENTS)
        def delete_patient(self, patient):
            rest = {name: record for name, record in self.naive.items() if record["patient_id"] != patient}
            assert rig.http.delete(f"/patients/{patient}").status_code == (404 if rest == self.naive else 204)
            self.erased |= {patient, *(self.naive.keys() - rest)} if rest != self.naive else set()
            self.naive = rest

        @rule(which=st.integers(0, 1))
        def reindex(self, which):
            rig.activate(rig.models[which])
            self.model = rig.models[which].id

        @rule()
        def compact(self):
            snapshots.compact(rig.service)
            self.http.app.state.follower.reopen()

        @rule()
        def restart(self):
            self.http.app.state.service.store.close()
            self.http = rig.worker()

        @invariant()
        def equals_the_naive_model(self):
            steps["all"] += 1
            answer = rig.retrieve({"age": 60, "diagnoses": ["icd10cm:I10"]}, self.http)
            found = [neighbor["encounter"] for neighbor in answer["neighbors"]]
            assert answer["model"] == self.model
            assert sorted(r["patient_id"] for r in found) == sorted({r["patient_id"] for r in self.naive.values()})
            assert all(self.naive[record["encounter_id"]] == record for record in found)
            assert not counted or len(self.http.app.state.follower.serving().index) == len(self.naive)
            for item in answer["cohort"]["medications"]:
                given = [any(d.startswith(item["code"]) for d in r.get("medications", [])) for r in self.naive.values()]
                assert item["overall"] == sum(given) / len(given)

    options = {"derandomize": True, "deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
    run_state_machine_as_test(Machine, settings=settings(max_examples=examples, stateful_step_count=20, **options))
    return f"Equal after each of {steps['all']:,} steps, in {next(runs)} runs"
