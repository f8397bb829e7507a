"""What a reader emits: the statements of an export, with no rule applied to them.

A reader is a generator of these, in any order:

- `Unit`: some statements that a later export replaces together, such as one FHIR resource.
- `ehr.timeline.rows.Table`: the same for many facts at once, as a Polars frame.
- `(record, place)`: a complete statement of one encounter, as JSON Lines has.

A reader translates its format's codes, and rejects or counts the rows that it cannot read. It does not group by
patient, follow references, apply `--window` or `--id-prefix`, or work out ages and outcomes. `records.py` does that.

**Times** are valid ISO texts as the source gives them: `2024-03-05`, `2024-03-05T14:00:00`, or that with a zone.
A date, or midnight with no zone, is a day whose hour is unknown. Placeholders such as 9999-12-31 are passed on.

**Names.** A patient or a visit is named by its id. A name that starts with `?` is an alias, such as
`?http://hospital.example/mrn|123`. It never becomes an id, and means whichever `Person` or `Visit` lists it.
Whatever is named may arrive in an earlier or a later load.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

ANY_ICD = "icd"  # the system of a code whose source does not say whether it is ICD-9 or ICD-10
LONGEST_ANSWER = 40  # characters; a longer text is a note, which may name people

Field = Literal["diagnoses", "procedures", "medications", "observations"]
Role = Literal["event", "problem", "unfiled", "resolved", "reason", "home", "active"]


class Person(NamedTuple):
    """What is said of the unit's patient. Several are combined, and what they disagree on is left out and counted."""

    sex: str | None = None  # female, male, other or unknown
    birth: str | None = None  # a full date: 1 January where only the year is known
    death: str | bool | None = None  # True: on an unknown day. False: the source records deaths, and has none here.
    followed_until: str | None = None  # only where the source says until when it would know of a death
    id: str | None = None  # the patient's id, where `Unit.patient` is an alias
    aliases: Sequence[str] = ()
    merged_into: str | None = None  # the name of the patient who replaces this one
    fields: Mapping[str, Any] | None = None  # as in `Visit`, and `observations`, for each of their records
    short_year: bool = False  # the year of birth had two digits, so the first visit decides its century
    deleted: bool = False  # the source has deleted the patient, who therefore has no records


class Visit(NamedTuple):
    """An encounter. Several with one id, from different tables, are combined field by field.

    An outcome in `fields` may be `{"event": true, "date": "2024-03-05"}`, which becomes the days from the start.
    """

    id: str
    start: str | None = None
    end: str | None = None  # None while it is open
    kind: str | None = None  # inpatient, emergency, outpatient or other. Only an inpatient visit is a stay.
    died: bool | None = None  # the discharge disposition. None: the source does not record deaths on its visits.
    part_of: str | None = None  # the name of the visit that gets this one's facts
    aliases: Sequence[str] = ()
    fields: Mapping[str, Any] | None = None  # stated as they are: age, sex, sequence, diagnoses_ranked, outcomes, tags
    ongoing: bool = False  # the source says that it is in progress. Any `end` is then only expected.
    duration: float | None = None  # seconds, where the source has no dates
    separate: bool = False  # the source lists each stay once, so this one is never taken for a part of another


class Fact(NamedTuple):
    """A diagnosis, procedure, drug or result.

    | Role | Meaning |
    |---|---|
    | `event` | It belongs to one visit. |
    | `problem` | On the problem list, or in a table of patients. It holds at every visit from `time` to `until`. |
    | `unfiled` | A condition of no stated kind: an event if a visit lists it by `ref`, and otherwise a problem. |
    | `resolved` | A condition that has ended, at `until` if that is known. Until then it holds as a problem does. |
    | `reason` | The reason for a visit, which is its diagnosis only if it has no other. |
    | `home` | A drug that the patient reports taking. It is history, and no treatment given here. |
    | `active` | A drug that is still prescribed. It is an event, and also one of a query's present drugs. |

    `ref` is the key or an alias of another unit, whose facts give this one its codes: a MedicationRequest's Medication,
    or the Condition that an Encounter lists with a rank. `code` then serves only while that unit is unknown.
    """

    field: Field
    code: str | None  # normalised `system:code`, or `icd:V10` where the revision is not known
    visit: str | None = None  # a name. None: the visit during which it happened.
    time: str | None = None
    value: Any = None  # of a result, as in a record: a number, a truth value, text or {"value", "unit"}
    rank: float | None = None  # lower comes first
    role: Role = "event"
    until: str | None = None
    ref: str | None = None
    offset: float | None = None  # seconds from its visit's start, in place of `time`


Item = Person | Visit | Fact


class Unit(NamedTuple):
    """Statements that replace, together, those of the same source that have the same key.

    With no `patient`, a unit belongs to the patient of the visit that it describes or that its first fact names.
    If it names no visit either, it is a definition for `Fact.ref`, such as a Medication.
    With no items it retracts its key: `Unit("Condition/c1", None, (), movable=True)` is a deletion.
    """

    key: str  # such as `Condition/c1` or `diagnoses/20044587`
    patient: str | None  # a name
    items: Sequence[Item]
    place: str = ""  # for error messages, such as `stays.csv, line 12`. It is not stored.
    # True: the key is unique in the whole source, so a later version may name another patient, or none.
    # False: it is unique within its patient, which costs less to store.
    movable: bool = False
    version: float | None = None  # such as lastUpdated. The later arrival stands, unless its version is lower.
    aliases: Sequence[str] = ()  # what else a `Fact.ref` may call it
    # Units of one load with the same key and the same `export` are added together, so that a long table's rows can be
    # emitted one by one. Give each export its own text, such as its folder. With None, the later unit stands.
    export: str | None = None
    whole: bool = False  # its export holds all of this patient, so whatever earlier exports said of them is dropped
    # Says whether an earlier unit with another key is replaced too. It is asked about those whose keys end in the
    # same way after the last `/`, and is not stored.
    restates: "Callable[[Unit], bool] | None" = None


def quantity(value: object, unit: str | None) -> object:
    return {"value": value, "unit": unit} if unit else value
