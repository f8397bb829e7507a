import csv
import gzip
import io
from datetime import datetime

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ehr.errors import NearcaseError
from ehr.readers import batches
from ehr.readers.columnar import from_files
from ehr.readers.reading import Reading, ReadOptions, Summary
from ehr.terminology.trees import Terminology


def rows_of(path, names="key text", **options):
    reading = Reading(ReadOptions(**options), Summary(), Terminology())
    return list(from_files({"table": [path]}, reading).rows("table", names))


@given(st.lists(st.text('a,"\né', min_size=1, max_size=6), min_size=1, max_size=12), st.integers(20, 80))
def test_blocks_give_the_rows_and_lines_that_the_csv_module_gives(tmp_path_factory, texts, size):
    text = io.StringIO()
    csv.writer(text).writerows([("key", "unused", "text"), *((n, "x", cell) for n, cell in enumerate(texts))])
    path = tmp_path_factory.mktemp("blocks") / "table.csv.gz"
    path.write_bytes(gzip.compress(text.getvalue().encode()))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batches, "BLOCK_BYTES", size)
        found = [(cell, rows.place(row)) for rows in rows_of(path) for row, cell in rows.tuples("row", "text")]
    lines = [2 + n + "".join(texts[:n]).count("\n") for n in range(len(texts))]
    assert found == [(cell, f"{path}, line {line}") for cell, line in zip(texts, lines, strict=True)]


@pytest.mark.parametrize("odd", ["", ",,", "# a remark", "key,text,more"])
def test_an_untidy_row_far_into_a_file_loses_and_repeats_nothing(write, monkeypatch, odd):
    monkeypatch.setattr(batches, "BLOCK_BYTES", 30)
    lines = [f"{n},a,b" for n in range(20)]
    path = write("table.csv", "\n".join(["key,text,more", *lines[:15], odd, *lines[15:]]))
    assert [key for rows in rows_of(path) for key in rows.frame["key"]] == list(map(str, range(20)))


@pytest.mark.parametrize("row", ["2,a", "2,a,b,c", "2,a\n3,a,b,c"])
def test_a_row_of_another_width_is_refused(write, row):
    with pytest.raises(NearcaseError, match="line 3: The row has"):
        rows_of(write("table.csv", f"key,text,more\n1,a,b\n{row}\n"))


def test_an_archive_that_is_cut_short_is_refused(write):
    text = "key,text\n" + "".join(f"{n},{n:01000}\n" for n in range(5_000))
    with pytest.raises(NearcaseError, match=r"table\.csv\.gz"):
        rows_of(write("table.csv.gz", gzip.compress(text.encode(), 1)[:-100]))


def test_ids_stay_text(write):
    (rows,) = rows_of(write("table.csv", "key,text\n007,\n12.0,\n-9223372036854775808,\nA1 ,\nNULL,"))
    rows.ids("key")
    assert rows.frame["key"].to_list() == ["007", "12", "-9223372036854775808", "A1", None]


@pytest.mark.parametrize("key", [4.783904755296699e18, 9.007199254740993e15])
def test_an_id_that_became_a_float_is_refused(tmp_path, key):
    pl.DataFrame({"key": [key], "text": [""]}).write_parquet(tmp_path / "table.parquet")
    with pytest.raises(NearcaseError, match=r"row 1: key: .* has lost its digits"):
        rows_of(tmp_path / "table.parquet")[0].ids("key")


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-04 08:30:00",
        "2024-03-04T08:30:00.000+01:00",
        "2024-03-04 08:30:00 CST",
        "04-MAR-24 08:30",
        "3/4/24 8:30",
    ],
)
def test_times_are_read_from_the_clock_on_the_wall(write, text):
    (rows,) = rows_of(write("table.csv", f"key,time,end_date\n1,{text},3/14/2024"), "key time end_date")
    rows.times("time")
    assert rows.frame["time"].to_list() == [datetime(2024, 3, 4, 8, 30)]


@pytest.mark.parametrize(("other", "value"), [("1,4", 2400), ("1.4", 2.4)])
def test_the_other_numbers_show_the_decimal_mark(write, other, value):
    (rows,) = rows_of(write("table.csv", f"key;text\n1;2.400\n2;{other}"))
    rows.numbers("text")
    assert rows.frame["text"].to_list() == [value, 1.4]
