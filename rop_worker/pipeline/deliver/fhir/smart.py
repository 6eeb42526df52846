"""SMART Backend Services: an assertion that is signed with our key buys a token that lasts some minutes."""

import json
import re
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import httpx
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from joserfc import jwt
from joserfc.jwk import ECKey, RSAKey

from reports.fhir import Json
from rop_worker.config.destinations import Destination
from rop_worker.pipeline.deliver.fhir.exchange import exchange
from rop_worker.text.errors import UserError

_ASSERTION_SECONDS = 240  # SMART allows five minutes, by the server's clock.
_ACCEPT_JSON = {"Accept": "application/json"}


class SmartAuthorization:
    """Gets one server's tokens, and keeps each until shortly before it expires."""

    def __init__(self, destination: Destination, base: str, key_file: Path, scopes: Sequence[str]) -> None:
        """Raises UserError if the key cannot be read."""
        self._destination = destination
        self._base = base
        self._key_file = key_file
        self._scope = destination.options.get("scope", " ".join(scopes)).replace("+", " ")
        self._header = ""
        self._valid_until = 0.0
        _signing_key(key_file)

    def header(self, client: httpx.Client) -> str:
        """Return the value of the Authorization header. Raises UserError if no token is granted."""
        if time.monotonic() >= self._valid_until:
            granted = self._request_token(client, self._token_endpoint(client))
            self._header = f"Bearer {granted['access_token']}"
            self._valid_until = time.monotonic() + 0.9 * float(granted.get("expires_in", _ASSERTION_SECONDS))
        return self._header

    def forget_token(self) -> None:
        """Have the next request get a new token."""
        self._valid_until = 0

    def _token_endpoint(self, client: httpx.Client) -> str:
        status, content = exchange(client, "GET", f"{self._base}/.well-known/smart-configuration", headers=_ACCEPT_JSON)
        if status != 200:
            raise UserError(f"HTTP {status} for .well-known/smart-configuration")
        endpoint = json.loads(content)["token_endpoint"]
        if self._destination.uses_tls and httpx.URL(endpoint).scheme != "https":
            raise UserError("the server names a token endpoint without TLS")
        return endpoint

    def _request_token(self, client: httpx.Client, endpoint: str) -> Json:
        form = {
            "grant_type": "client_credentials",
            "scope": self._scope,
            "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
            "client_assertion": self._assertion(endpoint),
        }
        status, content = exchange(client, "POST", endpoint, headers=_ACCEPT_JSON, data=form)
        if status == 200:
            return json.loads(content)
        fault = f"no token was granted: HTTP {status}"
        error_code = re.search(rb'"error"\s*:\s*"([a-z_]{1,30})"', content)
        if error_code:
            fault += f" {error_code[1].decode()}"
        raise UserError(fault)

    def _assertion(self, endpoint: str) -> str:
        key = _signing_key(self._key_file)
        options = self._destination.options
        algorithm = "RS384" if isinstance(key, RSAKey) else "ES384"
        header = {"alg": algorithm, "kid": options.get("key_id") or key.thumbprint()}
        claims = {
            "iss": options["client_id"],
            "sub": options["client_id"],
            "aud": endpoint,
            "exp": int(time.time()) + _ASSERTION_SECONDS,
            "jti": uuid.uuid4().hex,
        }
        return jwt.encode(header, claims, key, algorithms=[algorithm])


def _signing_key(path: Path) -> RSAKey | ECKey:
    """Read the key afresh, so that it can be changed while the service runs. Raises UserError."""
    with suppress(OSError, ValueError, TypeError, UnsupportedAlgorithm):
        pem = path.read_bytes()
        key = load_pem_private_key(pem, password=None)
        if isinstance(key, rsa.RSAPrivateKey):
            return RSAKey.import_key(pem)
        if isinstance(key, ec.EllipticCurvePrivateKey) and isinstance(key.curve, ec.SECP384R1):
            return ECKey.import_key(pem)
    raise UserError("client_key must name a readable PEM file with an RSA or P-384 private key and no passphrase")
