"""The child process in which a server builds an index. It prints the cause of a failure for its parent to read."""

import logging
import os
import sys
import threading
from logging.config import dictConfig

import orjson

from app.api import logs
from app.indexing import reindex, snapshots
from app.service import Service
from app.settings import read_settings
from app.store.audit import Event
from ehr.errors import NearcaseError

log = logging.getLogger(__name__)


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the parent, which holds the lock for this work, is gone
    os._exit(1)


def main() -> None:
    switch = orjson.loads(sys.stdin.buffer.readline())  # the audit event of a model switch, or null for a compaction
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.nice(10)
    dictConfig(logs.CONFIG)
    try:
        service = Service(read_settings())
        if switch:
            reindex.run(service, switch["model"], event=Event(**switch))
        else:
            snapshots.compact(service)
    except (NearcaseError, OSError) as error:
        print(error)
        sys.exit(1)
    except Exception:
        log.exception("An index build crashed")  # the child shares the server's log
        print("The build crashed. The server's log has the cause")
        sys.exit(1)


if __name__ == "__main__":
    main()
