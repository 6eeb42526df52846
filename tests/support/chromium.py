"""Chromium, as the tests' browser."""

import shutil
from contextlib import contextmanager

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from harness.reading_room import PASSWORD

DESKTOP = {"width": 1440, "height": 900}
TABLET = {"width": 1024, "height": 768}
PHONE = {"width": 375, "height": 700}
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium") or pytest.skip("needs chromium"))


@contextmanager
def watched_page(browser, url, viewport=DESKTOP):
    """Fails the test if a script does, or if a page breaks the content policy or asks another server."""
    faults = []
    with browser.new_context(viewport=viewport, base_url=url, has_touch=True) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith((url, "data:")) or faults.append(request.url))
        yield page
    assert not faults


def follow(control):
    """Click what leads to another page, and wait for that page's scripts. Its buttons do nothing before then."""
    with control.page.expect_event("load"):
        control.click()


def sign_in(page, name):
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    page.wait_for_load_state()


def check_usable(page):
    """The page fits a phone's width with everything open, and breaks none of axe's rules of accessibility."""
    page.wait_for_load_state()
    page.evaluate("document.querySelectorAll('details').forEach((each) => (each.open = true))")
    viewport = page.viewport_size
    page.set_viewport_size(PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], page.url
    page.set_viewport_size(viewport)
    found = Axe().run(page)
    assert not found.violations_count, found.generate_report()
