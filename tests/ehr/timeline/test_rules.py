from datetime import date, datetime, timedelta

import polars as pl
import pytest

from ehr.errors import NearcaseError
from ehr.readers import source
from ehr.readers.reading import Reading, ReadOptions, Summary
from ehr.terminology.trees import Terminology
from ehr.timeline import query
from ehr.timeline.as_of import SHIFTED, Coverage
from ehr.timeline.chart import Chart, pack, unpack
from ehr.timeline.facts import Fact, Person, Unit, Visit
from ehr.timeline.rows import Rows, Table, Terms, by_patient

HF, CKD, PNEUMONIA = "icd10cm:I50.9", "icd10cm:N18.4", "icd10cm:J18.9"


@pytest.fixture
def records(monkeypatch):
    def records(*statements, **options):
        monkeypatch.setattr(source, "statements", lambda *_: (("fhir", it) for it in statements))
        summary = Summary()
        found = {it["encounter_id"]: it for it, _ in source.read([], ReadOptions(**options), summary, Terminology())}
        records.left_out = summary.left_out
        return found

    return records


def unit(key, *items, patient="p", **more):
    return Unit(key, patient, items, movable=True, **more)


def stay(key, start, end=None, patient="p", **more):
    return unit(f"visit/{key}", Visit(key, start, end, "inpatient", **{"died": False} | more), patient=patient)


def test_a_readmission_is_recorded_only_where_the_whole_horizon_was_seen(records):
    stays = stay("a", "2024-03-01", "2024-03-05"), stay("b", "2024-03-10", "2024-03-12")
    assert records(*stays)["a"]["outcomes"] == {"died": False, "length_of_stay_days": 4}
    found = records(*stays, as_of="2024-04-04")
    assert [it["outcomes"].get("readmitted_30d") for it in found.values()] == [True, None]
    assert records(*stays, as_of="2024-04-11")["b"]["outcomes"]["readmitted_30d"] is False


def test_a_stay_within_a_stay_is_a_part_of_it(records):
    inner = unit("dx", Fact("diagnoses", CKD, "inner", rank=1), Fact("diagnoses", PNEUMONIA, "outer", rank=2))
    found = records(stay("outer", "2024-02-01", "2024-02-20"), stay("inner", "2024-02-05", "2024-02-06"), inner)
    assert [(key, it["diagnoses"]) for key, it in found.items()] == [("outer", [PNEUMONIA, CKD])]


@pytest.mark.parametrize("end", ["9999-12-31", "2099-01-01", "1900-01-01", "2023-01-01"])
def test_an_impossible_end_leaves_the_stay_open(records, end):
    assert records(stay("a", "2024-03-01", end))["a"].keys() == {"patient_id", "encounter_id", "start", "kind"}


@pytest.mark.parametrize(
    ("end", "death", "died"),
    [
        ("2024-03-05", "2024-03-05T14:00:00Z", True),
        ("2024-03-05T08:00:00+10:00", "2024-03-05", True),
        ("2024-03-05", "2024-03-06", False),
    ],
)
def test_a_death_is_compared_by_local_days(records, end, death, died):
    found = records(unit("person", Person(death=death)), stay("a", "2024-03-01", end))["a"]
    assert (found["outcomes"]["died"], found["death"]) == (died, death)


def test_a_source_with_no_deaths_records_no_survival(records):
    assert "died" not in records(stay("a", "2024-03-01", "2024-03-05", died=None))["a"]["outcomes"]


def test_a_given_outcome_is_not_derived(records):
    found = records(stay("a", "2024-03-01", "2024-03-05", fields={"outcomes": {"length_of_stay_days": 9}}))["a"]
    assert (found["outcomes"]["length_of_stay_days"], found["derived"]) == (9, ["died", "readmitted_30d"])


def test_a_problem_holds_until_it_ends_and_a_diagnosis_does_not(records):
    found = records(
        *(stay(str(year), f"{year}-01-01", f"{year}-01-04") for year in (2019, 2021, 2024)),
        unit("c1", Fact("diagnoses", PNEUMONIA, "2019")),
        unit("c2", Fact("diagnoses", CKD, None, "2020-05-01", role="problem")),
        unit("c3", Fact("diagnoses", HF, None, "2018-05-01", role="resolved", until="2022-01-01")),
    )
    assert [it["diagnoses"] for it in found.values()] == [[PNEUMONIA, HF], [HF, CKD], [CKD]]


def test_references_aliases_and_merges_resolve_in_any_order(records):
    units = [
        unit("Patient/old", Person(merged_into="p"), patient="old"),
        unit("Patient/p", Person("female", "1950-04-02", aliases=["?mrn|7"])),
        stay("a", "2024-03-01", "2024-03-05", patient="old"),
        stay("b", "2024-03-10", "2024-03-12", patient="?mrn|7"),
        unit("request", Fact("medications", "drug:x", "b", ref="Medication/m"), patient=None),
        unit("Medication/m", Fact("medications", "atc:C03CA01"), patient=None),
        unit("Condition/c", Fact("diagnoses", HF, role="unfiled")),
        unit("listing", Fact("diagnoses", None, "a", rank=1, ref="Condition/c")),
    ]
    found = records(*units, as_of="2025-01-01")
    assert found == records(*reversed(units), as_of="2025-01-01")
    assert {it["patient_id"] for it in found.values()} == {"p"}
    assert (found["a"]["diagnoses"], found["a"]["outcomes"]["readmitted_30d"], found["a"]["age"]) == ([HF], True, 73)
    assert (found["b"]["medications"], found["b"].get("diagnoses")) == (["atc:C03CA01"], None)


def test_the_higher_version_stands_and_a_deletion_outranks_it(records):
    new, old = (unit("c", Fact("diagnoses", code, "a"), version=n) for code, n in ((HF, 2), (CKD, 1)))
    visit = stay("a", "2024-03-01")
    assert records(visit, new, old)["a"]["diagnoses"] == [HF]
    assert "diagnoses" not in records(visit, new, unit("c", patient=None), new)["a"]


def labs(*rows, **more):
    frame = pl.DataFrame(rows, ["visit", "time", "code", "number"], orient="row")
    return Table("labs", frame.with_columns(patient=pl.lit("p"), field=pl.lit("observations")), **more)


def test_rows_are_placed_by_time_and_cut_at_the_window(records):
    table = labs(
        ("a", datetime(2024, 3, 1, 12), "loinc:1", 2.5),
        (None, datetime(2024, 3, 1, 9), "loinc:1", 6.0),
        ("a", datetime(2024, 3, 2, 8), "loinc:2", 1.0),
        ("b", datetime(2024, 4, 2, 23), "loinc:2", 3.0),
        ("c", datetime(2024, 3, 1, 9), "loinc:3", 1.0),
        (None, datetime(2020, 1, 1, 9), "loinc:3", 1.0),
    )
    visits = stay("a", "2024-03-01T08:00:00", "2024-03-05"), stay("b", "2024-04-01")
    assert [it["observations"] for it in records(*visits, table).values()] == [{"loinc:1": 6}, {"loinc:2": 3}]
    assert {cause: n for cause, n in records.left_out.items() if "results" in cause} == {
        "repeated results": 1,
        "results after the first 24 hours": 1,
        "results of an encounter that was not read": 1,
        "results outside any encounter": 1,
    }
    assert records(*visits, table, window_hours=None)["a"]["observations"] == {"loinc:1": 6, "loinc:2": 1}


def test_a_later_export_replaces_one_encounters_rows(records):
    first = labs(("a", None, "loinc:1", 1.0), ("b", None, "loinc:1", 2.0), export="1")
    found = records(stay("a", "2024-03-01"), stay("b", "2024-04-01"), first, labs(("a", None, "loinc:2", 3.0)))
    assert [it["observations"] for it in found.values()] == [{"loinc:2": 3}, {"loinc:1": 2}]


def test_a_chart_packs_to_the_same_bytes_whatever_the_order_of_its_rows():
    rows = [("a", datetime(2024, 3, 1, n), f"loinc:{n % 3}", n / 10) for n in range(9)] + [(None, None, "x:y", None)]
    items = [Person(death=False), Visit("a", died=False, aliases=["?v"]), Fact("observations", "x:y", value=False)]
    packed = set()
    for order in (rows, rows[::-1]):
        terms = Terms()
        ((_, array, visits),) = by_patient(labs(*order), terms)
        packed.add(pack(Chart("Pp", {"k": Unit("k", "p", items)}, Rows(array, terms.listed, visits))))
    (only,) = packed
    assert pack(unpack("Pp", only)) == only
    assert unpack("Pp", only).units["k"].items == items


def as_of(days):
    coverage = Coverage()
    for number, day in enumerate(days):
        coverage.note(str(day), str(number))
    return coverage.as_of()


def test_no_single_date_moves_the_as_of_day():
    march = [date(2024, 3, 1) + timedelta(days=n % 25) for n in range(300)]
    assert as_of(march) == as_of([*march, date(2025, 3, 1), date(2204, 3, 1)]) == date(2024, 3, 25).toordinal()
    assert as_of([date(2150, 1, 1), date(2188, 1, 1)]) == SHIFTED


def asked(*units):
    return query.history(units, Reading(ReadOptions(), Summary(), Terminology()))[0]


def test_a_stay_that_was_never_closed_is_not_the_query_years_later():
    visit = unit("v", Visit("now", "2024-03-02", kind="outpatient"), Fact("diagnoses", HF, "now"))
    assert asked(stay("old", "2015-01-01", ongoing=True), visit)[-1]["encounter_id"] == "now"


def test_renewed_prescriptions_are_no_burden_and_too_many_problems_are_refused():
    days = [str(date(2020, 1, 1) + timedelta(n)) for n in range(600)]
    visits = [unit(day, Visit(day, day), Fact("medications", "atc:C03CA01", day, day, role="active")) for day in days]
    assert [it.get("home_medications") for it in asked(*visits)[:3]] == [None, ["atc:C03CA01"], ["atc:C03CA01"]]
    with pytest.raises(NearcaseError, match="at most 300,000"):
        asked(*visits, *(unit(f"c{n}", Fact("diagnoses", f"x:{n}", role="problem")) for n in range(600)))


def test_a_query_is_the_stay_in_progress_with_what_still_holds():
    units = [
        stay("old", "2015-01-01", "2015-01-04"),
        stay("now", "2024-03-01", ongoing=True),
        unit("refill", Visit("refill", "2024-03-02", "2024-03-02", "outpatient")),
        unit("c1", Fact("diagnoses", PNEUMONIA, "old")),
        unit("c2", Fact("diagnoses", CKD, None, "2020-05-01", role="problem")),
        unit("m", Fact("medications", "atc:C03CA01", None, "2023-01-01", role="active")),
    ]
    old, now = asked(*units)
    assert (old["diagnoses"], now["encounter_id"], now["diagnoses"]) == ([PNEUMONIA], "now", [CKD])
    assert now["medications"] == ["atc:C03CA01"]
