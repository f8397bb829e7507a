import re

import pytest

pytestmark = pytest.mark.parametrize("settings", ["sqlite"], indirect=True)


def test_the_examples_work(site):
    paths = site.http.get("/openapi.json").json()["paths"]
    for path in ("/retrieve", "/predict", "/encounters"):
        examples = paths[path]["post"]["requestBody"]["content"]["application/json"]["schema"]["examples"]
        assert {site.http.post(path, json=example).status_code for example in examples} == {200}


def test_docs_need_no_other_host(empty):
    page = empty.http.get("/docs").text
    assert not re.search(r"https?://", page)
    assets = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert {empty.http.get(asset).status_code for asset in assets} == {200}


def test_unknown_paths_and_methods_are_problems(empty):
    for reply, code in [(empty.http.get("/nothing"), "not_found"), (empty.http.put("/retrieve"), "method_not_allowed")]:
        assert (reply.headers["content-type"], reply.json()["code"]) == ("application/problem+json", code)
