import sqlite3
from contextlib import closing

import psycopg
import pytest

from ehr.errors import NearcaseError
from ehr.readers.omop.database import shown
from ehr.readers.source import ReadOptions, Summary, read
from ehr.terminology.trees import Terminology

TABLES = {
    "person": ("person_id bigint, gender_concept_id integer, year_of_birth integer", "-9223372036854775807,8532,1950"),
    "visit_occurrence": (
        "visit_occurrence_id bigint, person_id bigint, visit_concept_id integer, visit_start_date date, "
        "visit_start_datetime timestamp, visit_end_date date",
        "10,-9223372036854775807,9201,2024-02-01,2024-02-01 08:30:00,2024-02-09",
    ),
    "measurement": (
        "measurement_id bigint, person_id bigint, measurement_concept_id integer, measurement_date date, "
        "value_as_number numeric(12, 3), unit_concept_id integer",
        "1,-9223372036854775807,3016723,2024-02-01,1.4,8840",
    ),
    "death": ("person_id bigint, death_date date", "-9223372036854775807,2024-05-01"),
    "concept": (
        "concept_id integer, concept_name text, vocabulary_id text, concept_code text",
        "3016723,Creatinine,LOINC,2160-0",
    ),
}


def fill(connection, prefix=""):
    for name, (columns, row) in TABLES.items():
        connection.execute(f"CREATE TABLE {prefix}{name} ({columns})")
        connection.execute(f"INSERT INTO {prefix}{name} VALUES {tuple(row.split(','))}")
    connection.commit()


def records(url, schema=None):
    options = ReadOptions(format="omop", schema=schema)
    return [record for record, _ in read([url], options, Summary(), Terminology())]


@pytest.fixture(scope="module")
def database(postgres):
    url = postgres.new_database()
    with psycopg.connect(url) as connection:
        connection.execute('CREATE SCHEMA "Our CDM"')
        fill(connection, '"Our CDM".')
        connection.execute('ALTER TABLE "Our CDM".death RENAME TO registry')
        connection.execute('CREATE VIEW "Our CDM"."DEATH" AS SELECT * FROM "Our CDM".registry')
    yield url
    postgres.drop_database(url)


def test_a_database_gives_what_its_files_give(convert, database, write, tmp_path):
    for name, (columns, row) in TABLES.items():
        header = ",".join(column.split()[0] for column in columns.replace(", 3)", "").split(", "))
        write(f"files/{name}.csv", f"{header}\n{row}")
    (record,) = convert(tmp_path / "files").records
    assert (record["death"], record["observations"]["loinc:2160-0"]["value"]) == ("2024-05-01", 1.4)
    with closing(sqlite3.connect(tmp_path / "cdm.db")) as connection:
        fill(connection)
    assert records(database, "our cdm") == records(f"sqlite:///{tmp_path}/cdm.db") == [record]


@pytest.mark.parametrize("schema", [None, "absent", 'x"; DROP SCHEMA "Our CDM" CASCADE; --'])
def test_a_schema_with_no_cdm_is_named(database, schema):
    with pytest.raises(NearcaseError, match=r"has no table person\. Name the CDM's schema with --schema"):
        records(database, schema)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://ann:hunter2@{place}", 'role "ann" does not exist'),
        ("postgres://{place}?user=ann&password=hunter2", "does not exist"),
        ("postgresql://ann:x@hunter2@{place}", "%40"),
        ("postgresql://{place}?password=x@hunter2&user=ann", "%40"),
        ("postgresql://ann:hunter2", "Not a database URL"),
        ("teradata://ann:hunter2@{place}", "No driver for teradata"),
    ],
)
def test_no_message_holds_the_password(database, url, cause):
    url = url.format(place=database.partition("@")[2])
    with pytest.raises(NearcaseError, match=cause) as raised:
        records(url)
    assert "hunter2" not in f"{raised.value} {shown(url)}"
