"""Takes deleted encounters out of a patient's charts."""

from collections.abc import Collection, Sequence

import numpy as np

from ehr.timeline.chart import Chart
from ehr.timeline.events import STANDING, visit_numbers
from ehr.timeline.facts import Fact, Item, Visit
from ehr.timeline.row_events import row_visits
from ehr.timeline.visits import uncounted, visits_of


def visit_names(chart: Chart) -> set[str]:
    """Every visit that the chart describes, or that one of its facts names."""
    names = {visit.id for visit in chart.items(Visit)} | {fact.visit for fact in chart.items(Fact) if fact.visit}
    return names.union(chart.rows.visits[1:] if chart.rows else ())


def erase_visits(charts: Sequence[Chart], erased: Collection[str]) -> set[str]:
    """Removes these visits with their parts and their facts, and gives all the names that they had."""
    visits = visits_of(charts, uncounted)
    numbers = {visits.numbers[name] for name in erased if name in visits.numbers and not visits.is_part(name)}
    names = {*erased, *(name for name, number in visits.numbers.items() if number in numbers)}
    facts = [fact for chart in charts for fact in chart.items(Fact)]
    gone = {
        id(fact)
        for fact, number in zip(facts, visit_numbers(facts, visits), strict=True)
        if fact.visit in names or (number in numbers and fact.role not in (*STANDING, "unfiled"))
    }
    # A condition that only these visits list is theirs.
    listed = {fact.ref for fact in facts if id(fact) in gone} - {fact.ref for fact in facts if id(fact) not in gone}

    def stays(item: Item, is_listed: bool) -> bool:
        if isinstance(item, Fact):
            return id(item) not in gone and not (is_listed and not item.visit and item.role in ("event", "unfiled"))
        return not isinstance(item, Visit) or item.id not in names

    for chart in charts:
        for key, unit in list(chart.units.items()):
            items = [item for item in unit.items if stays(item, not listed.isdisjoint((key, *unit.aliases)))]
            if items:
                chart.units[key] = unit._replace(items=items)
            elif unit.items:
                del chart.units[key]
                chart.posted.pop(key, None)
        if rows := chart.rows:
            named = np.array([name in names for name in rows.visits])[rows.array["visit"]]
            during = np.isin(row_visits(rows, visits), list(numbers))
            chart.rows = rows._replace(array=rows.array[~(named | during)])
    return names
