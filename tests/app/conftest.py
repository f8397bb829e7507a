from contextlib import closing

import pytest

from app.settings import Settings
from ehr import synthetic
from tests.support import servers
from tests.support.site import Site, train_on


@pytest.fixture(scope="session")
def records():
    return synthetic.generate(250)


@pytest.fixture(scope="session")
def model(records):
    return train_on(records)


@pytest.fixture(scope="session")
def other_model(records):
    """Its codes have another length, so a search that mixed the two models could not pass unseen."""
    return train_on(records, bits=32, seed=1)


@pytest.fixture
def redis(needs):
    needs(servers.program("redis-server"), "Redis")
    with servers.Redis() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def settings(request, tmp_path):
    """A test runs on both stores, unless marked `@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)`."""
    postgres = request.getfixturevalue("postgres") if request.param == "postgres" else None
    url = postgres and postgres.new_database()
    yield Settings(home=tmp_path / "home", database_url=url)
    if postgres:
        postgres.drop_database(url)


@pytest.fixture
def empty(settings):
    """A site with no encounters and no model."""
    with closing(Site(settings)) as site:
        yield site


@pytest.fixture
def site(empty, records, model):
    """A site that holds `records`, with `model` active."""
    empty.load(records)
    empty.activate(model)
    return empty
