import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from app.store.audit_tables import IN_TRAIL_FILE
from app.store.hashing import stable_key
from app.store.opening import open_store
from app.store.tables import metadata
from ehr.errors import NearcaseError


def test_the_migrations_make_the_schema_that_the_code_expects(empty):
    store = empty.service.store
    for database in (store.records, store.audit):

        def in_this_file(item, name, kind, *_, database=database):
            return kind != "table" or not database.embedded or (name in IN_TRAIL_FILE) == (database is store.audit)

        with database.connected() as connection:
            context = MigrationContext.configure(connection, opts={"include_object": in_this_file})
            assert compare_metadata(context, metadata) == []


def test_a_database_from_a_newer_release_is_refused(empty):
    with empty.service.database.writing() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(NearcaseError, match="newer Nearcase"):
        open_store(empty.settings)


def test_stored_hashes_never_change():
    assert stable_key("") == 0x2D06800538D394C2 - 2**63  # XXH3's published value for no input
