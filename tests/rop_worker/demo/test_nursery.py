import re
from io import BytesIO

from PIL import Image

from harness.reading_room import NORMAL, User, hidden, words
from rop_worker.config.web import Role
from rop_worker.demo import nursery
from rop_worker.demo.service import Service
from tests.support.letters import pages_of


def test_the_nursery_is_open_to_each_role_with_its_history_and_montages(monkeypatch, capsys):
    seen = {}
    users = {}

    def look(_service):
        said = capsys.readouterr().out
        for role, password in re.findall(r"(\w+) +password (\w+)", said):
            user = users[role] = User(re.search(r"http://\S+", said)[0])
            seen[role] = user.post("/sign-in", data={"name": role, "password": password}).headers["location"]
        assert "Cot 1 SYNTHETIC, Amara" in words(users["imager"].get("/round"))
        user = users["reader"]
        (exam,) = user.get("/api/exams").json()
        assert (exam["priority"], exam["flags"]) == ("urgent", [])
        assert "review, signed R Stage 2, zone II" in words(user.get(f"/exams/{exam['id']}"))
        plain, marked = (user.get(f"/exams/{exam['id']}/montages/R?overlays={on}").content for on in (False, True))
        assert Image.open(BytesIO(plain)).size == Image.open(BytesIO(marked)).size == (960, 720)
        assert plain != marked
        user.csrf = hidden(user.get(f"/exams/{exam['id']}"), "csrf")
        assert user.sign_confirming(exam["id"], NORMAL).status_code == 303
        (letter,) = pages_of(users["coordinator"].get(f"/infants/{exam['record']}/letter.pdf").content)
        assert "Where Demo eye clinic Our phone +44 20 7946 0000" in letter

    monkeypatch.setattr(nursery, "_NURSERY", nursery._NURSERY[:1])
    monkeypatch.setattr(Service, "wait_until_interrupted", look)
    nursery.run_nursery()
    assert seen == dict.fromkeys(Role, "/")
