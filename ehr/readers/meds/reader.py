"""A dataset in the Medical Event Data Standard, written by Nearcase or by another tool."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import polars as pl

from ehr.encounter import MAX_TEXT
from ehr.errors import NearcaseError
from ehr.readers.batches import file_batches
from ehr.readers.columnar import Export
from ehr.readers.meds.codes import ABOUT, PREFIXES, Described, Meaning, meaning
from ehr.readers.meds.details import DETAILS, from_details
from ehr.readers.meds.subjects import Event, subject_items
from ehr.readers.mimic import lab_result
from ehr.readers.reading import BadValue, Reading
from ehr.readers.rows import Rows
from ehr.readers.values import NO_VALUE, VALUE, bounded
from ehr.terminology.codes import normalize
from ehr.timeline.facts import Field, Item, Unit, Visit
from ehr.timeline.rows import Table

_COLUMNS = (
    "source_patient_id|subject_id|patient_id time code; numeric_value text_value unit|valueuom rank time_unknown "
    f"position encounter_id|hadm_id|visit_id|visit_occurrence_id end|end_time table|table_name|omop_table {DETAILS}"
)
_FIELDS = {prefix: field for field, prefix in PREFIXES.items()}
_MEANING = dict.fromkeys(("field", "code", "code_unit", "answer"), pl.String)


def _shards(path: Path) -> list[Path]:
    """A dataset's files of events. `path` is its folder, its `data` folder, or one of those files."""
    root = path / "data" if (path / "data").is_dir() else path
    found = [path] if path.is_file() else sorted(root.rglob("*.parquet"))
    return [it for it in found if it == path or not any(part[0] in "._" for part in it.relative_to(root).parts)]


def is_meds(path: Path) -> bool:
    try:
        names = {name for shard in _shards(path)[:1] for name in pl.scan_parquet(shard, glob=False).collect_schema()}
    except (pl.exceptions.PolarsError, OSError):
        return False
    return {"subject_id", "time", "code"} <= names


def _described(path: Path) -> dict[str, Described]:
    tables = (folder / "metadata" / "codes.parquet" for folder in (path, *path.resolve().parents[:3]))
    if not (table := next(filter(Path.is_file, tables), None)):
        return {}
    try:
        rows = pl.read_parquet(table, glob=False).iter_rows(named=True)
        return {
            row["code"]: Described(row.get("description"), tuple(filter(None, row.get("parent_codes") or ())))
            for row in rows
        }
    except (pl.exceptions.PolarsError, OSError, KeyError):
        raise NearcaseError("unreadable_file", f"{table}: Not a table of MEDS codes") from None


class _Dataset:
    def __init__(self, path: Path, reading: Reading) -> None:
        self.reading, self.described = reading, _described(path)
        self.events: defaultdict[str, list[Event]] = defaultdict(list)  # of each subject, those that describe them
        self.items: defaultdict[str, list[Item]] = defaultdict(list)
        self.contacts: list[pl.DataFrame] = []

    def _meaning(self, text: str, table: str, valued: str, static: str) -> Meaning:
        if not text or len(text) > MAX_TEXT - 10:
            raise BadValue(text, "is not a code", "code")
        return meaning(text, table, valued == "true", static == "true", self.described, self.reading)

    def _own_code(self, text: str) -> tuple[Field, str]:
        prefix, _, code = text.partition("//")
        try:
            field = _FIELDS[prefix]
            code = code if field == "observations" and code else normalize(code)
        except (KeyError, ValueError):
            raise BadValue(text, "is not a code that Nearcase writes", "code") from None
        self.reading.keep_title(code, self.described.get(text, Described()).title)
        return field, code

    def _own(self, rows: Rows) -> None:
        """Nearcase's own events. Those about a subject or a visit only repeat what the details say."""
        detailed = rows.take(pl.col(DETAILS).is_not_null(), "row", "patient", DETAILS)
        for row, patient, text in detailed:
            try:
                self.items[patient] += from_details(text)
            except NearcaseError as error:
                self.reading.reject(error, rows.place(row))
        rows.frame = rows.frame.remove("about")
        rows.derive(("text_code",), self._own_code, {"field": pl.String, "code": pl.String})
        rows.numbers("rank")
        truth = pl.col("number").is_not_null() & pl.col("text_value").is_not_null()
        rows.add(
            time=pl.when(pl.col("time_unknown").is_null()).then("time"),
            id=pl.col("position").cast(pl.Int64, strict=False),
            truth=pl.when(truth).then(pl.col("number") != 0),
            number=pl.when(~truth).then("number"),
            text=pl.when(~truth).then("text_value"),
        )

    def _foreign(self, rows: Rows) -> None:
        if rows.frame["about"].any():
            rows.add(end=pl.when("about").then("end"))
            rows.times("end")
            for patient, *event in rows.take(pl.col("about"), "patient", "text_code", "time", "visit", "end", "number"):
                self.events[patient].append(Event(*event))
        number, text = pl.col("number"), pl.col("text_value")
        rows.add(
            valued=number.is_not_null() | text.is_not_null(),
            static=pl.col("time").is_null(),
            rank=pl.lit(None, pl.Float64),
        )
        rows.derive(("text_code", "table", "valued", "static"), self._meaning, _MEANING)
        result = pl.col("field") == "observations"
        rows.add(
            text_value=pl.when(result & (number.is_null() | bounded("text_value"))).then(
                pl.coalesce(text.cast(pl.String), "answer")
            )
        )
        rows.leave_out(result & number.is_null() & text.is_null(), NO_VALUE)
        rows.rename(amount="number")
        rows.derive(("text_value",), lambda text: lab_result(text) if text else (None, None), VALUE)
        rows.add(
            number=pl.when(result & pl.col("text").is_null()).then(pl.coalesce("amount", "number")),
            unit=pl.when(result).then(pl.coalesce("code_unit", pl.col("unit").cast(pl.String))),
            role=pl.when(pl.col("static") & pl.col("visit").is_null()).then(pl.lit("problem")),
        )
        diagnosed = rows.frame.filter((pl.col("field") == "diagnoses") & ~pl.col("static"))
        self.contacts.append(diagnosed.select("patient", "visit", pl.col("time").dt.date()).unique())

    def translate(self, rows: Rows) -> None:
        if DETAILS in rows.absent:
            rows.ids("source_patient_id", "encounter_id")
        rows.require("source_patient_id", "subject_id")
        rows.times("time")
        rows.numbers("numeric_value")
        rows.rename(patient="source_patient_id", visit="encounter_id", number="numeric_value", text_code="code")
        for patient in rows.frame["patient"].unique(maintain_order=True):
            self.items.setdefault(patient, [])
        codes = rows.frame["text_code"].cast(pl.String)
        distinct = codes.unique()
        rows.add(about=codes.is_in(distinct.filter(distinct.str.contains(ABOUT)).implode()).fill_null(False))
        (self._foreign if DETAILS in rows.absent else self._own)(rows)

    def units(self, export: str) -> Iterator[Unit]:
        """A subject who has no admissions or visits gets an encounter wherever they have a diagnosis."""
        for patient, events in self.events.items():
            self.items[patient] += subject_items(patient, events, self.reading.summary.leave_out)
        visited = [patient for patient, items in self.items.items() if any(type(item) is Visit for item in items)]
        for frame in self.contacts:
            others = frame.remove(pl.col("patient").is_in(visited)).sort("time", descending=True)
            for patient, visit, day in others.iter_rows():
                self.items[patient].append(Visit(visit or f"{patient}/{day}", day.isoformat()))
        for patient, items in self.items.items():
            yield Unit("subject", patient, items, export, export=export, whole=True)
        self.events, self.items, self.contacts = defaultdict(list), defaultdict(list), []


def read_meds(path: Path, reading: Reading) -> Iterator[Unit | Table]:
    if not (shards := _shards(path)):
        raise NearcaseError("invalid_input", f"{path}: Expected a MEDS dataset, with Parquet files under data/")
    dataset = _Dataset(path, reading)
    for shard in shards:  # all of a subject's events are in one shard
        export = Export(str(path), {"events": partial(file_batches, [shard], reading=reading)}, reading)
        yield from export.facts("events", _COLUMNS, dataset.translate)
        yield from dataset.units(export.name)
