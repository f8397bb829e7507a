"""What release 0.1.0 stored opens whole. `make_fixtures.py` made the fixtures at commit 1fffa42: never edit them."""

import json
import shutil
import sqlite3
import subprocess
import tarfile
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import pytest
from typer.testing import CliRunner

from app.cli.main import cli
from app.settings import Settings
from tests.support.site import Site


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format1")
    with tarfile.open(Path(__file__).parent / "format1/fixtures.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def expected_of(made, store):
    return json.loads((made / "expected.json").read_text())[store]


def nearcase(settings, *arguments):
    result = CliRunner().invoke(cli, list(map(str, arguments)), env=settings.environment(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(params=["home", "backup", "postgres"])
def opened(request, made, tmp_path):
    """A released store under the present code, and what it held."""
    settings, store = Settings(home=tmp_path / "home"), "sqlite"
    if request.param == "home":
        shutil.copytree(made / "home", settings.home)
    elif request.param == "backup":
        nearcase(settings, "restore", made / "nearcase.backup")
    else:
        postgres, store = request.getfixturevalue("postgres"), "postgres"
        settings = Settings(home=settings.home, database_url=postgres.new_database())
        psql = [postgres.programs / "psql", "--no-psqlrc", "--file", made / "postgres.sql", settings.database_url]
        subprocess.run(psql, check=True, capture_output=True)
    with closing(Site(settings, key_name="tester")) as site:
        yield site, expected_of(made, store)


def check_answers(site, expected, method):
    """Distances show that the hash codes are the same. The order is GDHN's to keep, and not the default model's."""
    for query, distances in expected["answers"][method]["retrieve"]:
        answer = site.http.post("/retrieve", json=query).json()
        assert answer["model"] == expected["models"][method]
        found = {neighbor["encounter_id"]: neighbor["distance"] for neighbor in answer["neighbors"]}
        both = found.keys() & distances.keys()
        assert len(found) == 100 and len(both) >= 30
        assert {name: found[name] for name in both} == {name: distances[name] for name in both}
        assert method != "gdhn" or list(found) == list(distances)
    for query, levels in expected["answers"][method]["predict"]:
        now = site.http.post("/predict", json=query).json()["levels"]
        for level, diagnoses in levels.items():
            assert [own["code"] for own in now[level]] == [own["code"] for own in diagnoses]
            for field in ("degree", "probability"):
                assert [own[field] for own in now[level]] == pytest.approx([own[field] for own in diagnoses], abs=1e-4)


def check_records(site, expected):
    for record in expected["records"][::7] + expected["records"][-2:]:
        assert site.http.get(f"/encounters/{quote(record['encounter_id'], safe='')}").json() == record
    exported = map(json.loads, nearcase(site.settings, "export", "--records-only").splitlines())
    stored = {line["encounter_id"]: line for line in exported}
    assert stored == {record["encounter_id"]: record for record in expected["records"]}
    site.load([{"patient_id": expected["erased"], "encounter_id": "from an old export"}])
    assert site.http.get(f"/patients/{expected['erased']}").status_code == 404


def check_keys(site, keys):
    def status(key, path):
        return site.http.get(path, headers={"Authorization": f"Bearer {keys[key]}"}).status_code

    assert [status(key, "/codes") for key in ("admin", "ward", "revoked")] == [200, 200, 401]
    assert [status(key, "/admin/models") for key in ("admin", "ward")] == [200, 403]
    assert "1000/minute" in nearcase(site.settings, "keys", "list")


def check_trail(site, expected):
    trail = {item["id"]: item for item in site.http.get("/admin/audit", params={"limit": 1000}).json()["items"]}
    for item in expected["audit"]:
        assert {field: trail[item["id"]][field] for field in item} == item
    erased = expected["erased"]
    about = site.http.get("/admin/audit", params={"patient_id": erased}).json()["items"]
    before = {item["id"] for item in expected["audit"] if erased in item["patients"]}
    assert len(before) > 1 and before <= {item["id"] for item in about}


def test_a_released_store_opens_whole(opened):
    site, expected = opened
    assert site.http.get("/readyz").status_code == 200
    check_answers(site, expected, "default")
    check_trail(site, expected)
    check_records(site, expected)
    check_keys(site, expected["keys"])
    for now, then in zip(site.http.get("/admin/models").json()["items"], expected["cards"], strict=True):
        assert [now[field] for field in ("id", "created", "active")] == [then["id"], then["created"], then["active"]]
        assert [now["card"][part] for part in ("data", "settings")] == [then["card"]["data"], then["card"]["settings"]]
    described = site.http.post("/codes/describe", json={"codes": ["local:igan"]}).json()["items"]
    assert described[0]["title"] == "IgA nephropathy"
    for field, code in (("diagnoses", "local:glomerular"), ("medications", "atc:C03CA")):
        only = {field: {"all": [code]}, "sex": "other"}
        assert site.found({"age": 40}, filter=only) == ["odd 1"]

    nearcase(site.settings, "models", "activate", expected["models"]["gdhn"])
    check_answers(site, expected, "gdhn")
    site.store(expected["records"][0] | {"patient_id": "new", "encounter_id": "new"})
    assert site.http.delete("/patients/odd%2F1%20%C3%A9").status_code == 204
    assert site.found({"age": 40}, filter={"sex": "other"}) == []


def test_titles_that_may_be_typed_text_are_forgotten(made, tmp_path):
    """Release 0.1.0 kept the titles that came with records in `tallies`. It took some from a FHIR `code.text`."""
    settings = Settings(home=shutil.copytree(made / "home", tmp_path / "home"))
    typed = "Mrs Quill, bed 4"
    titles = {"local:nyha": typed, "ndc:00054429725": typed, "cpt:50200": "Renal biopsy"}
    with closing(sqlite3.connect(settings.home / "nearcase.db")) as old, old:
        assert old.executemany("UPDATE tallies SET title = ?2 WHERE name = ?1", titles.items()).rowcount >= 3
    with closing(Site(settings, key_name="tester")) as site:
        described = site.http.post("/codes/describe", json={"codes": list(titles)}).json()["items"]
        assert typed not in json.dumps(described)
        assert [it["title"] for it in described[1:]] == ["Furosemide 20 mg tablet", "Renal biopsy"]
        nearcase(settings, "models", "activate", expected_of(made, "sqlite")["models"]["default"])
    assert not any(typed.encode() in path.read_bytes() for path in settings.home.rglob("*") if path.is_file())


@pytest.mark.parametrize("method", ["default", "gdhn"])
def test_a_released_model_file_is_imported_under_its_id(made, tmp_path, method):
    expected = expected_of(made, "sqlite")
    with closing(Site(Settings(home=tmp_path))) as site:
        # A code with no value is refused on the way in, though a released store may hold one.
        site.load([own | {"medications": []} if own["sex"] == "other" else own for own in expected["records"]])
        assert (
            nearcase(site.settings, "models", "import", made / f"{method}.model").strip() == expected["models"][method]
        )
        check_answers(site, expected, method)
