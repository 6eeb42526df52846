"""The reading room on a loopback port, and its users."""

import html
import re
from contextlib import contextmanager

import httpx

from harness.tools import free_port
from rop_worker.config.web import Role
from rop_worker.web.accounts import issue_token, save_account
from rop_worker.web.server import serving_pages

PASSWORD = "correct horse"
NORMAL = {"R.stage": "0", "R.plus": "normal", "L.stage": "0", "L.plus": "normal", "decision": "re-image"}
STAGE_TWO = {"stage": 2, "zone": "II", "plus": "normal"}
READING = {"revision": 1, "eyes": {"R": STAGE_TWO, "L": {"stage": 0, "plus": "normal"}}, "decision": "re-image"}


class User(httpx.Client):
    """A browser without scripts."""

    csrf = ""

    def __init__(self, url):
        super().__init__(base_url=url, headers={"Accept": "text/html"}, trust_env=False, verify=False, timeout=60)

    def submit(self, path, fields=None, **more):
        return self.post(path, data={"csrf": self.csrf, **(fields or {}), **more})

    def sign(self, exam_id, fields, **more):
        state = hidden(self.get(f"/exams/{exam_id}"), "state")
        return self.submit(f"/exams/{exam_id}/readings", {"state": state, **fields}, **more)

    def sign_confirming(self, exam_id, fields, **more):
        """Sign through the form, and tick the box if it asks."""
        answer = self.sign(exam_id, fields, **more)
        if 'name="confirmed"' not in answer.text:
            return answer
        return self.sign(exam_id, fields, confirmed=hidden(answer, "confirmed"), **more)

    def post_confirming(self, path, body):
        """Sign through the API, and send back any warnings as confirmed."""
        answer = self.post(path, json=body)
        if answer.status_code == 422 and "warnings" in answer.json():
            return self.post(path, json=body | {"confirmed": answer.json()["warnings"]})
        return answer


class Room:
    def __init__(self, settings, ledger):
        self.settings = settings
        self.ledger = ledger
        self.url = f"http://127.0.0.1:{settings.web_port}"

    def add(self, name, role=None, units=()):
        with self.ledger.write() as session:
            return save_account(session, name, f"Dr {name.title()}", [Role(role or name)], units, PASSWORD)

    def user(self, name="reader", role=None, units=()):
        self.add(name, role, units)
        user = User(self.url)
        assert user.post("/sign-in", data={"name": name, "password": PASSWORD}).status_code == 303
        user.csrf = hidden(user.get("/", follow_redirects=True), "csrf")
        return user

    def program(self, name="reader", role=None, units=()):
        account = self.add(name, role, units)
        client = User(self.url)
        with self.ledger.write() as session:
            client.headers = {"Authorization": f"Bearer {issue_token(session, account, is_session=False)}"}
        return client


@contextmanager
def open_room(pipeline, **changes):
    settings = pipeline.settings.model_copy(update={"web_port": free_port(), **changes})
    with serving_pages(settings):
        yield Room(settings, pipeline.ledger)


def hidden(response, name):
    return html.unescape(re.search(rf'name="{name}" value="([^"]*)"', response.text)[1])


def ticked(response):
    return set(re.findall(r'name="([^"]+)" value="([^"]+)" checked', response.text))


def words(response):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", response.text)).split())
