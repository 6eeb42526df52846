"""Whose certificates each connection trusts, with real TLS on loopback and a made-up public authority."""

import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import anyio
import certifi
import httpx
import pytest
from pydantic import SecretStr
from starlette.requests import Request

from dicom_node import Disposition
from dicom_node.tls import client_context, server_context
from harness.servers.certificates import Authority
from harness.servers.contacts import MailServer
from rop_worker.config.destinations import Destination
from rop_worker.config.settings import Settings
from rop_worker.pipeline.deliver.channels import open_channel
from rop_worker.pipeline.notify.contacts import contacts_of
from rop_worker.pipeline.notify.trust import also_trusting
from rop_worker.pipeline.receive.access import listener_tls
from rop_worker.text.errors import UserError
from rop_worker.web.sign_in.provider import Provider, SignInRefused
from tests.support.oidc import client_settings


@pytest.fixture(scope="module")
def identities(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trust")
    return {name: Authority(folder, f"{name}-root").issue(name) for name in ("public", "private", "stranger")}


@pytest.fixture(autouse=True)
def public_root(identities, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(identities["public"].ca))


class _Handler(BaseHTTPRequestHandler):
    """Its one answer will do for a FHIR search, a sign-in provider's discovery and a webhook."""

    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.end_headers()
        url = f"https://127.0.0.1:{self.server.server_port}"
        self.wfile.write(json.dumps({"type": "searchset", "issuer": url, "authorization_endpoint": url}).encode())

    do_GET = do_POST


@contextmanager
def serving(context):
    with HTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def trusted(identities, reaches):
    """The names of the servers that `reaches` gets through to."""
    names = set()
    for name, identity in identities.items():
        with serving(server_context(identity.certificate, identity.key)) as address:
            if reaches(address):
                names.add(name)
    return names


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://{address}", {"private", "public"}),
        ("fhir+https://{address}", {"private", "public"}),
        ("https://{address}?ca={ca}", {"private"}),
        ("fhir+https://{address}?ca={ca}", {"private"}),
        ("hl7+tls://{address}", {"private"}),
    ],
)
def test_a_web_destination_keeps_the_public_roots_unless_it_names_its_own(identities, url, expected):
    ca = identities["private"].ca

    def reaches(address):
        channel = open_channel(Destination.parse(url.format(address=address, ca=ca)), Settings(tls_ca=ca))
        return channel.probe().disposition is Disposition.DELIVERED

    assert trusted(identities, reaches) == expected


def test_the_sign_in_provider_may_be_public_or_private(identities):
    def reaches(address):
        client = client_settings({"readers": "reader"})
        settings = Settings(tls_ca=identities["private"].ca, oidc_issuer=f"https://{address}", **client)
        try:
            return anyio.run(Provider(settings).begin_sign_in, Request({"type": "http", "session": {}}))
        except SignInRefused:
            return False

    assert trusted(identities, reaches) == {"private", "public"}


def notified(identities, url):
    (contact,) = contacts_of(Settings(notify=(SecretStr(url),)), "")
    with also_trusting(identities["private"].ca):
        return contact.send("A title", "A body")


def test_mail_gains_no_authority_but_the_hospitals(identities):
    with also_trusting(identities["private"].ca):
        assert len(ssl.create_default_context().get_ca_certs()) == 2


def test_a_webhook_may_be_public_or_private(identities):
    assert trusted(identities, lambda address: notified(identities, f"jsons://{address}")) == {"private", "public"}


@pytest.mark.parametrize(("name", "is_sent"), [("private", True), ("public", True), ("stranger", False)])
def test_a_mail_relay_may_be_public_or_private(identities, name, is_sent):
    with MailServer(server_context(identities[name].certificate, identities[name].key)) as mail:
        assert notified(identities, mail.url("first").replace("mailto:", "mailtos:")) is is_sent
        assert len(mail.take()) == is_sent
    assert len(ssl.create_default_context().get_ca_certs()) == 1


def callers_let_in(identities, **authorities):
    """The DICOM and HL7 ports share this context."""
    ours = identities["private"]
    identity = {"tls_certificate": ours.certificate, "tls_key": ours.key}
    context = listener_tls(Settings(listen_tls=True, require_client_certificate=True, **identity, **authorities))
    names = set()
    with serving(context) as address:
        for name, caller in identities.items():
            shown = client_context(caller.certificate, caller.key, ours.ca)
            try:
                httpx.get(f"https://{address}", verify=shown, trust_env=False)
            except httpx.TransportError:
                continue
            names.add(name)
    return names


def test_only_the_callers_own_authority_vouches_for_a_caller(identities):
    private, other = identities["private"].ca, identities["stranger"].ca
    assert callers_let_in(identities, tls_ca=private) == {"private"}
    assert callers_let_in(identities, tls_ca=other, tls_caller_ca=private) == {"private"}
    with pytest.raises(UserError, match="needs the CA file"):
        callers_let_in(identities)


def test_a_public_root_that_was_pasted_into_the_file_vouches_for_no_caller(identities, tmp_path, monkeypatch):
    public = identities["public"].ca
    monkeypatch.setattr(certifi, "where", lambda: str(public))
    (tmp_path / "both.crt").write_text(public.read_text() + identities["private"].ca.read_text())
    both, private = tmp_path / "both.crt", identities["private"].ca
    assert callers_let_in(identities, tls_ca=both, tls_caller_ca=private) == {"private"}
    for ca in (both, public):
        with pytest.raises(UserError, match="holds public authorities"):
            callers_let_in(identities, tls_ca=ca)
