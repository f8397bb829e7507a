"""A patient's timeline with plain ids and no references, for writing it in another format."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

from ehr.encounter import CODE_FIELDS, Record
from ehr.timeline.chart import Chart
from ehr.timeline.events import UNREAD, Definitions, resolved, visit_numbers
from ehr.timeline.facts import Fact, Item, Person, Visit
from ehr.timeline.row_events import row_value, row_visits
from ehr.timeline.rows import NO_TIME, Rows
from ehr.timeline.sources import Source
from ehr.timeline.times import clock_text
from ehr.timeline.visits import Visits, uncounted, visits_of

_STATED = ("age", "sex", "sequence", "diagnoses_ranked", "tags")


def _fields(record: Record) -> dict[str, Any]:
    fields = {name: value for name, value in record.items() if name in _STATED}
    given = {name: value for name, value in record.get("outcomes", {}).items() if name not in record.get("derived", ())}
    return fields | ({"outcomes": given} if given else {})


def stated_items(records: Sequence[Record]) -> list[Item]:
    """The items that say what these complete records do."""
    items: list[Item] = []
    for record in records:
        key, start = record["encounter_id"], record.get("start")
        died = record.get("outcomes", {}).get("died") if "died" in record.get("derived", ()) else None
        if "death" in record or "followed_until" in record:
            items.append(Person(death=record.get("death", False), followed_until=record.get("followed_until")))
        visit = Visit(key, start, record.get("end"), record.get("kind"), cast("bool | None", died))
        items.append(visit._replace(fields=_fields(record), separate=True))
        for field in CODE_FIELDS:
            ranked = field != "diagnoses" or record.get("diagnoses_ranked", True)
            codes = enumerate(record.get(field, ()), 1)
            items += [Fact(field, code, key, start, rank=rank if ranked else None) for rank, code in codes]
        items += [Fact("medications", code, key, start, role="home") for code in record.get("home_medications", ())]
        items += [
            Fact("observations", name, key, start, value) for name, value in record.get("observations", {}).items()
        ]
    return items


def _row_facts(rows: Rows, visits: Visits) -> Iterator[tuple[Fact, int]]:
    columns = (rows.array[name].tolist() for name in ("term", "time", "number", "visit"))
    for visit, index, time, number, named in zip(row_visits(rows, visits).tolist(), *columns, strict=True):
        if (term := rows.terms[index]).code:
            value = row_value(term, number) if term.field == "observations" else None
            at, until = (None if it in (None, NO_TIME) else clock_text(it) for it in (time, term.until))
            yield (
                Fact(term.field, term.code, rows.visits[named], at, value, term.rank, term.role or "event", until),
                visit,
            )


def items_of(
    charts: Sequence[Chart], definitions: Definitions, source: Source, made: Mapping[str, Record]
) -> list[Item]:
    """`made` has the stored records that these facts stand behind. The facts of any other visit are left out."""
    visits = visits_of(charts, uncounted)
    person = visits.person._replace(death=visits.person.death or False) if source.has_deaths else visits.person
    ids = [source.id_prefix + visit.id for visit in visits.listed]
    items: list[Item] = [person]
    for key, visit in zip(ids, visits.listed, strict=True):
        if key in made:
            fields = dict(visit.fields or {}) | {it: v for it, v in _fields(made[key]).items() if it == "outcomes"}
            items.append(visit._replace(id=key, part_of=None, aliases=(), fields=fields or None))
    found = sorted(resolved(charts, definitions, uncounted), key=lambda it: (it[0].key, it[1]))
    facts = [fact for _, _, fact in found]
    placed = list(zip(facts, visit_numbers(facts, visits), strict=True))
    placed += [pair for chart in charts if chart.rows for pair in _row_facts(chart.rows, visits)]
    for fact, number in placed:
        if number != UNREAD and (number < 0 or ids[number] in made):
            rank = None if visits.is_part(fact.visit) else fact.rank
            items.append(fact._replace(visit=ids[number] if number >= 0 else None, rank=rank))
    return items
