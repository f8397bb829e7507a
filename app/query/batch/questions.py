"""The queries of a batch, from records or from a list of stored ids."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import orjson
from pydantic import TypeAdapter

from app.query.schemas import MAX_HISTORY
from ehr.encounter import Name, Record, in_order, validate
from ehr.errors import NearcaseError
from ehr.readers.files import open_text, suffix
from ehr.readers.reading import Reading
from ehr.readers.sheets import TABLES, cell_text, column_key, sheets
from ehr.timeline.groups import Groups

Task = Literal["retrieve", "predict"]
ID_OF: dict[Task, str] = {"retrieve": "encounter_id", "predict": "patient_id"}
Placed = Iterable[tuple[Record, str]]
_EARLY = 16  # a record is said to be this many times its size, so that records go to disk before memory grows
_ID: TypeAdapter[str] = TypeAdapter(Name)


class Question(NamedTuple):
    id: str
    subject: dict[str, Any]  # the part of the request that says who is asked about
    place: str


def about_encounters(placed: Placed) -> Iterator[Question]:
    return (Question(record["encounter_id"], {"encounter": record}, place) for record, place in placed)


def about_encounters_with_history(placed: Placed) -> Iterator[Question]:
    for history, places in _patients(placed):
        for end, record in enumerate(history, 1):
            subject = {"history": history[max(0, end - MAX_HISTORY) : end]}
            yield Question(record["encounter_id"], subject, places[record["encounter_id"]])


def about_patients(placed: Placed) -> Iterator[Question]:
    for history, places in _patients(placed):
        yield Question(history[0]["patient_id"], {"history": history}, places[history[-1]["encounter_id"]])


def _patients(placed: Placed) -> Iterator[tuple[list[Record], dict[str, str]]]:
    """Each patient's records in order, wherever they stood in the files. As in a load, a repeated id replaces."""
    with Groups[bytes]() as groups:
        for record, place in placed:
            item = orjson.dumps((record, place))
            groups.add(record["patient_id"], item, _EARLY * len(item))
        for _, items in groups:
            own = list(map(orjson.loads, items))
            records = {record["encounter_id"]: record for record, _ in own}
            yield in_order(records.values()), {record["encounter_id"]: place for record, place in own}


def about_stored(path: Path, field: str, reading: Reading) -> Iterator[Question]:
    for text, place in _ids(path, field, reading):
        try:
            stored_id = validate(_ID, text and reading.options.id_prefix + text)
        except NearcaseError as error:
            reading.reject(NearcaseError(error.code, error.detail, field), place)
        else:
            yield Question(stored_id, {field: stored_id}, place)


def _ids(path: Path, column: str, reading: Reading) -> Iterator[tuple[str, str]]:
    """The cells of a table's column of this name, or else the lines of a plain list."""
    found = sheets(path, [column])
    tables = [sheet for sheet in found if column in map(column_key, sheet.header)]
    for sheet in tables:
        place = list(map(column_key, sheet.header)).index(column)
        yield from ((cell_text(row[place]), sheet.place(line)) for line, row in sheet.rows(reading))
    if tables:
        return
    if suffix(path) not in TABLES:
        with open_text(path) as lines:
            yield from ((text.strip(), f"{path}, line {line}") for line, text in enumerate(lines, 1) if text.strip())
        return
    for sheet in found:  # one column with no header
        for line, row in sheet.source():
            cells = list(filter(None, map(cell_text, row)))
            if len(cells) > 1 or not line:  # line 0 is a Parquet file's header
                raise NearcaseError("invalid_input", f"{path}: No column named {column}")
            yield from ((cell, sheet.place(line)) for cell in cells if not cell.startswith(("# ", "sep=")))
