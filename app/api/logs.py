"""The server's log: one JSON object to a line, on standard error, with no patient data."""

import logging
import sys
import time
import traceback
from contextvars import ContextVar

import orjson

from app.store.paging import iso_time
from ehr.errors import NearcaseError

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)


def write(level: str, message: str, **fields: object) -> None:
    line = {"at": iso_time(time.time()), "level": level, "message": message, "request_id": request_id.get(), **fields}
    sys.stderr.write(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE).decode())


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        fields: dict[str, object] = {"logger": record.name}
        if record.exc_info and (error := record.exc_info[1]):
            # An exception's own words may quote a record, so they are left out unless they are ours or the system's.
            fields["error"] = f"{error}" if isinstance(error, NearcaseError | OSError) else type(error).__name__
            fields["stack"] = [f"{f.filename}:{f.lineno} {f.name}" for f in traceback.extract_tb(error.__traceback__)]
        write(record.levelname.lower(), record.getMessage(), **fields)


CONFIG = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"json": {"()": f"{__name__}._Handler"}},
    "root": {"handlers": ["json"], "level": "WARNING"},
    "loggers": {"uvicorn.error": {"level": "INFO"}},
}
