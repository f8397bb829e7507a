"""MIMIC-III and MIMIC-IV, as PhysioNet ships them."""

import re
from collections.abc import Iterator
from functools import partial

import polars as pl

from ehr.readers.columnar import Export, from_files
from ehr.readers.exports import Tables
from ehr.readers.reading import BadValue, Reading
from ehr.readers.rows import LeftOut, Rows, clean, no_date, plain_id, whole
from ehr.readers.sheets import column_key, sheets
from ehr.readers.values import NO_VALUE, VALUE, bounded, drug_code, result_in
from ehr.terminology.codes import normalize
from ehr.terminology.drugs import ndc
from ehr.timeline.facts import Item, Person, Unit, Visit
from ehr.timeline.rows import Table

NEEDED = ("admissions", "patients")
TABLES = (*NEEDED, "diagnoses_icd", "procedures_icd", "prescriptions", "labevents", "d_labitems", "d_icd_procedures")
_SYSTEMS = {"diagnoses": {"9": "icd9cm", "10": "icd10cm"}, "procedures": {"9": "icd9proc", "10": "icd10pcs"}}
_SEXES = {"F": "female", "M": "male"}
_CARRIERS = "solvents and containers (drug_type BASE)"
_LONGEST_WAIT = pl.duration(days=7)  # in the emergency department
# For how many days after a discharge each version knows of deaths.
_FOLLOWED_III, _FOLLOWED_IV = 90, 365
# The start of a comment that is a result: a bounded number, a grade, or one of the laboratory's words.
_COMMENTED = re.compile(
    r"(?:[<>]=?|less than|greater than)? ?\d[\d,]*(?:[.:]\d+)?\+?(?: [\w%]+/\w+)?|\d+-\d+"
    r"|neg|negative|pos|positive|(?:non-?)?reactive|(?:not )?detected|indeterminate|equivocal|borderline"
    r"|normal|abnormal|(?:very )?(?:low|high)|none|tr|trace|rare|few|occ|occasional|sm|small|mod|moderate|many|lg|large"
    r"|(?:sl)?(?:clear|hazy|cloudy|cldy)|turbid|yellow|straw|(?:dk|lt)?amb(?:er)?|red|pink|orange|brown|green|colorless",
    re.IGNORECASE,
)
_NO_RESULT = re.compile(r"hold\b.*|done|error|voided|unable to .*", re.IGNORECASE)


def icd(field: str, code: str, version: str) -> str:
    if not (system := _SYSTEMS[field].get(plain_id(version) or "9")):
        raise BadValue(version, "is neither 9 nor 10", "icd_version")
    if system == "icd9cm" and code.isdigit() and len(code) < 3:
        raise BadValue(code, "has lost its leading zeros: read the file as PhysioNet ships it")
    if not version and re.match("[A-DF-UW-Z]", code):
        raise BadValue(code, "is no ICD-9 code, and the row has no icd_version", "icd_code")
    if len(code) > 10 or not code.isprintable():
        raise BadValue(code, "is not an ICD code", "icd_code")
    return normalize(f"{system}:{code}")


def lab_result(text: str, comment: str = "") -> tuple[float | None, str | None]:
    """A result that has no `valuenum`. MIMIC-IV moves many of them to the start of `comments`.

    >>> lab_result("___", "<0.01*.  cTropnT > 0.10 ng/mL suggests Acute MI."), lab_result("LESS THAN 10")
    ((None, '<0.01'), (None, '<10'))
    """
    text = text.strip(" _")
    if not text:
        first = re.split(r"\.(?:\s|$)", comment, maxsplit=1)[0].strip(" *")
        text = first if _COMMENTED.fullmatch(first) else ""
    if not text or _NO_RESULT.fullmatch(text.rstrip(".")):
        raise LeftOut(NO_VALUE)
    text = re.sub(r"(?i)^greater than ?", ">", re.sub(r"(?i)^less than ?", "<", text.removesuffix(".")))
    return result_in(re.sub(r"(?<=\d) [\w%]+/\w+$", "", text))


def _patients(export: Export) -> Iterator[Unit]:
    def person(gender: str, anchor_age: str, anchor_year: str) -> tuple[str | None, str | None]:
        age, year = whole(anchor_age, "anchor_age"), whole(anchor_year, "anchor_year")
        if year and age is not None and not 0 < year - age <= 9999:
            raise BadValue(anchor_age, "is not an age in the anchor year", "anchor_age")
        return _SEXES.get(gender.upper()), f"{year - age:04d}-01-01" if year and age is not None else None

    for rows in export.rows("patients", "subject_id gender; dob dod anchor_age anchor_year"):
        rows.ids("subject_id", required=True)
        rows.times("dob", "dod")
        rows.derive(("gender", "anchor_age", "anchor_year"), person, {"sex": pl.String, "born": pl.String})
        alive = None if "dod" in rows.absent else False
        for subject, sex, birth, born, death in rows.tuples("subject_id", "sex", "dob", "born", "dod"):
            facts = [Person(sex, birth[:10] if birth else born, death or alive)]
            yield Unit("patients", subject, facts, export.name, export=export.name)


def _died(flag: str, location: str) -> bool:
    return bool(whole(flag, "hospital_expire_flag")) if flag else location.upper() in ("DIED", "DEAD/EXPIRED")


def _admissions(export: Export, has_births: bool) -> Iterator[Unit]:
    deaths = ("hospital_expire_flag", "discharge_location", "deathtime")
    names = f"subject_id hadm_id admittime; dischtime edregtime row_id ethnicity {' '.join(deaths)}"
    for rows in export.rows("admissions", names):
        rows.ids("subject_id", "hadm_id", required=True)
        rows.times("admittime", "dischtime", "edregtime", "deathtime")
        rows.require("admittime")
        rows.derive(deaths[:2], _died, {"died": pl.Boolean})
        admitted, arrived, left = pl.col("admittime"), pl.col("edregtime"), pl.col("dischtime")
        too_early = arrived < admitted - _LONGEST_WAIT
        rows.note(too_early, "emergency registrations more than a week before their admission")
        third = "row_id" not in rows.absent or has_births
        # Before version 2.0, which renamed `ethnicity`, MIMIC-IV knew only of deaths in hospital.
        days = _FOLLOWED_III if third else _FOLLOWED_IV if "ethnicity" in rows.absent else 0
        rows.add(
            start=pl.min_horizontal(admitted, pl.when(~too_early).then(arrived)),
            died=pl.when(not rows.absent.issuperset(deaths)).then(pl.col("died") | pl.col("deathtime").is_not_null()),
            followed=pl.when(~no_date("dischtime")).then(left.dt.truncate("1d") + pl.duration(days=days)),
        )
        for row, subject, stay, start, end, died, followed in rows.tuples(
            "row", "subject_id", "hadm_id", "start", "dischtime", "died", "followed"
        ):
            facts: list[Item] = [
                Visit(stay, start, end, "inpatient", died, separate=True),
                Person(followed_until=followed),
            ]
            yield Unit(f"admissions/{stay}", subject, facts, rows.place(row))


def _linked(rows: Rows, field: str, time: str | None = None) -> None:
    rows.ids("subject_id", required=True)
    rows.ids("hadm_id")
    rows.rename(patient="subject_id", visit="hadm_id")
    rows.add(field=pl.lit(field, pl.Categorical))
    if time:
        rows.times(time)
        rows.rename(time=time)


def _titles(export: Export) -> dict[str, str]:
    titles = {}
    for rows in export.rows("d_labitems", "itemid label; fluid"):
        rows.ids("itemid", required=True)
        for item, label, fluid in rows.tuples("itemid", "label", "fluid"):
            if label := clean(label):
                export.reading.keep_title(f"mimic:{item}", f"{label} ({clean(fluid).lower()})" if fluid else label)
    for rows in export.rows("d_icd_procedures", "icd_code|icd9_code long_title; icd_version"):
        rows.derive(("icd_code", "icd_version"), lambda *c: c[0] and icd("procedures", *c), {"code": pl.String})
        titles.update(dict(rows.tuples("code", "long_title")))
    return titles


def _coded(field: str, titles: dict[str, str], rows: Rows) -> None:
    def code(text: str, version: str) -> str:
        if not text:
            raise LeftOut(f"{field} with no code")
        found = icd(field, text, version)
        rows.reading.keep_title(found, titles.get(found))
        return found

    _linked(rows, field)
    rows.derive(("icd_code", "icd_version"), code, {"code": pl.String})
    rows.derive(("seq_num",), partial(whole, column="seq_num"), {"rank": pl.Float64})


def _value(unnumbered: str, text: str, comment: str) -> tuple[float | None, str | None]:
    return lab_result(text, comment) if text or unnumbered == "true" else (None, None)


def _labs(rows: Rows) -> None:
    def item(text: str) -> str:
        if not text:
            raise LeftOut("results with no code")
        return f"mimic:{plain_id(text, 'itemid')}"

    _linked(rows, "observations", "charttime")
    rows.rename(id="labevent_id")
    rows.row_ids()
    rows.numbers("valuenum")
    rows.derive(("itemid",), item, {"code": pl.String})
    rows.derive(("valueuom",), lambda unit: unit[:100] or None, {"unit": pl.String})
    # MIMIC gives `<0.01` the number 0.01 at times. Other texts beside a number only repeat it.
    unnumbered = pl.col("valuenum").is_null()
    rows.add(value=pl.when(unnumbered | bounded("value")).then("value"), comments=pl.when(unnumbered).then("comments"))
    rows.add(unnumbered=unnumbered)
    rows.derive(("unnumbered", "value", "comments"), _value, VALUE)
    rows.add(number=pl.when(pl.col("text").is_null()).then(pl.coalesce("valuenum", "number")))


def _prescriptions(export: Export) -> Iterator[Table]:
    """A BASE row is the fluid or container that a drug comes in, unless its order has no other row."""
    bases, orders = [], [pl.Series(dtype=pl.UInt64)]

    def drug(name: str, package: str, base: str) -> str:
        try:
            return drug_code(export.reading, [ndc(package)], name)
        except LeftOut as left_out:
            raise LeftOut(_CARRIERS if base == "true" else left_out.cause) from None

    def translate(rows: Rows) -> None:
        _linked(rows, "medications", "starttime")
        rows.ids("pharmacy_id")
        rows.derive(("drug_type",), lambda sort: sort.upper() == "BASE", {"base": pl.Boolean})
        rows.add(order=pl.when(pl.col("pharmacy_id").is_not_null()).then(pl.struct("patient", "pharmacy_id").hash()))
        orders.append(rows.frame.remove("base")["order"].drop_nulls())
        rows.leave_out(pl.col("base") & pl.col("order").is_null(), _CARRIERS)
        rows.derive(("drug", "ndc", "base"), drug, {"code": pl.String})
        bases.append(rows.frame.filter("base").select("patient", "visit", "time", "field", "code", "order"))
        rows.frame = rows.frame.remove("base")

    names = "subject_id hadm_id drug starttime|startdate; drug_type ndc pharmacy_id"
    yield from export.facts("prescriptions", names, translate)
    if bases:
        frame = pl.concat(bases).with_columns(carrier=pl.col("order").is_in(pl.concat(orders).implode()))
        export.reading.summary.leave_out(_CARRIERS, int(frame["carrier"].sum()))
        yield Table("prescriptions", frame.with_columns(code=pl.when(~pl.col("carrier")).then("code")), export.name)


def read_mimic(tables: Tables, reading: Reading) -> Iterator[Unit | Table]:
    export = from_files(tables, reading)
    titles, codes = _titles(export), "subject_id hadm_id icd_code|icd9_code; seq_num icd_version"
    headers = (sheet.header for path in tables.get("patients", ()) for sheet in sheets(path, {"subject_id"}))
    yield from _admissions(export, any("dob" in map(column_key, header) for header in headers))
    yield from _patients(export)
    yield from export.facts("diagnoses_icd", codes, partial(_coded, "diagnoses", titles))
    yield from export.facts("procedures_icd", codes, partial(_coded, "procedures", titles))
    yield from _prescriptions(export)
    names = "subject_id hadm_id itemid charttime valuenum; value valueuom comments labevent_id|row_id"
    yield from export.facts("labevents", names, _labs)
