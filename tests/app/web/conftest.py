from contextlib import closing

import pytest

from app.ingest import add, delete
from app.settings import Settings
from ehr import synthetic
from tests.support.browser import chromium, served, tab
from tests.support.site import Site


@pytest.fixture(scope="package")
def browser(needs):
    with chromium(needs) as running:
        yield running


@pytest.fixture(scope="package")
def hospital(browser, tmp_path_factory, records, model):
    with closing(Site(Settings(home=tmp_path_factory.mktemp("page") / "home"))) as site:
        add.store(site.service, records, synthetic.TITLES)
        site.activate(model)
        with served(site):
            yield site


@pytest.fixture
def page(browser, hospital):
    with tab(browser, hospital.url) as opened:
        yield opened


@pytest.fixture
def store(hospital):
    """Stores records for the length of one test."""
    patients = set()

    def keep(*records, titles=None):
        add.store(hospital.service, records, titles or {})
        patients.update(record["patient_id"] for record in records)

    yield keep
    for patient in patients:
        delete.delete(hospital.service, "patient_id", patient)


@pytest.fixture
def example(records):
    """A second encounter of a living patient, with several diagnoses of which the first is common."""
    dead = {record["patient_id"] for record in records if "death" in record}
    return next(
        record
        for record in records
        if record["encounter_id"].endswith("-2")
        and record["patient_id"] not in dead
        and len(record["diagnoses"]) > 2
        and record["diagnoses"][0].startswith("icd10cm:I50")
    )
