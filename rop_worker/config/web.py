"""The reading room's settings."""

from enum import StrEnum
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, Field, SecretStr

from rop_worker.config.values import Number, Port


class Role(StrEnum):
    """What an account may do. An account with several roles may do what any of them allows."""

    READER = "reader"
    COORDINATOR = "coordinator"
    ADMIN = "admin"
    VIEWER = "viewer"
    IMAGER = "imager"  # Sees only the round, and no diagnosis.


def _origin(url: str) -> str:
    if not url:
        return ""
    parts = urlsplit(url)
    if not (parts.scheme in ("http", "https") and parts.hostname and parts.path in ("", "/")):
        raise ValueError("it must look like https://HOST or https://HOST:PORT, without a path")
    return f"{parts.scheme}://{parts.netloc}"


def _grant(grant: str) -> str:
    if grant.partition(":")[0] not in list(Role):
        raise ValueError(f"a group gives ROLE or ROLE:UNIT, and the roles are {', '.join(Role)}")
    return grant


class WebSettings(BaseModel):
    """The part of `Settings` for the pages and for signing in."""

    web_port: Port | None = None
    web_host: str = "127.0.0.1"
    web_url: Annotated[str, AfterValidator(_origin)] = ""  # The address at which users open it.
    web_tls: bool = False
    web_proxy: bool = False
    web_idle_minutes: Annotated[float, Field(gt=0, le=720), Number] = 15

    oidc_issuer: str = ""
    oidc_client_id: str = ""
    oidc_client_secret: SecretStr | None = None
    oidc_scope: str = "openid profile email"
    oidc_groups_claim: str = "groups"
    oidc_groups: dict[str, Annotated[str, AfterValidator(_grant)]] = {}
