"""The earlier names of `add.store` and `delete.delete`."""

from app.ingest.add import store
from app.ingest.delete import delete

__all__ = ["delete", "store"]
