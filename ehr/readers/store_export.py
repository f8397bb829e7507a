"""The field `timeline` of `nearcase export`, which carries facts, sources and erasures to another store."""

import struct
import zlib
from base64 import b64decode, b64encode
from dataclasses import dataclass
from typing import Any

from ehr.encounter import TIMELINE, Record
from ehr.errors import NearcaseError
from ehr.timeline.chart import Chart, unpack
from ehr.timeline.sources import Source


@dataclass
class Carried:
    record: Record | None  # None where the store held no record at all
    place: str
    source: str | None
    released: bool  # whether the record was stored by Nearcase 0.1.0
    charts: list[tuple[str, Chart]]  # each with its source's name
    sources: list[Source]
    erasures: list[int]
    secrets: list[str]


def encoded(source: str, owner: str, packed: bytes) -> list[str]:
    return [source, owner, b64encode(packed).decode()]


def carried(fields: Any, record: Record | None, place: str) -> Carried:
    try:
        charts = [
            (name, unpack(owner, b64decode(text, validate=True))) for name, owner, text in fields.get("charts", ())
        ]
        for _, chart in charts:
            chart.posted.clear()  # they are revisions of the other store
        sources = list(map(Source.from_json, fields.get("sources", ())))
        erasures, secrets = list(map(int, fields.get("erasures", ()))), list(map(str, fields.get("secrets", ())))
        source = str(fields["source"]) if "source" in fields else None
        return Carried(record, place, source, bool(fields.get("released")), charts, sources, erasures, secrets)
    except (ValueError, TypeError, LookupError, AttributeError, zlib.error, struct.error):
        raise NearcaseError("invalid_input", "It is not as `nearcase export` wrote it", TIMELINE) from None
