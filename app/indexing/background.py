"""Index builds for a server, in a process of their own, so that they share no interpreter lock with queries."""

import logging
import os
import subprocess
import sys
import threading
from contextlib import ExitStack

from app import garbage
from app.indexing import reindex, snapshots
from app.service import Service
from app.settings import read_settings
from ehr.errors import NearcaseError

log = logging.getLogger(__name__)


def _in_child(service: Service, *arguments: str) -> None:
    command = [sys.executable, "-P", "-m", __name__, *arguments]
    environment = os.environ | service.settings.environment() | {"OMP_NUM_THREADS": "1"}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as child:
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


def fold(service: Service) -> None:
    """Folds the recent changes into a new snapshot, unless another process is building one."""
    with snapshots.lock(service, wait=False) as held:
        if held:
            _in_child(service)


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the parent, which holds the lock for this work, is gone
    os._exit(1)


def main(model_id: str | None = None) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.nice(10)
    garbage.collect_rarely()
    try:
        service = Service(read_settings())
        if model_id:
            reindex.run(service, model_id)
        else:
            snapshots.fold(service)
    except (NearcaseError, OSError) as error:
        print(error)
        sys.exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
