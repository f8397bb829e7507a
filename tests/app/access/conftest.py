import warnings
from contextlib import closing

import pytest
from authlib.deprecate import AuthlibDeprecationWarning

from app.access import issuers
from app.ingest import add
from app.settings import Settings
from ehr import synthetic
from tests.support import peers
from tests.support.site import Site

BASE = "http://127.0.0.1"


@pytest.fixture(autouse=True)
def quick_peers(monkeypatch):
    monkeypatch.setattr(issuers, "FETCH_GAP", 0)


@pytest.fixture(scope="module")
def running_provider():
    with peers.Provider() as provider:
        yield provider


@pytest.fixture
def provider(running_provider):
    running_provider.asked.clear()
    yield running_provider
    running_provider.down = False
    running_provider.awake.set()


@pytest.fixture(scope="module")
def hospital(tmp_path_factory, records, model):
    with closing(Site(Settings(home=tmp_path_factory.mktemp("access")))) as site:
        add.store(site.service, records, synthetic.TITLES)
        site.activate(model)
        yield site


@pytest.fixture
def browser_of(tmp_path):
    """Gives a client of a new worker that keeps cookies and sends the page's header, and has no key."""

    def make(site, *parties, base=BASE, **options):
        config = peers.write_config(tmp_path, base, *parties, **options)
        http = site.worker(sign_in_config=config, failed_sign_ins_per_minute=10_000)
        http.base_url, http.headers, http.follow_redirects = base, peers.PAGE, False
        return http

    return make


@pytest.fixture(autouse=True)
def quiet_mock():
    """The mock provider uses parts of Authlib that are deprecated."""
    warnings.filterwarnings("ignore", category=AuthlibDeprecationWarning)
