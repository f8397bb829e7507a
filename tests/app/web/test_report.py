"""The report of an evaluation, as a reader sees it on paper."""

import re

from playwright.sync_api import expect

from app.evaluation.evaluate import evaluate
from app.evaluation.report import render
from ehr.terminology.trees import Terminology

A4_TEXT = {"width": 680, "height": 1000}  # 180 mm


def test_the_report_fits_a4_and_marks_only_what_it_should(page, model, records):
    evaluation = evaluate(model, records, None, Terminology())
    stay = evaluation["retrieval"]["outcomes"]["length_of_stay_days"]["against"]
    stay["overall"]["result"], stay["tfidf"]["result"] = "better", "worse"
    page.set_viewport_size(A4_TEXT)
    page.emulate_media(media="print")
    page.set_content(render(evaluation))

    assert page.evaluate("document.documentElement.scrollWidth") <= A4_TEXT["width"]
    expect(page.locator("time")).to_have_text(re.compile(r"\d+ [A-Z][a-z]+ 20\d\d at"))
    row = page.get_by_role("row", name="length_of_stay_days")
    expect(row).to_contain_text("Yes")
    assert (row.locator(".better").count(), row.locator(".worse").count()) == (0, 1)
    small = next(group for group in evaluation["retrieval"]["groups"] if group["queries"] < 20)
    expect(page.get_by_role("row", name=small["group"]).first).to_contain_text("too few patients")
    assert [title for title in page.locator("th").all_inner_texts() if "@" in title.partition("\n")[0]] == []
