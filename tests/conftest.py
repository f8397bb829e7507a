import os
from pathlib import Path

import psycopg
import pytest
from hypothesis import settings as hypothesis_settings

from tests.support import servers

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
hypothesis_settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith("NEARCASE_") and name != "NEARCASE_SHARED"]:
    del os.environ[name]  # no test may reach a real installation
os.environ.setdefault("OMP_NUM_THREADS", "1")  # the models here are tiny, and servers run beside the tests
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of the dozens of processes compiles the source again


@pytest.fixture(scope="session")
def needs():
    """`needs(found, what)` gives `found`. Without it a test is skipped, except in CI, where it fails."""

    def check(found, what):
        if not found:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
        return found

    return check


@pytest.fixture(scope="session")
def shared(needs):
    """The folder of public data sets and sample exports."""
    folder = Path(os.environ.get("NEARCASE_SHARED", Path(__file__).parents[2] / "shared"))
    needs(folder.is_dir(), f"the public data at {folder}, or at NEARCASE_SHARED")
    return folder


@pytest.fixture(scope="session")
def postgres(needs):
    needs(servers.program("initdb"), "PostgreSQL")
    with servers.Postgres("-c", "fsync=off", "-c", "max_connections=300") as server:
        yield server


@pytest.fixture(scope="session")
def shards(needs, postgres):
    """Two more servers, where pgvector is installed."""
    with psycopg.connect(postgres.url()) as connection:
        needs(connection.execute("SELECT FROM pg_available_extensions WHERE name = 'vector'").rowcount, "pgvector")
    with servers.Postgres("-c", "fsync=off") as one, servers.Postgres("-c", "fsync=off") as other:
        yield one, other
