"""Facts in columns, for exports of millions of rows. Only those that reach a record become Python objects."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate, chain, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from ehr.encounter import to_encounter
from ehr.errors import NearcaseError
from ehr.timeline.facts import Field, Role, quantity

if TYPE_CHECKING:
    import polars as pl

NO_TIME = np.iinfo(np.int64).max
ROW = np.dtype([("key", "<u8"), ("time", "<i8"), ("number", "<f8"), ("term", "<u4"), ("visit", "<u4")])
FIELDS: tuple[Field, ...] = get_args(Field)
ROLES: tuple[Role, ...] = get_args(Role)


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
    """The values that many rows share, such as a code and its unit. A row stores only its term's number."""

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


class Traits(NamedTuple):
    """The properties of a list of terms, as arrays, so that a patient's rows need no Python loop."""

    field: NDArray[np.int64]  # a place in FIELDS
    coded: NDArray[np.bool_]
    role: NDArray[np.int64]  # a place in ROLES
    ranked: NDArray[np.bool_]
    valid: NDArray[np.bool_]  # a record can take it as it is
    order: NDArray[np.int64]  # a place in the one order of terms, which is by field and then by code
    code: NDArray[np.int64]  # the same for all terms of one field and code, and rising with `order`


class _Shared(list[Term]):
    """The terms of a whole load, which keep their traits from one patient to the next."""

    traits: Traits | None = None


@lru_cache(maxsize=1 << 16)
def _sort_key(term: Term) -> tuple[int, str, str]:
    return FIELDS.index(term.field), term.code or "", repr(term[2:])


@lru_cache(maxsize=1 << 16)
def _is_valid(field: Field, code: str | None, text: str | None, unit: str | None) -> bool:
    fields = {field: {code: quantity(text or 0, unit)} if field == "observations" else [code]}
    try:
        return bool(code) and to_encounter(fields) == fields  # type: ignore[comparison-overlap]
    except NearcaseError:
        return False


def traits_of(terms: Sequence[Term]) -> Traits:
    if isinstance(terms, _Shared) and terms.traits and len(terms.traits.field) == len(terms):
        return terms.traits
    keys = list(map(_sort_key, terms))
    order, code = np.empty(len(terms), np.int64), np.empty(len(terms), np.int64)
    by_key = sorted(range(len(terms)), key=keys.__getitem__)
    order[by_key] = np.arange(len(terms))
    code[by_key] = np.cumsum([keys[this][:2] != keys[last][:2] for last, this in pairwise(by_key[:1] + by_key)])
    traits = Traits(
        np.array([key[0] for key in keys], np.int64),
        np.array([term.code is not None for term in terms], bool),
        np.array([ROLES.index(term.role or "event") for term in terms], np.int64),
        np.array([term.rank is not None for term in terms], bool),
        np.array(
            [term.field != "diagnoses" and _is_valid(term.field, term.code, term.text, term.unit) for term in terms],
            bool,
        ),
        order,
        code,
    )
    if isinstance(terms, _Shared):
        terms.traits = traits
    return traits


class Terms:
    """Numbers the terms of one load."""

    def __init__(self) -> None:
        self.listed: list[Term] = _Shared()
        self._numbers: dict[tuple[Any, ...], int] = {}

    def number(self, term: tuple[Any, ...]) -> int:
        number = self._numbers.setdefault(term, len(self.listed))
        if number == len(self.listed):
            self.listed.append(Term(*term))
        return number


def distinct(frame: "pl.DataFrame") -> tuple["pl.Series", "pl.Series"]:
    """The first row of each combination of values, and for every row the place of its combination among those."""
    import polars as pl

    filled = [column.name for column in frame if column.null_count() < frame.height]
    keys = frame.select(filled or frame.columns[:1]).hash_rows()  # 64 bits, for frames of at most millions of rows
    firsts = keys.arg_unique()
    places = pl.int_range(len(firsts), dtype=pl.UInt32, eager=True)
    return firsts, keys.replace_strict(keys[firsts], places).cast(pl.UInt32)


def _hashes(texts: Sequence[str]) -> NDArray[np.uint64]:
    return np.fromiter((xxh3_64_intdigest(text.encode()) for text in texts), np.uint64, len(texts))


def by_patient(table: Table, terms: Terms) -> Iterator[tuple[str, NDArray[np.void], list[str]]]:
    """Each patient's id, rows and visits."""
    import polars as pl

    if table.frame.is_empty():
        return
    types = {"time": pl.Datetime("us"), "until": pl.Datetime("us"), "id": pl.Int64}
    types |= {"number": pl.Float64, "rank": pl.Float64}
    absent = {"visit", *types, *Term._fields} - set(table.frame.columns)
    frame = table.frame.with_columns(pl.lit(None).alias(name) for name in absent).cast(types)  # type: ignore[arg-type]
    frame = frame.with_columns(pl.col("time", "until").to_physical() // 1_000_000)

    firsts, term = distinct(frame.select(Term._fields))
    numbers = np.array(list(map(terms.number, frame.select(Term._fields)[firsts].iter_rows())), np.uint32)
    firsts, places = distinct(frame.select("patient", "visit"))
    pairs, pair = frame.select("patient", "visit")[firsts].cast(pl.String), places.to_numpy()
    names = pairs["visit"].fill_null("").to_list()
    groups = pairs.with_row_index().group_by("patient", maintain_order=True).agg("index")
    of_pair = pairs.select(
        patient=distinct(pairs.select("patient"))[1],
        visit=pl.when(pl.col("visit") != "").then(pl.int_range(1, pl.len() + 1).over("patient")).otherwise(0),
    )

    array = np.empty(len(frame), ROW)
    array["term"] = numbers[term.to_numpy()]
    array["visit"] = of_pair["visit"].to_numpy()[pair]
    array["time"] = frame["time"].fill_null(NO_TIME).to_numpy()
    array["number"] = frame["number"].to_numpy()
    # A key is a hash plus an id or a time, so that neighbouring keys share most of their bytes and compress well.
    keys = _hashes([table.name]) + frame["id"].fill_null(0).to_numpy().astype(np.uint64)
    if frame["id"].has_nulls():
        of_visit = _hashes([f"{table.name}\0{name}" for name in names])[pair]
        of_visit += np.where(array["visit"] == 0, array["time"], 0).astype(np.uint64)
        keys = np.where(frame["id"].is_null(), of_visit, keys)
    array["key"] = keys

    patients = of_pair["patient"].to_numpy()[pair]
    if (patients[1:] < patients[:-1]).any():
        array = array.take(pl.Series(patients).arg_sort().to_numpy())
    ends = np.bincount(patients).cumsum().tolist()
    for (patient, indexes), start, end in zip(groups.iter_rows(), [0, *ends], ends, strict=False):
        yield patient, array[start:end], ["", *(names[index] for index in indexes)]


def joined(parts: Sequence[Rows]) -> Rows:
    """The rows of all the parts, with one list of terms and one of visits."""
    if len(parts) == 1:
        return parts[0]
    shared = all(part.terms is parts[0].terms for part in parts)
    parts = parts if shared else [compact(part) for part in parts]
    terms, visits = Terms(), {"": 0}
    array = np.concatenate([part.array.view(np.uint8) for part in parts]).view(ROW)
    sizes = [len(part.array) for part in parts]

    def renumber(column: str, numbers: list[list[int]]) -> None:
        starts = np.array([0, *accumulate(map(len, numbers[:-1]))])
        array[column] = np.fromiter(chain(*numbers), np.uint32)[array[column] + starts.repeat(sizes)]

    renumber("visit", [[visits.setdefault(name, len(visits)) for name in part.visits] for part in parts])
    if not shared:
        renumber("term", [list(map(terms.number, part.terms)) for part in parts])
    return Rows(array, parts[0].terms if shared else terms.listed, list(visits))


def replaced(old: Rows | None, new: Rows) -> Rows:
    """`new`, with the rows of `old` whose keys it lacks."""
    if old is None:
        return new
    return joined([old._replace(array=old.array[~np.isin(old.array["key"], new.array["key"])]), new])


def compact(rows: Rows) -> Rows:
    """The canonical form of these rows: in a fixed order, with only the terms and visits that they use."""
    array = rows.array.copy()
    _, firsts, array["term"] = np.unique(traits_of(rows.terms).order[array["term"]], True, True)
    terms = [rows.terms[number] for number in rows.array["term"][firsts].tolist()]
    visits = sorted({"", *(rows.visits[number] for number in np.flatnonzero(np.bincount(array["visit"])).tolist())})
    places = {name: place for place, name in enumerate(visits)}
    array["visit"] = np.array([places.get(name, 0) for name in rows.visits])[array["visit"]]
    order = np.lexsort([array[column] for column in ("number", "term", "key", "time", "visit")])
    return Rows(array.take(order), terms, visits)
