"""Dates, numbers and drug names."""

from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ehr.errors import NearcaseError
from ehr.readers.dates import iso_date
from ehr.readers.numbers import number
from ehr.terminology.drugs import drug_by_name, ndc

PATTERNS = [("%Y/%m/%d", None), ("%d.%m.%Y", None), ("%d %b %Y", None), ("%A, %B %d, %Y", None), ("%Y%m%d", None)]
PATTERNS += [("%d/%m/%Y", "dmy"), ("%m-%d-%Y 00:00", "mdy"), ("%d-%b-%y", None), ("%Y-%m-%d 00:00:00.000", None)]


@given(st.dates(date(1980, 1, 1), date(2025, 1, 1)))
def test_every_spelling_gives_the_same_date(day):
    assert {iso_date(day.strftime(pattern), order) for pattern, order in PATTERNS} == {day.isoformat()}
    assert iso_date(str((day - date(1899, 12, 30)).days)) == day.isoformat()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3/14/2024 12:05 AM", "2024-03-14T00:05:00"),
        ("14MAR2024:13:05:00", "2024-03-14T13:05:00"),
        ("45365.5", "2024-03-14T12:00:00"),
        ("2024-03-14 08:30:00+01", "2024-03-14T08:30:00+01:00"),
        ("20240314083000", "2024-03-14T08:30:00"),
        ("March 1st, 2024", "2024-03-01"),
        ("03/03/2024", "2024-03-03"),
    ],
)
def test_times(text, expected):
    assert iso_date(text) == expected


@pytest.mark.parametrize(
    ("text", "cause"), [("03/04/2024", "ambiguous"), ("31/02/2024", "not a date"), ("2024", "not")]
)
def test_refused_dates(text, cause):
    with pytest.raises(NearcaseError, match=cause):
        iso_date(text)


@given(st.text("0123456789/-.: +TZmarp²٣", max_size=25))
def test_any_text_is_a_date_or_a_clear_error(text):
    try:
        assert date.fromisoformat(iso_date(text)[:10])
    except NearcaseError as error:
        assert error.code == "invalid_input"


def test_numbers():
    texts = ("1,4", "1.4", "1,234.5", "1.234,5", "1 234,5", "0,125", "\u22122", "1e3", ".5", "1.2.3", "nan", "1e999")
    assert [number(text, None) for text in texts] == [1.4, 1.4, *[1234.5] * 3, 0.125, -2, 1000, 0.5, None, None, None]
    assert [number("1,234", mark) for mark in ".,"] == [1234, 1.234]
    with pytest.raises(NearcaseError, match="ambiguous"):
        number("1,234", None)


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("Furosemide 40 MG Oral Tablet [Lasix]", "furosemide"),
        ("Metoprolol Succinate XL", "metoprolol"),
        ("Amoxicillin 250 MG / Clavulanate 125 MG Oral Tablet", "amoxicillin-clavulanate"),
        ("Magnesium Sulfate", "magnesium-sulfate"),
        ("Vitamin B12", "vitamin-b12"),
        ("Insulin Glargine 100 UNT/ML", "insulin-glargine"),
    ],
)
def test_drug_names(name, code):
    assert drug_by_name(name) == f"drug:{code}"


def test_package_codes():
    assert {ndc("0054-4297-25"), ndc("54429725"), ndc("00054429725")} == {"ndc:00054429725"}
    assert ndc("0") is ndc("") is None
