"""The page shows what the API answers, on the screen, in a file and on paper."""

import math

from playwright.sync_api import expect

from tests.support.browser import (
    press,
    visit,
)

MARKUP = "<img src=x onerror=alert(1)>"


def percent(share):
    rounded = math.floor(share * 100 + 0.5)
    return "<1%" if share and not rounded else ">99%" if share < 1 and rounded == 100 else f"{rounded}%"


def test_slow_and_lost_replies_have_a_way_on(page, hospital):
    page.clock.install()
    visit(page, hospital.key)
    held = []
    page.route("**/retrieve", lambda route: held.append(route), times=1)
    page.get_by_label("Age", exact=True).fill("67")
    press(page, "Find similar patients and next diagnoses")
    expect(page.locator("#similar")).to_have_attribute("aria-busy", "true")
    page.clock.fast_forward(5_000)
    expect(page.locator("#similar")).to_contain_text("taking longer than usual")
    press(page, "Stop waiting")
    held[0].abort()
    page.route("**/retrieve", lambda route: route.abort(), times=1)
    press(page, "Try again")
    expect(page.locator("#similar")).to_contain_text("Nearcase cannot be reached")
    press(page, "Try again")
    expect(page.locator(".neighbor")).to_have_count(10)
