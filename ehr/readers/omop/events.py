"""The tables of conditions, procedures, drugs, measurements and observations."""

import re
from collections.abc import Iterator
from functools import lru_cache, partial

import polars as pl

from ehr.readers.answers import NONE_KNOWN, PERSONAL, UNANSWERED, asks_for_identity, is_unanswered, says_none
from ehr.readers.columnar import Export
from ehr.readers.diagnoses import icd_code, without_marks
from ehr.readers.omop import standard
from ehr.readers.omop.lookup import FIRST_LOCAL, Concept, Concepts, concept_id
from ehr.readers.omop.times import read_time, unknown
from ehr.readers.rows import LeftOut, Rows
from ehr.readers.values import NO_VALUE, bounded, drug_code, result_in
from ehr.terminology.codes import ICD, system_of
from ehr.terminology.drugs import ndc
from ehr.terminology.trees import built_in
from ehr.timeline.facts import ANY_ICD, Field
from ehr.timeline.rows import Table

_VALUE = "value_as_number value_as_concept_id value_source_value operator_concept_id unit_concept_id unit_source_value"
TABLES = {  # table: the stem of its concept columns, the stem of its date columns, its further columns
    "condition_occurrence": (
        "condition",
        "condition_start",
        "condition_status_concept_id condition_status_source_value condition_end_date",
    ),
    "procedure_occurrence": ("procedure", "procedure", ""),
    "drug_exposure": ("drug", "drug_exposure_start", ""),
    "measurement": ("measurement", "measurement", f"{_VALUE} value_as_string"),
    "observation": ("observation", "observation", f"{_VALUE} value_as_string"),
}
_FIELDS: dict[str, Field] = {"condition": "diagnoses", "procedure": "procedures", "drug": "medications"}
_NAMED_ICD = re.compile(r"(?i)icd[- _]?(9|10)[- _]?(cm)?[:|/ ]+(\S+)")
_NOT_HELD = re.compile(r"(?i)ruled?[- ]out|refuted|excluded|deleted|entered[- ]in[- ]error|erroneous")
_NOT_A_NUMBER = 9_999_999  # what Epic's number column holds for a result that is text


@lru_cache(maxsize=1)
def _icd10_parents() -> frozenset[str | None]:
    return frozenset(concept.parent for concept in built_in("icd10cm").values())


def _icd_in(text: str, *, certain: bool) -> str | None:
    """The ICD code that a source value spells. With `certain`, only one that no other system's code looks like."""
    if not (code := icd_code(text)) or text.endswith(".."):  # Read codes are filled with dots
        return None
    if not certain:
        return code
    # ICPC has codes such as K86, and a site's own numbers look like ICD-9 without its dot.
    listed = system_of(code) == ANY_ICD or code in built_in(system_of(code))
    return code if listed and not without_marks(text, ANY_ICD).isdigit() and code not in _icd10_parents() else None


def _pack_contents(title: str) -> str | None:
    """The drugs in an RxNorm pack. The CDM cuts names at 255 characters, so the list may be incomplete.

    >>> _pack_contents("{21 (prednisone 5 MG Oral Tablet) / 7 (inert ingredients 1 MG Oral Tablet) } Pack [Q...")
    'prednisone 5 MG Oral Tablet'
    """
    inside, closed, _ = title.partition("}")
    drugs = re.findall(r"\(((?:[^()]|\([^()]*\))+)\)", re.sub(r"\(\d[^()]*\)(?= *\()", "", inside))
    return " / ".join(drug for drug in drugs if not drug.lower().startswith("inert")) if closed else None


class _Events:
    def __init__(self, export: Export, concepts: Concepts) -> None:
        self.reading, self.concepts = export.reading, concepts

    def _is_known(self, concept: Concept | None) -> bool:
        return bool(concept and (concept.title or self.reading.terminology.known(concept.code)))

    def _source_icd(self, stem: str, standard_id: int, source_id: int, text: str) -> str | None:
        """The row's ICD code, where only its source value gives one."""
        if named := _NAMED_ICD.fullmatch(text):
            return icd_code(named[3], "icd9cm" if named[1] == "9" else "icd10cm" if named[2] else "icd10")
        if stem != "condition" and not (stem == "observation" and text[:1].isalpha()):
            return None
        source = self.concepts.get(source_id)
        if (source and source.title) or source_id == standard_id != 0:
            return None
        # A source concept shows that the ETL found the value in a public vocabulary.
        if 0 < source_id < FIRST_LOCAL or (stem == "condition" and not standard_id):
            return _icd_in(text, certain=False)
        return None if self._is_known(self.concepts.get(standard_id)) else _icd_in(text, certain=True)

    def _drug(self, concepts: list[Concept], title: str | None, text: str) -> str:
        name = title or (text if re.search(r"[^\W\d]{4}", text) else None)
        package = ndc(text) if re.fullmatch(r"\d{11}|\d+-\d+-\d+", text) else None
        contents = _pack_contents(name) if name and name.startswith("{") else name
        code = drug_code(self.reading, [*(concept.code for concept in concepts), package], contents)
        if code == concepts[0].code:
            self.reading.keep_title(code, title)
        return code

    def _code(self, stem: str, standard_text: str, source_text: str, text: str) -> tuple[Field, str, bool, bool]:
        """The field and code, whether it is a question, and whether it asks who the patient is.

        An ICD source code comes first, since it has a hierarchy, and then the standard concept.
        """
        standard_id = concept_id(standard_text, f"{stem}_concept_id")
        source_id = concept_id(source_text, f"{stem}_source_concept_id")
        concepts = [concept for key in (standard_id, source_id) if (concept := self.concepts.get(key))]
        title = next((concept.title for concept in concepts if concept.title), None)
        if stem != "measurement" and (says_none(title or text) or NONE_KNOWN.intersection(c.code for c in concepts)):
            raise LeftOut('entries that say "none known"', title)
        if stem == "drug" and concepts:
            return "medications", self._drug(concepts, title, text), False, False
        # The CDM files an ICD code under its standard concept's domain, so a history code is an observation there.
        for concept in concepts[::-1]:
            if (system := system_of(concept.code)) in (*ICD, "icd9proc", "icd10pcs"):
                self.reading.keep_title(concept.code, concept.title)
                return "diagnoses" if system in ICD else "procedures", concept.code, False, False
        if code := self._source_icd(stem, standard_id, source_id, text):
            return "diagnoses", code, False, False
        if not concepts:
            raise LeftOut(f"{stem} rows with concept 0")
        self.reading.keep_title(concepts[0].code, title)
        question = stem == "measurement" or any(concept.question for concept in concepts)
        personal = stem == "observation" and asks_for_identity(title or text)
        return _FIELDS.get(stem, "observations"), concepts[0].code, question, personal

    def _unit(self, text: str, source: str) -> str | None:
        key = concept_id(text, "unit_concept_id")
        concept = self.concepts.get(key)
        if concept and system_of(concept.code) == "ucum":
            return concept.code.partition(":")[2]
        return standard.UNITS.get(key) or source[:100] or None

    def _answer(
        self, flags: str, answer_id: str, text: str, source: str
    ) -> tuple[float | None, str | None, bool | None]:
        """The value of a row, as a number, a text or a truth value, where `value_as_number` does not give it."""
        if flags == "numbered":
            return None, source or None, None
        key = concept_id(answer_id, "value_as_concept_id")
        answer = self.concepts.get(key)
        if answer and (title := answer.title or standard.ANSWERS.get(key)):
            if is_unanswered(title) or standard.ANSWERS.get(key) == "Unknown":
                raise LeftOut(UNANSWERED)
            return None, title[:255], None
        if (text or source) and flags == "personal":
            raise LeftOut(PERSONAL)
        try:
            return *result_in(text or source), None
        except LeftOut as left_out:
            if answer and left_out.cause != UNANSWERED:
                return None, answer.code, None
            # In the CDM, an observation that is a statement is true unless its value says otherwise.
            if left_out.cause == NO_VALUE and flags == "statement":
                return None, None, True
            raise

    def _values(self, rows: Rows) -> None:
        rows.numbers("value_as_number")
        rows.derive(("unit_concept_id", "unit_source_value"), self._unit, {"unit": pl.String})
        rows.derive(("operator_concept_id",), lambda key: standard.OPERATORS.get(concept_id(key)), {"sign": pl.String})
        rows.derive(("type",), lambda key: concept_id(key) in standard.SURVEYS, {"survey": pl.Boolean})
        amount, result = pl.col("value_as_number"), pl.col("field") == "observations"
        rows.leave_out(pl.col("personal") & amount.is_not_null(), PERSONAL)
        rows.add(amount=pl.when(result & (amount != _NOT_A_NUMBER)).then(amount))
        unnumbered = result & pl.col("amount").is_null()
        flags = (
            pl.when(~unnumbered).then(pl.lit("numbered"))
            .when("personal").then(pl.lit("personal"))
            .when(pl.col("question") | pl.col("survey")).then(pl.lit("question"))
            .otherwise(pl.lit("statement"))
        )  # fmt: skip
        limit = (
            result & bounded("value_source_value") & (pl.col("value_source_value").cast(pl.String).str.len_bytes() < 20)
        )
        rows.add(
            flags=flags,
            value_as_concept_id=pl.when(unnumbered).then("value_as_concept_id"),
            value_as_string=pl.when(unnumbered).then("value_as_string"),
            value_source_value=pl.when(unnumbered | limit).then("value_source_value"),
        )
        schema = {"number": pl.Float64, "text": pl.String, "truth": pl.Boolean}
        rows.derive(("flags", "value_as_concept_id", "value_as_string", "value_source_value"), self._answer, schema)
        rows.add(number=pl.coalesce("amount", "number"))
        if rows.frame["sign"].is_not_null().any():
            signed = pl.when(pl.col("sign").is_not_null()).then("number").cast(pl.String).str.strip_suffix(".0")
            rows.add(text=pl.coalesce(pl.col("sign") + signed, "text"))
        rows.add(
            number=pl.when(pl.col("text").is_null()).then("number"),
            unit=pl.when(pl.col("number").is_not_null() | bounded("text")).then("unit"),
        )

    def translate(self, table: str, rows: Rows) -> None:
        stem, dated, _ = TABLES[table]
        rows.ids("person_id", required=True)
        rows.ids("visit_occurrence_id")
        rows.rename(patient="person_id", id=f"{table}_id", type=f"{stem}_type_concept_id")
        rows.row_ids()
        rows.add(visit=pl.when(pl.col("visit_occurrence_id") != "0").then("visit_occurrence_id"))
        read_time(rows, dated, "time")
        schema = {"field": pl.String, "code": pl.String, "question": pl.Boolean, "personal": pl.Boolean}
        cells = (f"{stem}_concept_id", f"{stem}_source_concept_id", f"{stem}_source_value")
        rows.derive(cells, partial(self._code, stem), schema)
        # A diagnosis or procedure needs only its visit. A drug or result also has to be early enough in it.
        timed = pl.col("field").is_in(["medications", "observations"])
        rows.leave_out(unknown("time") & timed, "drugs and results whose date is a placeholder")
        rows.add(time=pl.when(~unknown("time")).then("time"))
        if stem == "condition":
            cells = ("condition_status_concept_id", "type", "condition_status_source_value")
            rows.derive(cells, _status, {"rank": pl.Float64, "role": pl.String})
            rows.times("condition_end_date")
            rows.add(
                until=pl.when(pl.col("role").is_not_null() & ~unknown("condition_end_date")).then("condition_end_date")
            )
        elif stem == "drug":
            rows.derive(
                ("type",), lambda key: "home" if concept_id(key) in standard.HOME_DRUGS else None, {"role": pl.String}
            )
        elif stem != "procedure":
            self._values(rows)


def _status(status_id: str, type_id: str, text: str) -> tuple[float | None, str | None]:
    """A condition's rank and role."""
    status, sort = (
        concept_id(status_id, "condition_status_concept_id"),
        concept_id(type_id, "condition_type_concept_id"),
    )
    if _NOT_HELD.fullmatch(text):
        raise LeftOut("conditions that were ruled out or entered in error")
    rank = standard.RANKS.get(status, standard.RANKS.get(sort))
    if status == standard.RESOLVED or (sort in standard.PROBLEM_LIST and text.lower() in ("resolved", "inactive")):
        return rank, "resolved"
    return rank, "problem" if sort in standard.PROBLEM_LIST else None


def read_events(export: Export, concepts: Concepts) -> Iterator[Table]:
    events = _Events(export, concepts)
    for table, (stem, dated, further) in TABLES.items():
        names = f"person_id {stem}_concept_id {dated}_date|{dated}_datetime; {dated}_datetime visit_occurrence_id "
        names += f"{table}_id {stem}_type_concept_id {stem}_source_concept_id {stem}_source_value {further}"
        yield from export.facts(table, names, partial(events.translate, table))
