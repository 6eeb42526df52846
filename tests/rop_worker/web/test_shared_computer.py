"""One person after another at the same browser, in Chromium and in Firefox."""

import shutil
import time
from datetime import timedelta

import pytest
from playwright.sync_api import expect, sync_playwright
from selenium.common.exceptions import StaleElementReferenceException, TimeoutException
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.wait import WebDriverWait
from sqlalchemy import delete, update

from harness.reading_room import NORMAL, PASSWORD, User, open_room, words
from rop_worker.ledger import SignedReading, SignInTries, Token, now
from tests.support.firefox import open_firefox
from tests.support.infants import visit
from tests.support.oidc import client_settings, serving_real_provider
from tests.support.pipeline import one_database

pytestmark = one_database
expect.set_options(timeout=30_000)
PEOPLE = {"ada": {"name": "Dr Ada", "groups": ["/readers"]}, "ben": {"name": "Dr Ben", "groups": ["/readers"]}}


@pytest.fixture
def room(pipeline):
    """A reading room that also signs in through the oidc-provider package."""
    settings = client_settings({"readers": "reader"})
    with (
        serving_real_provider(settings["web_url"], PEOPLE) as issuer,
        open_room(pipeline, oidc_issuer=issuer, **settings) as opened,
    ):
        yield opened


@pytest.fixture
def page(room):
    faults = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium") or pytest.skip("needs chromium"))
        page = browser.new_page(base_url=room.url)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Security Policy" in message.text and faults.append(message.text))
        yield page
    assert not faults


def use_hospital_account(page, person):
    page.get_by_role("link", name="Use your hospital account").click()
    expect(page.locator("h1")).to_have_text("Who are you?")
    page.locator("[name=login]").fill(person)
    page.keyboard.press("Enter")
    expect(page.locator("header")).to_contain_text(PEOPLE[person]["name"])
    page.wait_for_load_state()


def stored(page):
    return page.evaluate("JSON.stringify([sessionStorage, localStorage, history.state, location.href])").lower()


def test_in_chromium_the_next_person_is_asked_who_they_are_and_finds_no_search(page, room, pipeline):
    visit(pipeline, "A", 1), visit(pipeline, "B", 1)
    search, rows = page.get_by_label("Name or ID"), page.locator("a.row")
    page.goto("/?priority=routine&signed_too=on")
    use_hospital_account(page, "ada")
    assert page.url == f"{room.url}/?priority=routine&signed_too=on"

    search.fill("familyb")
    expect(rows).to_have_text(["FamilyB, Baby"])
    rows.click()
    expect(page.locator("h1")).to_have_text("FamilyB, Baby")
    page.go_back()
    expect(search).to_have_value("familyb")
    expect(rows).to_have_text(["FamilyB, Baby"])
    assert "familyb" not in page.evaluate("JSON.stringify([history.state, location.href])")
    page.get_by_role("link", name="Worklist").click()  # A new visit has no search.
    page.wait_for_url(f"{room.url}/")
    expect(rows).to_have_count(2)
    expect(search).to_have_value("")
    page.go_back()
    expect(rows).to_have_text(["FamilyB, Baby"])

    with pipeline.ledger.write() as session:  # As the idle limit does. The provider still remembers Ada.
        session.execute(delete(Token))
    search.press("End")
    search.press("Backspace")
    page.wait_for_url("**/sign-in?*")
    assert "family" not in stored(page)
    use_hospital_account(page, "ben")
    assert page.url == f"{room.url}/?priority=routine&signed_too=on"
    expect(search).to_have_value("")

    search.fill("familya")
    page.get_by_role("button", name="Sign out").click()
    expect(page.locator("h1")).to_have_text("Sign Dr Ben out?")
    page.get_by_role("button", name="Yes").click()
    page.wait_for_url(f"{room.url}/sign-in?*")
    assert "family" not in stored(page)
    assert not {"_session", "rop_session", "rop_id_token"} & {cookie["name"] for cookie in page.context.cookies()}


def test_a_provider_that_answers_from_the_last_persons_session_signs_nobody_in(room):
    user = User(room.url)
    asking = user.get("/sign-in/oidc", follow_redirects=True)
    assert "Dr Ada" in words(user.post(asking.url, data={"login": "ada"}, follow_redirects=True))
    user.cookies.delete("rop_session")
    time.sleep(3.1)  # Longer than what is allowed for rounding.
    address = user.get("/sign-in/oidc").headers["location"].replace("prompt=login", "")
    assert "did not ask who you are" in words(user.get(address, follow_redirects=True))
    assert user.get("/api/exams").status_code == 401


class Person:
    """Someone at Firefox."""

    def __init__(self, firefox):
        self.firefox = firefox

    def wait(self, condition):
        ignored = [StaleElementReferenceException]
        try:
            return WebDriverWait(self.firefox, 30, 0.05, ignored).until(lambda _: condition())
        except TimeoutException:
            pytest.fail(f"Firefox stayed at {self.firefox.current_url}, showing: {self.all('body')[0].text}")

    def all(self, selector):
        return self.firefox.find_elements(By.CSS_SELECTOR, selector)

    def find(self, selector):
        return self.wait(lambda: self.all(selector))[0]

    def sees(self, selector, text):
        self.wait(lambda: any(text in element.text for element in self.all(selector)))
        self.wait(lambda: self.firefox.execute_script("return document.readyState") == "complete")

    def tick(self, selector):
        """Click an input's label, since the input itself may be drawn as a button."""
        label = self.find(selector).find_element(By.XPATH, "ancestor::label")
        self.firefox.execute_script("arguments[0].scrollIntoView({block: 'center'})", label)  # From behind Sign.
        label.click()

    def sign_in(self, name):
        self.find("[name=name]").send_keys(name)
        self.find("[name=password]").send_keys(PASSWORD, Keys.ENTER)

    def goes_back_to_nothing(self, steps):
        for _ in range(steps):
            self.firefox.back()
            self.sees("h1", "Sign in")
            assert self.find("[name=password]").get_property("value") == ""
            assert "family" not in self.firefox.execute_script("return JSON.stringify(sessionStorage)").lower()


def test_in_firefox_a_reader_signs_in_signs_and_signs_out_and_back_shows_nothing(room, pipeline, monkeypatch):
    visit(pipeline, "A", 1), visit(pipeline, "B", 1)
    room.add("reader")
    for _ in range(5):
        User(room.url).post("/sign-in", data={"name": "reader", "password": "guess"})
    with pipeline.ledger.write() as session:
        session.execute(update(SignInTries).values(next_at=now() + timedelta(minutes=5)))

    with open_firefox(monkeypatch) as firefox:
        person = Person(firefox)
        firefox.get(f"{room.url}/?priority=routine")
        person.sign_in("reader")
        person.sees("[role=alert]", "Too many tries")
        with pipeline.ledger.write() as session:
            session.execute(delete(SignInTries))
        firefox.refresh()  # The right password was refused, and would now be accepted.
        person.goes_back_to_nothing(1)
        assert not pipeline.rows(Token)

        person.sign_in("reader")
        person.sees("h1", "Worklist")
        assert firefox.current_url == f"{room.url}/?priority=routine"
        person.find("[name=words]").send_keys("familyb")
        person.wait(lambda: len(person.all("a.row")) == 1)
        person.find("a.row").click()
        person.sees("h1", "FamilyB")
        firefox.back()
        person.wait(lambda: [row.text for row in person.all("a.row")] == ["FamilyB, Baby"])
        person.find("a.row").click()
        person.sees("h1", "FamilyB")

        for name, value in NORMAL.items():
            person.tick(f'[name="{name}"][value="{value}"]')
        person.find("#reading button.primary").click()
        person.wait(lambda: pipeline.rows(SignedReading) or person.all(".message.bad:not([hidden])"))
        if not pipeline.rows(SignedReading):  # Some images were not opened.
            person.tick("[name=confirmed]")
            person.find("#reading button.primary").click()
        person.sees("h1", "FamilyA")
        assert [row.reading["reader"] for row in pipeline.rows(SignedReading)] == ["Dr Reader"]

        person.find("header button").click()
        person.sees("h1", "Sign in")
        person.goes_back_to_nothing(3)

        person.find("a.primary").click()
        person.find("[name=login]").send_keys("ada", Keys.ENTER)
        person.sees("header", "Dr Ada")
        person.find("header button").click()
        person.sees("h1", "Sign Dr Ada out?")
        person.find("button").click()
        person.sees("h1", "Sign in")
        person.find("a.primary").click()
        person.sees("h1", "Who are you?")
