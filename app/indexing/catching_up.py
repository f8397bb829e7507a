"""Tells when a server is busy building a snapshot, so that it reports itself not ready and queries do not pile up."""

import threading
import time

from app.indexing.serving import Follower, ServingState
from app.service import Service
from ehr.errors import NearcaseError

NOT_READY_AFTER, QUERIES_WAIT = 0.5, 30.0  # seconds from the start of catching up
CATCHING_UP = "This server is building its index. Try again shortly, or ask another server"


class TimedFollower(Follower):
    """A follower that knows how long it has been catching up with the store."""

    def __init__(self, service: Service) -> None:
        super().__init__(service)
        self.started = False  # The time limits apply only once the server listens or has caught up once.
        self._turn = threading.Lock()
        self._since: float | None = None

    def _seconds_behind(self) -> float:
        since = self._since
        return time.monotonic() - since if since and self.started else 0

    def is_behind(self) -> bool:
        return self._seconds_behind() > NOT_READY_AFTER

    def if_at(self, write_id: int | None) -> ServingState | None:
        """The serving state, if it ends at this write. Unlike `if_current`, this does not ask the database."""
        serving = self._serving
        return serving if serving and serving.state.write_id == write_id else None

    def serving(self) -> ServingState:
        if serving := self.if_current():
            return serving
        while not self._turn.acquire(timeout=0.05):
            if self._seconds_behind() > QUERIES_WAIT:
                raise NearcaseError("not_ready", CATCHING_UP)
        try:
            self._since = time.monotonic()
            serving = super().serving()
            self.started = True
            return serving
        finally:
            self._since = None
            self._turn.release()
