"""Index builds for a server, in a process of their own, so that they share no interpreter lock with queries."""

import logging
import os
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Literal

import orjson

from app.indexing import reindex, replicas, snapshots
from app.service import Service
from app.store import audit, revisions
from app.store.audit import Event
from ehr.errors import NearcaseError

log = logging.getLogger(__name__)


def _in_child(service: Service, task: Literal["reindex", "compact", "announced"], event: Event | None = None) -> None:
    """A re-index switches to the model that `event` names, and commits the event with the switch."""
    command = [sys.executable, "-P", "-m", "app.cli.index_build", task]
    environment = os.environ | service.settings.environment() | {"OMP_NUM_THREADS": "1"}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, bufsize=0) as child:
        assert child.stdin and child.stdout
        child.stdin.write(orjson.dumps(event, option=orjson.OPT_APPEND_NEWLINE))
        cause = child.stdout.read().decode().strip()
        if child.wait():
            raise NearcaseError("reindex_failed", cause or f"The build's process ended with status {child.returncode}")


def _check_active(service: Service, expected: str | None) -> None:
    if expected and (active := revisions.current(service.database).model_id) != expected:
        detail = f"The active model is now {active}, and not {expected}. Nothing was changed"
        raise NearcaseError("model_changed", detail, "if_active")


def start_reindex(service: Service, model_id: str | None, if_active: str | None, event: Event) -> str:
    """Starts the job in the background, and returns its id. Its first audit entry says `started`."""
    _check_active(service, if_active)
    event.model = service.named_or_active(model_id)
    with ExitStack() as starting:
        event.target = job_id = starting.enter_context(reindex.job(service.database, event.model))["id"]
        # Another switch may have ended just before this job took the lock, and must not be undone.
        _check_active(service, if_active if model_id else event.model)
        ending, event.outcome = replace(event), "started"
        with service.database.writing() as connection:
            audit.commit_with(connection, event)
        running = starting.pop_all()

    def work() -> None:
        with suppress(NearcaseError, OSError), running:  # the job's record keeps the error
            try:
                _in_child(service, "reindex", ending)
            except (NearcaseError, OSError) as error:
                log.error("The re-index failed: %s", error)
                with suppress(NearcaseError):
                    audit.record(service.store.audit, replace(ending, outcome="reindex_failed"))
                raise

    threading.Thread(target=work, name="reindex", daemon=True).start()
    return job_id


def compact(service: Service) -> None:
    """Merges the recent changes into a new snapshot, unless another process is building one."""
    with snapshots.lock(service, wait=False) as held:
        if held:
            _in_child(service, "compact")


def build_announced(service: Service, snapshot: replicas.Announcement) -> None:
    """Builds the snapshot, unless this server has it or another of its processes is building one."""
    folder = snapshots.folder_of(service, snapshot.model_id, snapshot.at, snapshot.draft)
    with snapshots.lock(service, wait=False) as held:
        if held and not folder.exists():
            with replicas.holding_up_commit(service.database):
                _in_child(service, "announced")
