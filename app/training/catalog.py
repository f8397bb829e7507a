"""Puts a trained model into the store, and takes one out."""

from app.indexing import reindex
from app.service import Service
from app.store import models, revisions
from app.store.audit import Event
from ehr.errors import NearcaseError
from model.file import Model, to_bytes


def add(service: Service, model: Model, event: Event | None = None) -> None:
    code_bytes = model.retriever.bits // 8 if model.retriever else 0
    models.add(service.database, model.id, code_bytes, model.card, to_bytes(model), event)


def remove(service: Service, model_id: str, event: Event | None = None) -> None:
    with reindex.alone(service.database):  # so that nobody activates it meanwhile
        if service.named_or_active(model_id) == revisions.current(service.database).model_id:
            raise NearcaseError("invalid_input", "This model is active. Activate another first", "model")
        models.remove(service.database, model_id, event)
