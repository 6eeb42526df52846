"""An OIDC provider on loopback, with the code flow and PKCE, that issues whatever claims a test gives it."""

import hashlib
import json
import secrets
import threading
import time
from base64 import b64encode, urlsafe_b64encode
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

from joserfc import jwt
from joserfc.jwk import RSAKey


class Provider(HTTPServer):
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
        token = jwt.encode({"alg": "RS256", "kid": "1"}, usual | claims, key or self.key)
        self.codes[code] = asked["code_challenge"], token
        return f"{asked['redirect_uri']}?code={code}&state={asked['state']}"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = self.server.url
        endpoints = {"authorization_endpoint": f"{url}/in", "token_endpoint": f"{url}/token", "jwks_uri": f"{url}/keys"}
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
