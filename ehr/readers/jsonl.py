"""JSON Lines in the record's own shape."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from ehr.encounter import TIMELINE, Record, parse_json, to_record
from ehr.errors import NearcaseError
from ehr.readers.dates import iso_date, order_shown
from ehr.readers.documents import documents
from ehr.readers.files import open_text
from ehr.readers.reading import BadValue, Reading
from ehr.readers.store_export import Carried, carried

_DATES = ("start", "end", "death", "followed_until")
_DATE = re.compile(rf'"(?:{"|".join(_DATES)})"\s*:\s*"\s*([^"]*)"', re.IGNORECASE)


def _date_order(path: Path) -> str | None:
    with open_text(path) as lines:
        orders = order_shown(start.replace("\\/", "/") for line in lines for start in _DATE.findall(line))
    return orders.pop() if len(orders) == 1 else None


def _respelt(fields: dict[str, Any], date_order: Callable[[], str | None]) -> dict[str, Any]:
    """Undoes the harmless changes that a spreadsheet or data frame makes, such as an id saved as a number."""
    mended = {name.strip().lower(): value for name, value in fields.items() if value != ""}
    if len(mended) < sum(value != "" for value in fields.values()):
        raise NearcaseError("invalid_input", "A field is given twice")
    mended |= {name: mended[name].strip() for name in ("sex", "kind") if isinstance(mended.get(name), str)}
    if isinstance(results := mended.get("observations"), dict):
        mended["observations"] = {
            k: v for k, v in results.items() if type(v) is not dict or v.get("value", 0) is not None
        }
    for name in ("patient_id", "encounter_id", "sequence"):
        value = mended.get(name)
        if type(value) is int or (type(value) is float and value.is_integer() and abs(value) < 1e15):
            mended[name] = int(value) if name == "sequence" else str(int(value))
    for name in ("age", "sequence"):
        if isinstance(value := mended.get(name), str) and re.fullmatch(r"(0|[1-9][0-9]{0,14})([.,][0-9]+)?", value):
            mended[name] = parse_json(value.replace(",", "."))
    for name in _DATES:
        if type(moment := mended.get(name)) in (str, int, float):
            try:
                mended[name] = iso_date(str(moment), date_order())
            except BadValue as error:
                error.field = name
                raise
    return mended


def _record(fields: object, date_order: Callable[[], str | None]) -> Record:
    try:
        return to_record(fields)
    except NearcaseError:
        if not isinstance(fields, dict):
            raise NearcaseError("invalid_input", "Expected an encounter, as a JSON object") from None
        return to_record(_respelt(fields, date_order))


def read_jsonl(path: Path, reading: Reading) -> Iterator[tuple[Record, str] | Carried]:
    date_order = cache(lambda: _date_order(path))
    for fields, place in documents(path, reading):
        timeline = fields.pop(TIMELINE, None) if isinstance(fields, dict) else None
        if timeline and reading.options.id_prefix:
            reading.summary.warn("With --id-prefix, an export gives only its records, and not its facts or erasures.")
        try:
            record = None if timeline and not fields else reading.accept(_record(fields, date_order))
            if timeline and not reading.options.id_prefix:
                yield carried(timeline, record, place)
            elif record:
                yield record, place
        except NearcaseError as error:
            reading.reject(error, place)
