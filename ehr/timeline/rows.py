"""Facts in columns, for exports of millions of rows. Only those that reach a record become Python objects."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from ehr.timeline.facts import Field, Role

if TYPE_CHECKING:
    import polars as pl

NO_TIME = np.iinfo(np.int64).max
ROW = np.dtype([("key", "<u8"), ("time", "<i8"), ("number", "<f8"), ("term", "<u4"), ("visit", "<u4")])


class Table(NamedTuple):
    """Facts from one table of an export. Patients and visits go in `Unit`s.

    | Column | Type | Content |
    |---|---|---|
    | `patient` | String or integer | The patient's id. Never null. |
    | `field` | String | diagnoses, procedures, medications or observations |
    | `code` | String | As in `Fact`. Null: the row states nothing, and only replaces an earlier one. |
    | `visit` | String or integer | The visit's id. Null: the visit during which it happened. |
    | `time` | Datetime with no zone, or Date | Midnight is a day whose hour is unknown. |
    | `rank` | Number | |
    | `number`, `text`, `truth` | Float, String, Boolean | A result's value: the first of them that is not null |
    | `unit` | String | The unit of `number` or `text` |
    | `role`, `until` | String, and as `time` | As in `Fact`. A null role is `event`. |
    | `id` | Integer | The row's id in its table |

    Only the first three are required, and a String may be a Categorical or an Enum. A later export replaces a row that
    has an `id` by that id, within its patient. Of the others it replaces the patient's rows of this table with the
    same visit or, where they name no visit, with the same time.

    A table may come in any number of frames, of up to a few million rows each. It is fastest where a patient's rows
    are in few of them.
    """

    name: str
    frame: "pl.DataFrame"
    export: str = ""  # as in `Unit`: of two exports in one load, the later replaces the earlier


class Term(NamedTuple):
    """All of a row that many rows have in common."""

    field: Field
    code: str | None
    rank: float | None
    text: str | None
    truth: bool | None
    unit: str | None
    role: Role | None
    until: int | None  # seconds, as a row's time


class Rows(NamedTuple):
    """One patient's rows. `term` and `visit` are positions in the two lists, and visit 0 is none."""

    array: NDArray[np.void]
    terms: Sequence[Term]
    visits: Sequence[str]


class Terms:
    """Numbers the terms of one load."""

    def __init__(self) -> None:
        self.listed: list[Term] = []
        self._numbers: dict[tuple[Any, ...], int] = {}

    def number(self, term: tuple[Any, ...]) -> int:
        number = self._numbers.setdefault(term, len(self.listed))
        if number == len(self.listed):
            self.listed.append(Term(*term))
        return number


def _hashes(texts: Sequence[str]) -> NDArray[np.uint64]:
    return np.fromiter((xxh3_64_intdigest(text.encode()) for text in texts), np.uint64, len(texts))


def by_patient(table: Table, terms: Terms) -> Iterator[tuple[str, NDArray[np.void], list[str]]]:
    """Each patient's id, rows and visits."""
    import polars as pl

    types = {"visit": pl.String, "time": pl.Datetime, "number": pl.Float64, "id": pl.Int64}
    frame = table.frame.with_columns(
        pl.lit(None, kind).alias(name) for name, kind in types.items() if name not in table.frame
    )
    if frame.is_empty():
        return
    times = (name for name in ("time", "until") if name in frame)
    frame = frame.with_columns(pl.col(name).cast(pl.Datetime("ms")).dt.epoch("s") for name in times)

    def numbered(columns: list[str]) -> tuple["pl.DataFrame", NDArray[np.uint32]]:
        distinct = frame.select(columns).unique(maintain_order=True)
        joined = frame.select(columns).join(
            distinct.with_row_index(), on=columns, how="left", nulls_equal=True, maintain_order="left"
        )
        return distinct, joined["index"].to_numpy()

    distinct, term = numbered([name for name in Term._fields if name in frame])
    distinct = distinct.select(name if name in distinct else pl.lit(None).alias(name) for name in Term._fields)
    pairs, pair = numbered(["patient", "visit"])
    pairs = pairs.cast(pl.String).with_columns(pl.col("visit").fill_null(""))
    names = pairs["visit"].to_list()
    groups = pairs.with_row_index().group_by("patient", maintain_order=True).agg("index")
    patient_of, visit_of = np.empty(len(pairs), np.uint32), np.empty(len(pairs), np.uint32)
    members = groups["index"].to_list()
    for number, indexes in enumerate(members):
        patient_of[indexes] = number
        visit_of[indexes] = [place if names[index] else 0 for place, index in enumerate(indexes, 1)]

    array = np.empty(len(frame), ROW)
    array["term"] = np.array([terms.number(row) for row in distinct.iter_rows()], np.uint32)[term]
    array["visit"] = visit_of[pair]
    array["time"] = frame["time"].fill_null(NO_TIME).to_numpy()
    array["number"] = frame["number"].cast(pl.Float64).to_numpy()
    # A key is a hash plus an id or a time, so that neighbouring keys share most of their bytes and compress well.
    of_visit = _hashes([f"{table.name}\0{name}" for name in names])[pair]
    of_visit += np.where(array["visit"] == 0, array["time"], 0).astype(np.uint64)
    of_id = _hashes([table.name]) + frame["id"].fill_null(0).to_numpy().astype(np.uint64)
    array["key"] = np.where(frame["id"].is_null(), of_visit, of_id)

    patients = patient_of[pair]
    if (np.diff(patients.astype(np.int64)) < 0).any():
        array = array.take(np.argsort(patients, kind="stable"))
    ends = np.bincount(patients).cumsum().tolist()
    for patient, indexes, start, end in zip(groups["patient"], members, [0, *ends], ends, strict=False):
        yield patient, array[start:end], ["", *(names[index] for index in indexes)]


def joined(parts: Sequence[Rows]) -> Rows:
    """The rows of all the parts, with one list of terms and one of visits."""
    if len(parts) == 1:
        return parts[0]
    shared = all(part.terms is parts[0].terms for part in parts)
    parts = parts if shared else [compact(part) for part in parts]
    terms, visits = Terms(), {"": 0}
    array = np.frombuffer(bytearray().join(part.array.data for part in parts), ROW)
    start = 0
    for part in parts:
        own = array[start : start + len(part.array)]
        own["visit"] = np.array([visits.setdefault(name, len(visits)) for name in part.visits])[own["visit"]]
        if not shared:
            own["term"] = np.array(list(map(terms.number, part.terms)), np.uint32)[own["term"]]
        start += len(own)
    return Rows(array, parts[0].terms if shared else terms.listed, list(visits))


def replaced(old: Rows | None, new: Rows) -> Rows:
    """`new`, with the rows of `old` whose keys it lacks."""
    if old is None:
        return new
    return joined([old._replace(array=old.array[~np.isin(old.array["key"], new.array["key"])]), new])


def compact(rows: Rows) -> Rows:
    """The one form of these rows: in a fixed order, with only the terms and visits that they use."""
    array = rows.array.copy()

    def renumber(column: str, listed: Sequence[Any], used: set[int]) -> list[Any]:
        order = sorted(used, key=lambda number: repr(listed[number]) if listed[number] else "")
        places = np.argsort(order)
        array[column] = places[np.searchsorted(np.array(order)[places], array[column])]
        return [listed[number] for number in order]

    terms = renumber("term", rows.terms, set(np.unique(array["term"]).tolist())) if len(array) else []
    visits = renumber("visit", rows.visits, {0, *np.unique(array["visit"]).tolist()})
    order = np.lexsort([array[column] for column in ("number", "term", "key", "time", "visit")])
    return Rows(array.take(order), terms, visits)
