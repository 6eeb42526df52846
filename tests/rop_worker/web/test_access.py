import logging
import ssl
import subprocess
import sys
from datetime import timedelta

import httpx
import pytest
from fastapi.routing import iter_route_contexts
from sqlalchemy import text, update
from typer.testing import CliRunner

from harness.fake_grader import Shows
from harness.reading_room import NORMAL, PASSWORD, READING, User, open_room, words
from harness.tools import run
from rop_worker.cli import app
from rop_worker.config.settings import Settings, Unit
from rop_worker.config.web import Role
from rop_worker.ledger import Account, AuditEntry, Exam, Image, ListedNewborn, Token, open_ledger
from rop_worker.ledger.database import connect_ledger, migrate
from rop_worker.records.feed.newborns import dismiss
from rop_worker.records.writer import Actor
from rop_worker.text.errors import UserError
from rop_worker.web.access import Room
from rop_worker.web.app import create_app
from rop_worker.web.server import serving_pages
from tests.support.drawing import drawn, not_drawn
from tests.support.infants import adt, feed, visit
from tests.support.pipeline import one_database, open_pipeline

pytestmark = not_drawn

SIGNED_IN, KEEPERS, PUBLIC = set(Role), {"reader", "coordinator"}, None
EVERYONE, ON_ROUND = SIGNED_IN - {"imager"}, KEEPERS | {"imager"}
ROUTES = {
    "GET /sign-in": PUBLIC,
    "POST /sign-in": PUBLIC,
    "GET /sign-in/oidc": PUBLIC,
    "GET /sign-in/oidc/callback": PUBLIC,
    "GET /session": SIGNED_IN,
    "GET /": EVERYONE,
    "POST /": EVERYONE,
    "GET /exams/{exam_id}": EVERYONE,
    "POST /exams/{exam_id}/open": EVERYONE,
    "GET /exams/{exam_id}/images": EVERYONE,
    "GET /exams/{exam_id}/images/{image_id}/{frame}": EVERYONE,
    "GET /exams/{exam_id}/images/{image_id}/{frame}/preview": EVERYONE,
    "GET /exams/{exam_id}/files/{image_id}": EVERYONE,
    "GET /exams/{exam_id}/montages/{side}": EVERYONE,
    "GET /exams/{exam_id}/reports/{revision}": EVERYONE,
    "POST /exams/{exam_id}/draft": {"reader"},
    "POST /exams/{exam_id}/readings": {"reader"},
    "POST /exams/{exam_id}/discard": {"reader"},
    "POST /exams/{exam_id}/opinions": {"reader"},
    "GET /infants/{infant_id}/bedside-exams": {"reader"},
    "POST /infants/{infant_id}/bedside-exams": {"reader"},
    "POST /infants/{infant_id}/bedside-exams/draft": {"reader"},
    "POST /api/infants/{infant_id}/bedside-exams": {"reader"},
    "POST /api/exams/{exam_id}/opinion-requests": {"reader"},
    "POST /exams/{exam_id}/reassign": KEEPERS,
    "POST /exams/{exam_id}/withdraw": KEEPERS,
    "POST /exams/{exam_id}/confirm": KEEPERS,
    "POST /exams/{exam_id}/acknowledge": KEEPERS,
    "POST /exams/{exam_id}/retry": {"admin"},
    "GET /infants": EVERYONE,
    "POST /infants": EVERYONE,
    "POST /infants/enrol": KEEPERS,
    "POST /newborns/{newborn_id}/enrol": KEEPERS,
    "POST /newborns/{newborn_id}/dismiss": KEEPERS,
    "GET /infants/{infant_id}": EVERYONE,
    "POST /infants/{infant_id}/treatments": KEEPERS,
    "POST /infants/{infant_id}/details": KEEPERS,
    "POST /infants/{infant_id}/outcomes": KEEPERS,
    "POST /infants/{infant_id}/reopen": KEEPERS,
    "POST /infants/{infant_id}/whereabouts": KEEPERS,
    "POST /infants/{infant_id}/guardian": KEEPERS,
    "POST /infants/{infant_id}/bookings": KEEPERS,
    "POST /infants/{infant_id}/bookings/cancel": KEEPERS,
    "POST /infants/{infant_id}/calls": KEEPERS,
    "POST /infants/{infant_id}/missed-visits": KEEPERS,
    "POST /infants/{infant_id}/transfers": KEEPERS,
    "POST /infants/{infant_id}/take-back": KEEPERS,
    "POST /infants/{infant_id}/deferrals": {"reader"},
    "POST /infants/{infant_id}/close": KEEPERS,
    "POST /infants/{infant_id}/merge": KEEPERS,
    "POST /infants/{infant_id}/unmerge": KEEPERS,
    "GET /infants/{infant_id}/letter": KEEPERS,
    "GET /infants/{infant_id}/letter.pdf": KEEPERS,
    "GET /infants/{infant_id}/summary.pdf": KEEPERS,
    "GET /infants/{infant_id}/upload": ON_ROUND,
    "POST /api/infants/{infant_id}/images": ON_ROUND,
    "POST /api/exams/{exam_id}/sides": ON_ROUND,
    "GET /orders/{infant_id}": SIGNED_IN,
    "POST /orders/{infant_id}/acknowledge": ON_ROUND,
    "GET /api/orders": SIGNED_IN,
    "POST /api/infants/{infant_id}/acknowledgements": ON_ROUND,
    "GET /round": ON_ROUND,
    "POST /round": ON_ROUND,
    "GET /round/{infant_id}": ON_ROUND,
    "GET /round/{infant_id}/tiles": ON_ROUND,
    "GET /round/{infant_id}/images/{image_id}/{frame}": ON_ROUND,
    "POST /round/{infant_id}/finish": ON_ROUND,
    "GET /api/exams/{exam_id}/views": SIGNED_IN,
    "GET /programme": EVERYONE,
    "GET /programme.csv": EVERYONE,
    "GET /programme/infants": EVERYONE,
    "GET /operations": {"admin"},
    "POST /operations/give-up": {"admin"},
    "GET /api/exams": EVERYONE,
    "GET /api/exams/{exam_id}": EVERYONE,
    "POST /api/exams/{exam_id}/readings": {"reader"},
    "POST /sign-out": SIGNED_IN,
}
UNITS = {"north": Unit(callers=["NORTH"]), "south": Unit(callers=["SOUTH"])}


def test_every_route_is_in_the_table():
    routes = iter_route_contexts(create_app(Room(Settings(), None, None, None, {}, None)).routes)
    assert {f"{method} {route.path}" for route in routes for method in route.methods or ()} == set(ROUTES)


@drawn
def test_every_route_against_every_role_and_unit(settings, pool):
    with (
        open_pipeline(settings.model_copy(update={"units": UNITS}), pool) as pipeline,
        open_room(pipeline) as room,
    ):
        visit(pipeline, "SECRET", 1, Shows.STAGE_THREE, caller="NORTH")
        (exam,), image = pipeline.rows(Exam), pipeline.rows(Image)[0]
        ids = {"exam_id": exam.id, "infant_id": exam.infant_id, "image_id": image.id}
        feed(pipeline, adt("A01", "SECRET-LISTED", "PV1|1|I|NICU", sender="NORTH"))
        ids["newborn_id"] = pipeline.rows(ListedNewborn)[0].id
        with pipeline.ledger.write() as session:  # A settled entry stays, so each role finds it.
            dismiss(session, Actor("test"), session.get_one(ListedNewborn, ids["newborn_id"]))
        users = {(role, unit): room.user(f"{role}-{unit}", role, [unit]) for role in Role for unit in UNITS}
        stranger = User(room.url)

        for route, allowed in ROUTES.items():
            method, path = route.format(**ids, frame=1, side="R", revision=1).split()
            answer = stranger.request(method, path, headers={"Accept": "*/*"})
            assert "SECRET" not in answer.text
            if allowed is PUBLIC:
                continue
            assert answer.status_code == 401, route
            for (role, unit), user in users.items():
                if method == "POST" and role in allowed:
                    assert user.post(path).status_code == 403, f"{route} needs no CSRF token"
                answer = user.request(method, path, headers={"X-CSRF-Token": user.csrf})
                assert answer.headers["cache-control"] == "no-store"
                assert answer.headers["content-security-policy"].startswith("default-src 'none'")
                if (route, role) == ("GET /", "imager"):
                    assert answer.headers["location"] == "/round"
                elif role not in allowed:
                    assert answer.status_code == 403, (route, role)
                elif unit == "south":
                    assert (answer.status_code == 404) == ("{" in route), (route, role)
                    assert b"SECRET" not in answer.content
                elif "montages" not in route:  # The fake grader's views cannot be joined.
                    assert answer.status_code in (200, 204, 303, 422), (route, role)


@one_database
def test_roles_add_up_and_each_keeps_to_its_own_units(settings, pool):
    with (
        open_pipeline(settings.model_copy(update={"units": UNITS}), pool) as pipeline,
        open_room(pipeline) as room,
    ):
        visit(pipeline, "N", 1, caller="NORTH")
        visit(pipeline, "S", 1, Shows.STAGE_THREE, caller="SOUTH")
        north, south = sorted(pipeline.rows(Exam), key=lambda exam: exam.unit)
        image = next(image for image in pipeline.rows(Image) if image.exam_id == south.id)
        feed(pipeline, adt("A01", "LISTED", "PV1|1|I|NICU", sender="SOUTH"))
        (newborn,) = pipeline.rows(ListedNewborn)
        user = room.user()
        with pipeline.ledger.write() as session:
            session.execute(update(Account).values(roles={"reader": ["north"], "admin": ["north"], "viewer": []}))

        for route, allowed in ROUTES.items():
            if "{" in route and "viewer" not in allowed:
                ids = {"exam_id": south.id, "infant_id": south.infant_id, "image_id": image.id, "frame": 1}
                method, path = route.format(**ids, newborn_id=newborn.id).split()
                answer = user.request(method, path, headers={"X-CSRF-Token": user.csrf})
                is_unknown_to_it = allowed == ON_ROUND or "newborns" in route
                assert answer.status_code == (404 if is_unknown_to_it else 403), route
        assert user.get("/operations").status_code == 200
        assert 'id="reading"' not in user.get(f"/exams/{south.id}").text
        assert f"/infants/{south.infant_id}/details" not in user.get(f"/infants/{south.infant_id}").text
        assert "choose one of your units" in words(user.submit("/infants/enrol", unit="south", patient_id="X")).lower()
        assert "No infant in your units" in words(user.submit(f"/infants/{north.infant_id}/merge", other="S"))
        assert user.sign(north.id, NORMAL).headers["location"] == "/?done=signed"  # Not on to the south's exam.


def test_an_account_from_before_it_could_have_several_roles_keeps_its_role_units_and_tokens(settings):
    settings.data_dir.mkdir(exist_ok=True)
    with connect_ledger(settings, create=True) as ledger, ledger.alter() as connection:
        migrate(connection, "0007")
        connection.execute(text("""INSERT INTO accounts VALUES ('ada', 'Dr Ada', 'READER', '["north"]', 'hash')"""))
        connection.execute(text("INSERT INTO accounts VALUES ('oidc:ben', 'Ben', 'ADMIN', '[]', NULL)"))
        connection.execute(text("INSERT INTO tokens VALUES ('digest', 'ada', false, '2027-01-01', '2027-01-01')"))
        connection.execute(text("INSERT INTO tokens VALUES ('session', 'oidc:ben', true, '2027-01-01', '2027-01-01')"))
    with open_ledger(settings, upgrade=True) as ledger, ledger.read() as session:
        ada = session.get(Token, "digest").account
        assert (ada.full_name, ada.roles, ada.password_hash) == ("Dr Ada", {"reader": ["north"]}, "hash")
        assert session.get(Account, "oidc:ben").roles == {"admin": []}
        assert session.get(Token, "session") is None  # Nobody checked that its sign-in was fresh.


@one_database
def test_an_image_is_served_only_under_its_own_exam(pipeline, room):
    ours, _ = visit(pipeline, "A", 1), visit(pipeline, "B", 1)
    reader, theirs = room.user(), pipeline.rows(Image)[-1]
    assert reader.get(f"/exams/{ours()['id']}/images/{theirs.id}/1").status_code == 404
    assert reader.get(f"/exams/{theirs.exam_id}/images/{theirs.id}/1").status_code == 200


@one_database
def test_a_session_ends_when_idle_though_its_page_updates_itself(pipeline, room):
    reader = room.user()

    def wait(minutes):
        (token,) = pipeline.rows(Token)
        with pipeline.ledger.write() as session:
            session.execute(update(Token).values(used_at=token.used_at - timedelta(minutes=minutes)))

    for headers, status in (({}, 200), ({"X-Unattended": "1"}, 303)):
        wait(10)
        assert reader.get("/", headers=headers).status_code == 200
        wait(10)
        assert reader.get("/infants").status_code == status
    assert reader.get("/infants").headers["location"] == "/sign-in?next=/infants"


@one_database
def test_a_copied_cookie_is_worthless_after_signing_out(room):
    reader = room.user()
    cookie = {"Cookie": f"rop_session={reader.cookies['rop_session']}"}
    assert User(room.url).get("/api/exams", headers=cookie).status_code == 200
    reader.submit("/sign-out")
    assert User(room.url).get("/api/exams", headers=cookie).status_code == 401


@one_database
def test_requests_from_another_site_or_of_great_size_are_refused(room):
    room.add("reader")
    user, right = User(room.url), {"name": "reader", "password": PASSWORD}
    assert user.post("/sign-in", data=right, headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert user.post("/sign-in", data=right | {"more": "x" * 70_000}).status_code == 413
    assert "httponly" in user.post("/sign-in", data=right).headers["set-cookie"].lower()


def test_accounts_and_tokens_from_the_command_line(pipeline, room, rop):
    url = pipeline.settings.database_url
    env = {"ROP_DATA_DIR": str(pipeline.settings.data_dir), "ROP_DATABASE_URL": url and url.get_secret_value()}

    def add(password, *more):
        arguments = ["user", "add", "ada", "--role", "reader", "--full-name", "Dr Ada", "--password-stdin", *more]
        return CliRunner().invoke(app, arguments, input=f"{password}\n", env=env)

    def status(token):
        return User(room.url).get("/api/exams", headers={"Authorization": f"Bearer {token.strip()}"}).status_code

    assert "at least 8" in str(add("short").exception)
    assert "no unit 'east'" in str(add(PASSWORD, "--unit", "east").exception)
    assert add(PASSWORD).exit_code == 0
    assert "already" in str(add(PASSWORD).exception)
    assert pipeline.rows(Account)[0].password_hash.startswith("$argon2id$")
    assert rop("user", "list") == "ada  reader  all units  Dr Ada\n"
    assert add(PASSWORD, "--replace", "--role", "Admin").output == "ada  reader, admin  all units  Dr Ada\n"
    for ending in (
        lambda: rop("user", "revoke", "ada"),
        lambda: add(PASSWORD, "--replace"),
        lambda: rop("user", "remove", "ada"),
    ):
        token = rop("user", "token", "ada")
        assert status(token) == 200
        assert token.strip() not in [row.digest for row in pipeline.rows(Token)]
        ending()
        assert status(token) == 401


@one_database
@drawn
def test_views_and_changes_are_audited_and_the_log_names_nobody(pipeline, room, caplog):
    caplog.set_level(logging.DEBUG, "rop_worker")
    exam_id, reader = visit(pipeline, "SECRET", 1)()["id"], room.user()
    described = reader.get(f"/api/exams/{exam_id}").json()
    for path in (described["report"], *(image["url"] + "/preview" for image in described["images"])):
        assert reader.get(path).status_code == 200
    reader.post(f"/api/exams/{exam_id}/readings", json=READING, headers={"X-CSRF-Token": reader.csrf})
    reader.submit("/sign-out")
    assert [
        (entry.action, entry.what, entry.exam_id) for entry in pipeline.rows(AuditEntry) if entry.peer == "reader"
    ] == [
        ("signed-in", "reading room", None),
        ("viewed", "worklist", None),
        ("viewed", "exam", exam_id),
        ("viewed", "revision 1 pdf", exam_id),
        ("viewed", "images", exam_id),
        ("signed", "revision 1", exam_id),
        ("signed-out", "reading room", None),
    ]
    assert exam_id in caplog.text
    assert "SECRET" not in caplog.text


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"web_host": "0.0.0.0"}, "off loopback the reading room needs TLS"),
        ({"web_proxy": True, "web_url": "http://rop.invalid"}, "web_proxy needs web_url"),
        ({"web_tls": True}, "web_tls needs tls_certificate"),
        ({"oidc_issuer": "https://id.invalid"}, "needs oidc_client_id, oidc_client_secret, oidc_groups, web_url"),
    ],
)
def test_unsafe_settings_stop_the_start(tmp_path, given, message):
    with pytest.raises(UserError, match=message), serving_pages(Settings(data_dir=tmp_path, **given)):
        pass


@one_database
def test_with_tls_the_cookie_is_only_for_https(pipeline, tmp_path):
    certificate, key = tmp_path / "web.pem", tmp_path / "web.key"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=rop -addext"
    run("openssl", *request.split(), "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key)
    with open_room(pipeline, web_tls=True, tls_certificate=certificate, tls_key=key) as room:
        room.add("reader")
        trusting = {"verify": ssl.create_default_context(cafile=certificate), "trust_env": False}
        form = {"name": "reader", "password": PASSWORD}
        answer = httpx.post(f"{room.url.replace('http', 'https')}/sign-in", data=form, **trusting)
    assert "; secure" in answer.headers["set-cookie"].lower()


def test_the_reading_room_loads_neither_the_model_nor_the_broker():
    imports = "import sys, rop_worker.cli.service.running, rop_worker.web.server"
    code = f"{imports}; print({{'torch', 'celery'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
