"""The child process in which a server builds an index. It prints the cause of a failure for its parent to read."""

import logging
import os
import sys
import threading
from logging.config import dictConfig

import orjson

from app.api import logs
from app.indexing import reindex, replicas, snapshots
from app.service import Service
from app.settings import read_settings
from app.store.audit import Event
from ehr.errors import NearcaseError

log = logging.getLogger(__name__)


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the parent, which holds the lock for this work, is gone
    os._exit(1)


def main() -> None:
    task, event = sys.argv[1], orjson.loads(sys.stdin.buffer.readline())  # only a re-index has an audit event
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.nice(10)
    dictConfig(logs.CONFIG)
    try:
        service = Service(read_settings())
        if task == "reindex":
            reindex.run(service, event["model"], event=Event(**event))
        elif task == "compact":
            snapshots.compact(service)
        elif snapshot := replicas.announced(service.database):
            snapshots.build(service, *snapshot)
    except (NearcaseError, OSError) as error:
        print(error)
        sys.exit(1)
    except Exception:
        log.exception("An index build crashed")  # the child shares the server's log
        print("The build crashed. The server's log has the cause")
        sys.exit(1)


if __name__ == "__main__":
    main()
