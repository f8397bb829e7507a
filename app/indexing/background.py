"""Index builds for a server, in a process of their own, so that they share no interpreter lock with queries."""

import logging
import os
import subprocess
import sys
import threading
from contextlib import ExitStack

from app.indexing import reindex, snapshots
from app.service import Service
from ehr.errors import NearcaseError

log = logging.getLogger(__name__)


def _in_child(service: Service, *arguments: str) -> None:
    command = [sys.executable, "-P", "-m", "app.cli.index_build", *arguments]
    environment = os.environ | service.settings.environment() | {"OMP_NUM_THREADS": "1"}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe) as child:
        assert child.stdout
        cause = child.stdout.read().decode().strip()
        if child.wait():
            raise NearcaseError("reindex_failed", cause or f"The build's process ended with status {child.returncode}")


def start_reindex(service: Service, model_id: str | None) -> tuple[str, str]:
    """Gives the ids of the job and of its model at once, and works on."""
    running = ExitStack()
    job = running.enter_context(reindex.job(service.database, service.named_or_active(model_id)))

    def work() -> None:
        try:
            with running:
                _in_child(service, job["model"])
        except (NearcaseError, OSError) as error:
            log.error("The re-index failed: %s", error)

    threading.Thread(target=work, name="reindex", daemon=True).start()
    return job["id"], job["model"]


def compact(service: Service) -> None:
    """Merges the recent changes into a new snapshot, unless another process is building one."""
    with snapshots.lock(service, wait=False) as held:
        if held:
            _in_child(service)
