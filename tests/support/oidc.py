"""Two OIDC providers on loopback: a stand-in that issues whatever claims a test gives it, and a real one."""

import hashlib
import json
import secrets
import subprocess
import threading
import time
from base64 import b64encode, urlsafe_b64encode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest
from joserfc import jwt
from joserfc.jwk import RSAKey
from pydantic import SecretStr

from harness.servers.ehr import MODULES
from harness.tools import free_port, require


def client_settings(groups):
    """The reading room's settings for either provider, but for its address."""
    port = free_port()
    client = {"oidc_client_id": "rop", "oidc_client_secret": SecretStr("secret"), "oidc_groups": groups}
    return {"web_port": port, "web_url": f"http://127.0.0.1:{port}", **client}


@contextmanager
def serving_real_provider(room_url, people):
    """Run the oidc-provider package with each person's claims, and yield its address."""
    if not (MODULES / "oidc-provider").is_dir():
        pytest.skip("oidc-provider is not installed: scripts/test-tools installs it")
    command = [require("node"), Path(__file__).with_suffix(".mjs"), MODULES, room_url, json.dumps(people)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process.stdout.readline().strip()  # It ends with its input.


class Provider(HTTPServer):
    offers_sign_out = False

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.codes = f"http://127.0.0.1:{self.server_port}", {}
        self.key = RSAKey.generate_key(2048, {"kid": "1"})
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def approve(self, address, claims, key=None):
        """Sign someone in at the address that the client sent them to. Returns the address that they go back to."""
        asked, code, now = dict(parse_qsl(urlsplit(address).query)), secrets.token_hex(), int(time.time())
        usual = {"iss": self.url, "aud": asked["client_id"], "nonce": asked["nonce"], "iat": now, "exp": now + 60}
        token = jwt.encode({"alg": "RS256", "kid": "1"}, usual | {"auth_time": now} | claims, key or self.key)
        self.codes[code] = asked["code_challenge"], token
        return f"{asked['redirect_uri']}?code={code}&state={asked['state']}"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = self.server.url
        endpoints = {"authorization_endpoint": f"{url}/in", "token_endpoint": f"{url}/token", "jwks_uri": f"{url}/keys"}
        if self.server.offers_sign_out:
            endpoints["end_session_endpoint"] = f"{url}/out"
        keys = {"keys": [self.server.key.as_dict(private=False)]}
        self._answer(keys if self.path == "/keys" else {"issuer": url, **endpoints})

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        challenge, token = self.server.codes.pop(form["code"])
        assert urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).decode()[:-1] == challenge
        assert self.headers["Authorization"] == f"Basic {b64encode(b'rop:secret').decode()}"
        self._answer({"access_token": "unused", "token_type": "Bearer", "id_token": token})

    def _answer(self, value):
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())
