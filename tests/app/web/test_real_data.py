"""The page on public records, which have no dates, no units or no drugs where the demo has them."""

import gzip
import json
import re
from itertools import islice

import pytest
from playwright.sync_api import expect

from tests.support.browser import PHONE, asking, broken_words, downloaded, press, served, tab, visit
from tests.support.site import train_on

NONSENSE = re.compile(r"undefined|null|NaN|Invalid Date|\[object|icd\w+:|That did not work")


@pytest.mark.parametrize(
    ("name", "settings"), [("namcs", "sqlite"), ("diabetes130", "postgres")], indirect=["settings"]
)
def test_every_answer_reads_as_words(browser, empty, shared, name):
    with gzip.open(shared / "data" / name / "train.jsonl.gz") as file:
        records = [json.loads(line) for line in islice(file, 1_000)]
    empty.load(records)
    empty.activate(train_on(records))
    principals = [record["diagnoses"][0] for record in records if len(record.get("diagnoses", ())) > 2]
    commonest = max(sorted(set(principals)), key=principals.count)
    example = next(record for record in records if record.get("diagnoses", ())[:1] == [commonest])

    with served(empty), tab(browser, empty.url) as page:
        with asking(page) as call:
            visit(page, empty.key, encounter=example["encounter_id"])
        stored = empty.http.post("/retrieve", json={"encounter_id": example["encounter_id"]}).json()
        assert call["answer"]["neighbors"] == stored["neighbors"]
        expect(page.locator(".makeup h3")).to_contain_text(f"{stored['cohort']['size']} comparable")
        expect(page.locator("#next")).to_contain_text(
            "Likely diagnoses" if name == "diabetes130" else "does not predict"
        )
        expect(page.locator(".follow-up")).to_contain_text("came back" if name == "diabetes130" else "do not say")
        expect(page.locator(".event")).to_have_count(0)
        rows = downloaded(page, "Download CSV of the nearest patients")
        assert [row["patient_id"] for row in rows] == [it["patient_id"] for it in stored["neighbors"]]
        page.locator(".neighbor").first.click()
        expect(page.locator(".timeline")).to_be_visible()
        assert not NONSENSE.findall(page.text_content("main"))
        page.set_viewport_size(PHONE)
        assert broken_words(page, "#compare") == []
        press(page, "Close")
        assert broken_words(page, "#answers") == []
