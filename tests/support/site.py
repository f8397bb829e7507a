"""An installation for a test: a store with a key, and the application called in this process."""

from fastapi.testclient import TestClient

from app.api.factory import create_app
from app.indexing import reindex
from app.ingest import load
from app.service import Service
from app.store import keys
from app.training import catalog
from app.training.train import train
from ehr.readers.reading import Reading, ReadOptions, Summary
from ehr.terminology.trees import Terminology
from model.retrieval.retriever import RetrieverSettings


class Site:
    def __init__(self, settings, key_name="admin"):
        self.settings, self.service = settings, Service(settings)
        self.key = keys.create(self.service.database, key_name, ["admin"])
        self.clients = []
        self.http = self.worker()

    def worker(self, **changes):
        """A client of a new worker on this store, which is also what a restart gives."""
        app = create_app(self.settings.model_copy(update=changes))
        client = TestClient(app, headers={"Authorization": f"Bearer {self.key}"})
        self.clients.append(client)
        return client

    def load(self, records, staged=lambda _: None):
        placed = ((record, f"row {number}") for number, record in enumerate(records, 1))
        return self.feed(placed, "jsonl", staged)

    def feed(self, statements, format="fhir", staged=lambda _: None, options=None, **read):
        """Loads what a reader would emit. `summary` then has the counts."""
        self.summary = Summary()
        reading = Reading(ReadOptions(**read), self.summary, Terminology())
        return load.load(self.service, ((format, it) for it in statements), reading, options, staged)

    def activate(self, model):
        catalog.add(self.service, model)
        reindex.activate(self.service, model.id)

    def retrieve(self, encounter, http=None, **options):
        reply = (http or self.http).post("/retrieve", json={"encounter": encounter, **options})
        assert reply.status_code == 200, reply.text
        return reply.json()

    def found(self, encounter, http=None, **options):
        return [neighbor["encounter_id"] for neighbor in self.retrieve(encounter, http, **options)["neighbors"]]

    def store(self, *records):
        reply = self.http.post("/encounters", json=records)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def close(self):
        for service in (self.service, *(client.app.state.service for client in self.clients)):
            service.store.close()


def anonymous(record):
    """A stored record as the query of a new patient."""
    return {name: value for name, value in record.items() if name not in ("patient_id", "encounter_id")}


def copy_of(record, patient_id, encounter_id=None, **changes):
    return {**record, "patient_id": patient_id, "encounter_id": encounter_id or f"{patient_id}-1", **changes}


def train_on(records, **settings):
    return train(records, Terminology(), RetrieverSettings(**settings), None, lambda *_: None, "cpu")
