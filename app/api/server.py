"""Runs the application under uvicorn, in this process or in several workers."""

import gc
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import uvicorn

from app.access.config import read_sign_in_config
from app.api import logs
from app.cds.config import read_config
from app.settings import Settings, read_settings
from ehr.errors import NearcaseError

if TYPE_CHECKING:
    from fastapi import FastAPI

LISTEN_AFTER = 60.0  # seconds


def check_port(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise NearcaseError("cannot_listen", f"Cannot listen on {host} port {port}: {error.strerror}") from None


def _worker(settings: Settings, on_ready: Callable[[], None] | None) -> "FastAPI":
    """The application of a process that does nothing but serve it. A parent of workers never imports it."""
    import torch

    from app.api.factory import create_app
    from app.query.readiness import warm_up

    torch.set_num_threads(1)  # the cores are for the workers
    app = create_app(settings, on_ready)
    # A first start may have to build an index. After a while the worker listens anyway, and reports itself not ready.
    warming = threading.Thread(target=warm_up, args=[app.state.follower], name="warm-up", daemon=True)
    warming.start()
    warming.join(LISTEN_AFTER)
    app.state.follower.started = True
    # A full garbage collection would walk all of torch and the ICD trees, and stop every query for 0.2 s.
    # So what is loaded by now is exempt, and the rest is collected in short steps.
    gc.freeze()
    gc.set_threshold(20_000)
    return app


def spawned_worker() -> "FastAPI":
    return _worker(read_settings(), None)


def serve(settings: Settings, host: str, port: int, workers: int, on_ready: Callable[[], None] | None = None) -> None:
    """Returns after SIGTERM or SIGINT, once the requests under way have been answered."""
    options: dict[str, Any] = {"host": host, "port": port, "log_config": logs.CONFIG, "access_log": False}
    options |= {"server_header": False, "ws": "none", "timeout_graceful_shutdown": 30, "timeout_keep_alive": 75}
    options |= {"http": "app.api.protocol:LimitedProtocol"}
    # Uvicorn raises the signal again once it has stopped, and by then it is no failure.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    if workers == 1:
        uvicorn.run(_worker(settings, on_ready), **options)
        return
    read_config(settings.cds_config)  # a worker that cannot start would only be started again
    read_sign_in_config(settings.sign_in_config)
    with TemporaryDirectory(prefix="nearcase-metrics-") as counts:
        # Workers are spawned, not forked, so none inherits a running OpenMP or an open database.
        os.environ.update(settings.environment(), PROMETHEUS_MULTIPROC_DIR=counts)
        uvicorn.run(
            f"{__name__}:spawned_worker", factory=True, workers=workers, timeout_worker_healthcheck=120, **options
        )
