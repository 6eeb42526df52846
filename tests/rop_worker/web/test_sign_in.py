"""Who a sign-in lets in, where it leads, and what a failure says."""

import re
import time
from urllib.parse import parse_qs, urlsplit

import pytest
from joserfc.jwk import RSAKey
from sqlalchemy import delete, update
from sqlalchemy.exc import OperationalError

from harness.reading_room import NORMAL, PASSWORD, READING, User, hidden, open_room, words
from rop_worker.config.settings import Unit
from rop_worker.ledger import Account, AuditEntry, Ledger, SignInTries, Token, now
from rop_worker.web.accounts import author_in_words
from rop_worker.web.sign_in.addresses import own_page
from tests.support.infants import visit
from tests.support.oidc import Provider, client_settings
from tests.support.pipeline import one_database

GROUPS = {
    "staff": "viewer",
    "eyes-north": "reader:north",
    "eyes/south": "reader:south",
    "/it": "admin",
    "all": "reader",
}
ADA = {"sub": "7f3k", "name": "Dr Ada", "groups": ["all"]}
RIGHT = {"name": "reader", "password": PASSWORD}


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def hospital(pipeline, provider):
    """A reading room that signs in through the provider."""
    units = {"north": Unit(callers=["NORTH"]), "south": Unit(callers=["SOUTH"])}
    with open_room(pipeline, units=units, oidc_issuer=provider.url, **client_settings(GROUPS)) as room:
        yield room


def through(provider, user, claims, **options):
    """Sign in at the provider, and return the page that this ends on."""
    asked = user.get("/sign-in/oidc", params={"next": "/infants?unit=north"}).headers["location"]
    return user.get(provider.approve(asked, claims, **options), follow_redirects=True)


def is_signed_in(user):
    return user.get("/session").status_code == 204


def silence(monkeypatch, method):
    def fail(*_, **__):
        raise OperationalError("", None, Exception())

    monkeypatch.setattr(Ledger, method, fail)


def test_guessing_is_slowed_and_no_refusal_is_a_page_that_could_be_sent_again(pipeline, room, monkeypatch):
    room.add("reader")
    user = User(room.url)

    def refusal(form):
        answer = user.post("/sign-in?next=/infants", data=form)
        assert answer.status_code == 303
        assert form["name"] not in answer.headers["location"]
        assert not is_signed_in(user)
        shown = user.get(answer.headers["location"])
        assert 'action="/sign-in?next=/infants"' in shown.text
        return words(shown)

    for name in ("nobody", "reader"):
        for _ in range(5):
            assert "The name or the password is wrong." in refusal({"name": name, "password": "guess"})
        assert "Too many tries under this name. Wait " in refusal({"name": name, "password": PASSWORD})
    with pipeline.ledger.write() as session:
        session.execute(update(SignInTries).values(next_at=now()))
    with monkeypatch.context() as patch:
        silence(patch, "write")
        assert "because of a fault here" in refusal(RIGHT)
    assert user.post("/sign-in?next=/infants", data=RIGHT | {"name": "Reader "}).headers["location"] == "/infants"
    assert "nobody" not in {entry.peer for entry in pipeline.rows(AuditEntry)}
    assert "Wait a few minutes" in words(user.get("/sign-in?refused=too-many-tries&wait=call+us"))


@pytest.mark.parametrize(
    ("wanted", "reached"),
    [
        ("/?unit=north&priority=urgent", "/?unit=north&priority=urgent"),
        ("/programme.csv?unit=NICU+%26+SCBU", "/programme.csv?unit=NICU+%26+SCBU"),
        ("/infants?words=Smith&done=signed", "/infants"),
        ("/infants?unit=" + "x" * 600, "/infants"),
        ("/sign-in/oidc", "/"),
        ("//elsewhere.invalid", "/"),
        ("/\\elsewhere.invalid?a=b", "/"),
        ("https://elsewhere.invalid/", "/"),
    ],
)
def test_a_sign_in_leads_only_to_our_own_pages(wanted, reached):
    assert own_page(wanted) == reached


@one_database
def test_the_next_sign_in_ends_the_last_and_its_open_tabs_are_told(pipeline, room):
    user = room.user()
    room.add("viewer")
    user.post("/sign-in", data={"name": "viewer", "password": PASSWORD})
    assert [token.account_name for token in pipeline.rows(Token)] == ["viewer"]
    assert user.get("/session", headers={"X-CSRF-Token": user.csrf}).status_code == 403


@one_database
def test_only_a_true_token_from_a_fresh_sign_in_begins_a_session(pipeline, provider, hospital):
    ada, other = User(hospital.url), User(hospital.url)
    asked = ada.get("/sign-in/oidc").headers["location"]
    assert parse_qs(urlsplit(asked).query).keys() >= {"prompt", "max_age"}
    assert "did not succeed" in words(other.get(provider.approve(asked, ADA), follow_redirects=True))
    assert "did not succeed" in words(through(provider, ada, ADA, key=RSAKey.generate_key(2048, {"kid": "1"})))
    for wrong in ({"nonce": "old"}, {"aud": "another"}, {"iss": "https://id.invalid"}, {"exp": 1}, {"auth_time": "x"}):
        assert "did not succeed" in words(through(provider, ada, ADA | wrong)), wrong
    assert "add auth_time" in words(through(provider, ada, ADA | {"auth_time": None}))
    for clock in (0, 100):  # The provider's may be ahead.
        moment = int(time.time()) + clock
        refused = through(provider, ada, ADA | {"iat": moment, "auth_time": moment - 30})
        assert "did not ask who you are" in words(refused)
    assert "next=/infants%3Funit%3Dnorth" in refused.text
    assert not pipeline.rows(Account)

    behind = int(time.time()) - 100
    assert through(provider, ada, ADA | {"iat": behind, "auth_time": behind}).url.raw_path == b"/infants?unit=north"
    other.post("/sign-in", data={"name": "oidc:7f3k", "password": ""})
    assert (is_signed_in(ada), is_signed_in(other)) == (True, False)


@one_database
def test_groups_give_the_roles_and_their_units(pipeline, provider, hospital):
    ada, other = User(hospital.url), User(hospital.url)
    for groups, roles in (
        ("staff", {"viewer": []}),
        (["/eyes-north", "/eyes/south", "/it"], {"reader": ["north", "south"], "admin": []}),
        (["/staff", "/students/all", "/south", "it"], {"viewer": []}),
        (["eyes-north", "all"], {"reader": []}),
        (["staff", "eyes-north"], {"reader": ["north"], "viewer": []}),
    ):
        shown = through(provider, ada, ADA | {"groups": groups})
        assert [account.roles for account in pipeline.rows(Account)] == [roles]
    assert "Dr Ada, reader, viewer" in words(shown)

    left_out = {"sub": ADA["sub"], "name": "Dr Ada", "_claim_names": {"groups": "src1"}}
    assert "you are in so many groups" in words(through(provider, other, left_out))
    assert (is_signed_in(ada), len(pipeline.rows(Account))) == (False, 1)
    through(provider, ada, ADA)
    assert "None of your groups" in words(through(provider, other, ADA | {"groups": ["porters"]}))
    assert (is_signed_in(ada), len(pipeline.rows(Account))) == (False, 0)


@one_database
def test_nobody_signs_without_a_name(pipeline, provider, hospital):
    exam_id, user = visit(pipeline, "A", 1)()["id"], User(hospital.url)

    def sign(names):
        shown = through(provider, user, {"sub": "7f3k", "groups": ["all"], **names})
        headers = {"X-CSRF-Token": hidden(shown, "csrf")}
        return words(shown), user.post(f"/api/exams/{exam_id}/readings", json=READING, headers=headers).status_code

    uuid = "0760b6cf-170e-4a14-91b3-4b78e0739963"
    for names in ({"email": "e1234@example.org"}, {"name": "7f3k"}, {"name": uuid}, {"name": " 1234 "}, {"name": [1]}):
        said, status = sign(names)
        assert "gave no name to print" in said, names
        assert "Enrol an infant" in said
        assert "7f3k" not in said
        assert status == 403
    said, status = sign({"name": uuid, "given_name": "Ada", "family_name": "Okafor"})
    assert ("gave no name" in said, status) == (False, 201)
    with pipeline.ledger.read() as session:
        authors = [author_in_words(session, name) for name in ("oidc:7f3k", "oidc:gone", "ben")]
    assert authors == ["Ada Okafor", "A hospital account", "ben"]


@one_database
@pytest.mark.parametrize("offers_sign_out", [True, False])
def test_signing_out_goes_on_to_the_provider_only_for_its_accounts_and_if_it_offers(
    provider, hospital, offers_sign_out
):
    provider.offers_sign_out = offers_sign_out
    user = User(hospital.url)
    many_groups = ["all", *(f"group {number}" for number in range(400))]  # The token does not fit in a cookie.
    answer = user.submit("/sign-out", csrf=hidden(through(provider, user, ADA | {"groups": many_groups}), "csrf"))
    assert not is_signed_in(user)
    if offers_sign_out:
        assert f"url={provider.url}/out?" in answer.text
        assert "client_id=rop" in answer.text
        assert "id_token_hint" not in answer.text
    else:
        assert answer.headers["location"] == "/sign-in"
    assert hospital.user().submit("/sign-out").headers["location"] == "/sign-in"


@one_database
def test_an_error_page_keeps_the_navigation_and_says_what_did_not_happen(pipeline, room, monkeypatch):
    exam = f"/exams/{visit(pipeline, 'A', 1)()['id']}"
    reader, viewer = room.user(), room.user("viewer")
    for answer, status, said in (
        (reader.get("/nowhere"), 404, "This page was not opened There is no such page."),
        (reader.get(f"{exam}/withdraw"), 405, "There is no such page."),
        (reader.get("/operations"), 403, "This page was not opened This is for the role admin."),
        (viewer.submit(f"{exam}/withdraw"), 403, "Nothing was changed"),
        (reader.submit(f"{exam}/readings", NORMAL, csrf="old"), 403, "Nothing was signed This form is from an earlier"),
        (reader.submit(f"{exam}/readings", comment="x" * 70_000), 413, "Nothing was signed"),
        (reader.submit("/sign-out", csrf="old"), 403, "You were not signed out"),
    ):
        assert answer.status_code == status
        assert said in words(answer)
        assert re.search("Worklist Infants (Round )?Programme Dr", words(answer))
    assert "Programme" not in words(User(room.url).get("/nowhere"))

    with monkeypatch.context() as patch:
        silence(patch, "read")
        answer = reader.submit(f"{exam}/readings", NORMAL)
    assert "Worklist Infants Round Programme" in words(answer)
    assert "Your reading may not have been signed The ledger does not answer." in words(answer)
    assert f'href="{exam}"' in answer.text

    with pipeline.ledger.write() as session:
        session.execute(delete(Token))
    answer = reader.get(reader.submit(f"{exam}/readings", NORMAL).headers["location"])
    assert "nothing was signed or changed" in words(answer)
    assert f'action="/sign-in?next={exam}"' in answer.text
