"""The tables PERSON, DEATH and OBSERVATION_PERIOD."""

from collections.abc import Iterator
from datetime import date
from typing import Literal

import polars as pl

from ehr.errors import NearcaseError
from ehr.readers.columnar import Export
from ehr.readers.omop.lookup import concept_id
from ehr.readers.omop.standard import SEXES
from ehr.readers.omop.times import names, read_time, unknown
from ehr.readers.rows import whole
from ehr.timeline.as_of import SHIFTED
from ehr.timeline.facts import Person, Unit

_SOURCE_SEXES = {"m": "male", "male": "male", "f": "female", "female": "female"}
_BIRTH = ("year_of_birth", "month_of_birth", "day_of_birth", "birth_datetime")


def _sex(concept: str, text: str) -> str | None:
    return SEXES.get(concept_id(concept, "gender_concept_id")) or _SOURCE_SEXES.get(text.lower())


def _birth(*cells: str) -> str | None:
    """The year is required, so `birth_datetime` only adds a month and a day to it."""
    year, month, day = (whole(cell, name) for cell, name in zip(cells[:3], _BIRTH, strict=False))
    if cells[3] and not month and year in (None, int(cells[3][:4])):
        return cells[3][:10]
    try:
        return date(year, month or 1, day or 1).isoformat() if year else None
    except ValueError:
        raise NearcaseError("invalid_input", "There is no such date of birth") from None


def _unit(export: Export, table: str, patient: str, person: Person) -> Unit:
    return Unit(table, patient, [person], export.name, export=export.name, whole=export.complete)


def read_people(export: Export) -> Iterator[Unit]:
    more = f"{' '.join(_BIRTH[1:])} gender_source_value death_datetime"  # CDM 6.0 has the death here
    for rows in export.rows("person", f"person_id year_of_birth gender_concept_id; {more}"):
        rows.ids("person_id", required=True)
        rows.times("birth_datetime", "death_datetime")
        rows.derive(("gender_concept_id", "gender_source_value"), _sex, {"sex": pl.String})
        rows.derive(_BIRTH, _birth, {"birth": pl.String})
        alive: Literal[False] | None = (
            False if "death" in export.tables or "death_datetime" not in rows.absent else None
        )
        for patient, sex, birth, death in rows.tuples("person_id", "sex", "birth", "death_datetime"):
            yield _unit(export, "person", patient, Person(sex, birth, death or alive))

    for rows in export.rows("death", f"person_id; {names('death')}"):
        rows.ids("person_id", required=True)
        read_time(rows, "death", "time")
        rows.add(time=pl.when(~unknown("time")).then("time"))
        rows.note(pl.col("time").is_null(), "dates of death that are missing or placeholders")
        for patient, death in rows.tuples("person_id", "time"):
            # A death often ends an observation period a little before its own date, and still has to count.
            yield _unit(export, "death", patient, Person(death=death or True, followed_until=death and death[:10]))


def read_periods(export: Export, as_of: int) -> Iterator[Unit]:
    """A period that is still running has an end in the future, such as 2099-12-31. It counts up to the `as_of` day."""
    end, today = "observation_period_end_date", date.today().isoformat()
    latest = date.fromordinal(as_of).isoformat() if 0 < as_of < SHIFTED else None
    for rows in export.rows("observation_period", f"person_id {end}; observation_period_id"):
        rows.ids("person_id", required=True)
        rows.ids("observation_period_id")
        rows.times(end)
        rows.leave_out(pl.col(end).is_null(), "observation periods with no end")
        for patient, period, until in rows.tuples("person_id", "observation_period_id", end):
            followed = Person(followed_until=latest if latest and until[:10] > today else until[:10])
            yield _unit(export, f"observation_period/{period or ''}", patient, followed)
