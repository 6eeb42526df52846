"""The hospital's OIDC provider: asking it for a fresh sign-in, reading who that was, and ending its session."""

import logging
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fastapi import Request, Response

from dicom_node.tls import client_context
from reports.wording import one_line
from rop_worker.config.settings import Settings
from rop_worker.config.web import Role
from rop_worker.text.errors import describe
from rop_worker.web.sign_in.refusals import SignInRefusal, SignInRefused

log = logging.getLogger(__name__)

FLOW_SECONDS = 600  # How long a person may take at the provider.
_ROUNDING_SECONDS = 2  # A token's times are whole seconds.
_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)


@dataclass(frozen=True)
class Identity:
    """A person who has just signed in at the provider."""

    subject: str  # The provider's id for them, which may mean nothing to a reader.
    full_name: str  # Empty if the provider gave none.
    roles: dict[str, list[str]]  # As in Account.roles.
    has_too_many_groups: bool  # The provider left them out.
    id_token: str


class Provider:
    """The provider in the settings. The flow's state is in the request's session, so any replica can finish it."""

    def __init__(self, settings: Settings) -> None:
        from authlib.integrations.starlette_client import OAuth  # Slow to load.

        assert settings.oidc_client_secret
        self._settings = settings
        self._client: Any = OAuth().register(
            "hospital",
            client_id=settings.oidc_client_id,
            client_secret=settings.oidc_client_secret.get_secret_value(),
            server_metadata_url=f"{settings.oidc_issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={
                "scope": settings.oidc_scope,
                "code_challenge_method": "S256",
                "verify": client_context(ca=settings.tls_ca, trust_system=True),
            },
        )

    async def begin_sign_in(self, request: Request) -> Response:
        """Send the browser to sign in afresh, whoever the provider remembers. Raises SignInRefused.

        `prompt` asks for that, and `max_age` obliges the provider to say when it happened. A `max_age` of 0 would do
        both, but some providers then refuse even a sign-in that is a second old.
        """
        request.session["began_at"] = time.time()
        callback = f"{self._settings.web_url}/sign-in/oidc/callback"
        try:
            return await self._client.authorize_redirect(request, callback, prompt="login", max_age=FLOW_SECONDS)
        except Exception as error:  # noqa: BLE001 - Authlib passes on whatever HTTP, JSON or JOSE raises.
            log.warning("the OIDC provider could not be asked for a sign-in: %s", describe(error))
            raise SignInRefused(SignInRefusal.PROVIDER_FAILED) from None

    async def finish_sign_in(self, request: Request) -> Identity:
        """Exchange the code that the browser came back with for who signed in. Raises SignInRefused."""
        try:
            tokens = await self._client.authorize_access_token(request)
            claims = tokens["userinfo"]
            began_at = request.session.pop("began_at")
        except Exception as error:  # noqa: BLE001 - As above.
            log.warning("a sign-in through the OIDC provider failed: %s", describe(error))
            raise SignInRefused(SignInRefusal.PROVIDER_FAILED) from None
        _require_fresh(claims, time.time() - began_at)
        return Identity(
            subject=claims["sub"],
            full_name=_full_name(claims),
            roles=_roles(claims, self._settings),
            has_too_many_groups=_has_too_many_groups(claims, self._settings.oidc_groups_claim),
            id_token=tokens["id_token"],
        )

    async def sign_out_address(self, id_token: str | None) -> str | None:
        """Return the address at which a browser ends its session with the provider, if the provider has one."""
        try:
            if not (await self._client.load_server_metadata()).get("end_session_endpoint"):
                return None
            logout = await self._client.create_logout_url(
                post_logout_redirect_uri=f"{self._settings.web_url}/sign-in",
                id_token_hint=id_token,
                client_id=self._settings.oidc_client_id,
            )
        except Exception as error:  # noqa: BLE001 - As above.
            log.warning("the OIDC provider could not be asked to end its session: %s", describe(error))
            return None
        return logout["url"]


def _require_fresh(claims: Mapping[str, Any], seconds_away: float) -> None:
    """Refuse a sign-in from before we asked for one. A provider may ignore `prompt`, and a person can delete it.

    Two spans are compared, each measured on one clock, so the provider's clock need not agree with ours.
    """
    if not claims.get("auth_time"):
        log.warning("a sign-in was refused: have the OIDC provider put auth_time in its ID token")
        raise SignInRefused(SignInRefusal.NO_SIGN_IN_TIME)
    if claims["iat"] - claims["auth_time"] > seconds_away + _ROUNDING_SECONDS:
        log.warning("a sign-in was refused: the OIDC provider answered from an earlier session, despite prompt=login")
        raise SignInRefused(SignInRefusal.NOT_FRESH)


def _full_name(claims: Mapping[str, Any]) -> str:
    """Return the name to print on a report, or "". Some providers fill `name` with an id when they know no better."""
    name = _text(claims, "name")
    if not _is_name(name, claims["sub"]) and _text(claims, "family_name"):
        name = f"{_text(claims, 'given_name')} {_text(claims, 'family_name')}".strip()
    return name[:64] if _is_name(name, claims["sub"]) else ""


def _is_name(text: str, subject: str) -> bool:
    has_letters = any(character.isalpha() for character in text)
    return has_letters and text != subject and not _UUID.search(text)


def _text(claims: Mapping[str, Any], claim: str) -> str:
    value = claims.get(claim)
    return one_line(value) if isinstance(value, str) else ""


def _roles(claims: Mapping[str, Any], settings: Settings) -> dict[str, list[str]]:
    """Return every role that any of the person's groups gives, each with its units. No units means all of them."""
    groups = claims.get(settings.oidc_groups_claim) or []
    if not isinstance(groups, list):
        groups = [groups]
    granted: dict[str, set[str]] = {role: set() for role in Role}
    for group, grant in settings.oidc_groups.items():
        # Keycloak gives a group's path. All of it must match, since /students/readers is not /readers.
        if group in groups or f"/{group}" in groups:
            role, _, unit = grant.partition(":")
            granted[role].add(unit)
    roles = {}
    for role, units in granted.items():
        if units:
            roles[role] = [] if "" in units else sorted(units)
    return roles


def _has_too_many_groups(claims: Mapping[str, Any], groups_claim: str) -> bool:
    """Whether the token only says where the groups can be fetched, as Entra's does for over 200 groups."""
    if groups_claim in claims:
        return False
    return groups_claim in (claims.get("_claim_names") or {})
