"""Runs the application under uvicorn, in this process or in several workers."""

import os
import signal
import socket
import sys
from collections.abc import Callable
from tempfile import TemporaryDirectory
from typing import Any

import uvicorn

from app import logs
from app.cds.config import read_config
from app.settings import Settings
from ehr.errors import NearcaseError


def check_port(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise NearcaseError("cannot_listen", f"Cannot listen on {host} port {port}: {error.strerror}") from None


def serve(settings: Settings, host: str, port: int, workers: int, on_ready: Callable[[], None] | None = None) -> None:
    """Returns after SIGTERM or SIGINT, once the requests under way have been answered."""
    options: dict[str, Any] = {"host": host, "port": port, "log_config": logs.CONFIG, "access_log": False}
    options |= {"server_header": False, "ws": "none", "timeout_graceful_shutdown": 30, "timeout_keep_alive": 75}
    # Uvicorn raises the signal again once it has stopped, and by then it is no failure.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    if workers == 1:
        from app.api.factory import worker_app

        uvicorn.run(worker_app(settings, on_ready), **options)
        return
    read_config(settings.cds_config)  # a worker that cannot start would only be started again
    with TemporaryDirectory(prefix="nearcase-metrics-") as counts:
        # Workers are spawned, not forked, so none inherits a running OpenMP or an open database.
        os.environ.update(settings.environment(), PROMETHEUS_MULTIPROC_DIR=counts)
        uvicorn.run(
            "app.api.factory:worker_app", factory=True, workers=workers, timeout_worker_healthcheck=120, **options
        )
