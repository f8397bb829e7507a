"""A sign that the hospital's coding has moved away from what the model was trained on."""

from app.indexing.serving import ServingState
from app.store import reading
from app.store.database import Database

RECENT = 500


def unknown_share(database: Database, serving: ServingState) -> float:
    """The share of the codes in the latest stored encounters that the model does not know."""
    if not serving.model or not serving.model.retriever:
        return 0.0
    with database.connected() as connection:
        counts = list(map(serving.model.retriever.unknown, reading.latest(connection, RECENT)))
    return sum(unknown for unknown, _ in counts) / max(1, sum(total for _, total in counts))
