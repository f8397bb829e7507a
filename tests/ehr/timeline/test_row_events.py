from datetime import datetime, timedelta

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from ehr.timeline.facts import Fact, Unit, Visit, quantity
from ehr.timeline.filing import Filing
from ehr.timeline.rows import Table
from ehr.timeline.sources import Source
from ehr.timeline.visits import uncounted

START = datetime(2024, 3, 1, 8)
VISITS = [Visit("a", "2024-03-01T08:00:00", "2024-03-02T20:00:00", "inpatient"), Visit("b", "2024-03-03T08:00:00")]
COLUMNS = dict.fromkeys(("field", "code", "visit"), pl.String) | {"rank": pl.Float64, "text": pl.String}
COLUMNS |= {"unit": pl.String, "time": pl.Datetime, "number": pl.Float64}
ROWS = st.tuples(
    st.sampled_from(["diagnoses", "procedures", "medications", "observations"]),
    st.sampled_from(["local:a", "local:b", "LOCAL:c"]),
    st.sampled_from(["a", "b", "absent", None]),
    st.sampled_from([None, None, 1.0]),
    st.sampled_from([None, None, "high", "12"]),
    st.sampled_from([None, "mg"]),
)


def records(statement):
    with Filing() as filing:
        filing.add(Unit("visits", "p", VISITS))
        filing.add(statement)
        ((_, filed),) = filing.patients()
        made = Source("test").records("p", [it.chart for it in filed], filing.definition, uncounted, None)
        return [record for record, _ in made]


@given(st.dictionaries(st.integers(0, 80), ROWS, min_size=1, max_size=12))
def test_a_table_gives_the_records_that_the_same_facts_give_one_by_one(by_hour):
    rows = [
        (*row, START + timedelta(hours=hour, minutes=1), None if row[4] else hour / 2) for hour, row in by_hour.items()
    ]
    facts = [
        Fact(field, code, visit, time.isoformat(), quantity(text or number, unit), rank)
        for field, code, visit, rank, text, unit, time, number in rows
    ]
    frame = pl.DataFrame(rows, COLUMNS, orient="row").with_columns(patient=pl.lit("p"))
    assert records(Table("events", frame)) == records(Unit("events", "p", facts))
