"""The audit trail as CSV, with one row for each entry and patient."""

import csv
import io
import re
from collections.abc import Iterable, Iterator

from app.store.audit_search import AuditItem, parts_in

FIELDS = ("id", "at", "actor", "acting_user", "client", "action", "target", "outcome", "model", "request_id")
_CHUNK = 1 << 16
_FORMULA = re.compile(r"(?!-[0-9]+\Z)(['\t\r\n]|\s*[-=+@\uff1d\uff0b\uff0d\uff20])")  # with full-width signs


def as_text(value: object) -> object:
    """A spreadsheet would run a cell that starts with one of these signs as a formula. An apostrophe prevents that.

    A negative whole number, as an OMOP id may be, is no formula, and stays as it is.

    >>> [as_text(value) for value in ("=1+1", " -2", "a=b", "'x", "-2")]
    ["'=1+1", "' -2", 'a=b', "''x", '-2']
    """
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def csv_chunks(items: Iterable[AuditItem], patient_id: str | None) -> Iterator[bytes]:
    """A search for one patient gives that patient's rows only, so that it can be handed over without naming others."""
    out = io.StringIO("\ufeff")  # without the byte order mark, Excel would not read the file as UTF-8
    out.seek(0, io.SEEK_END)
    writer = csv.writer(out, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow((*FIELDS, "patient_id", "part"))
    for item in items:
        entry, parts = {**item}, parts_in(item)
        if patient_id is not None and parts.get(patient_id) != "subject":
            entry["target"] = None  # it would be another patient's encounter
        cells = [as_text(entry[name]) for name in FIELDS]
        for patient in [patient_id] if patient_id is not None else item["patients"] or [""]:
            writer.writerow((*cells, as_text(patient), parts.get(patient)))
        if out.tell() > _CHUNK:
            yield out.getvalue().encode()
            out.seek(0)
            out.truncate()
    yield out.getvalue().encode()
