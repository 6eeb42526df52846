"""Every setting, from a command's options, `ROP_*` variables and one TOML file, in that order of precedence."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict

from rop_clinical import DEFAULT_MIN_VIEWS
from rop_worker.errors import UserError
from rop_worker.grading.results import OperatingPoint

_PREFIX = "ROP_"
_CONFIG_VARIABLE = "ROP_CONFIG"
_NOT_SETTINGS = ("ROP_TEST_", "ROP_SECRET_")  # The second is for a destination's password_env and token_env.
_PATHS = (
    "data_dir",
    "model",
    "tls_certificate",
    "tls_key",
    "tls_ca",
    "database_url_file",
    "broker_url_file",
    "logo",
    "advice",
    "roster",
)


def _split(value: object) -> object:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def _split_urls(value: object) -> object:
    """A comma inside a URL's options separates nothing."""
    if not isinstance(value, str):
        return value
    return [part.strip() for part in re.split(r",(?=[^,?&=]*://)", value.strip(", ")) if part.strip()]


def _lower(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


# Importing dicom_node takes most of a second, which a command that names no DICOM node need not spend.


def _ae_title(title: str) -> str:
    from dicom_node.addresses import checked_ae_title

    return checked_ae_title(title)


def _callers(callers: tuple[str, ...]) -> tuple[str, ...]:
    from dicom_node import AllowedCaller

    for caller in callers:
        AllowedCaller.parse(caller)
    return callers


def _destinations(urls: tuple[str, ...]) -> tuple[str, ...]:
    from rop_worker.config.destinations import Destination

    destinations: dict[str, Destination] = {}
    for destination in map(Destination.parse, urls):
        if destinations.setdefault(destination.address, destination) != destination:
            raise ValueError(f"{destination.address} is named twice, with different options")
    return tuple(map(str, destinations.values()))


def _redis_url(url: SecretStr) -> SecretStr:
    with suppress(ValueError):  # Its message could quote part of the password.
        parts = urlsplit(url.get_secret_value())
        named = parts.scheme in ("redis", "rediss") and parts.hostname and parts.port != 0
        if named and re.fullmatch(r"/?\d*", parts.path):
            return url
    raise ValueError("it must look like redis://:PASSWORD@HOST:PORT/NUMBER, or rediss://... for TLS")


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("a number is needed")
    return value


def _default_data_dir() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share").expanduser().absolute() / "rop-worker"


_AnyCase = BeforeValidator(_lower)
_Path = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
_List = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)]
_Number = BeforeValidator(_not_boolean)  # pydantic would read true as 1.
_Port = Annotated[int, Field(ge=1, le=65535), _Number]
_Seconds = Annotated[float, Field(gt=0, le=86_400), _Number]


class Settings(BaseSettings):
    """docs/configuration.md describes each of these."""

    model_config = SettingsConfigDict(
        env_prefix=_PREFIX, env_ignore_empty=True, extra="forbid", frozen=True, validate_default=False
    )

    data_dir: _Path = Field(default_factory=_default_data_dir)
    database_url: SecretStr | None = None
    database_url_file: _Path | None = None
    broker_url_file: _Path | None = None
    broker_url: Annotated[SecretStr, AfterValidator(_redis_url)] | None = None
    min_free_megabytes: Annotated[int, Field(ge=0), _Number] = 500
    retention_days: Annotated[float, Field(gt=0, le=36_500), _Number] | None = None

    host: str = "127.0.0.1"
    port: _Port = 11112
    ae_title: Annotated[str, AfterValidator(_ae_title)] = "ROP"
    allowed_callers: Annotated[_List, AfterValidator(_callers)] = ()
    backfill_callers: Annotated[_List, AfterValidator(_callers)] = ()
    quiet_seconds: Annotated[float, Field(ge=0, le=86_400), _Number] = 60
    hold_seconds: _Seconds = 900

    listen_tls: bool = False
    require_client_certificate: bool = False
    tls_certificate: _Path | None = None
    tls_key: _Path | None = None
    tls_ca: _Path | None = None

    model: _Path | None = None
    operating_point: Annotated[OperatingPoint, _AnyCase] = OperatingPoint.BALANCED
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$"), _AnyCase] = "auto"
    threads: Annotated[int, Field(ge=1), _Number] | None = None
    min_views: Annotated[int, Field(ge=1), _Number] = DEFAULT_MIN_VIEWS
    frame_timeout_seconds: _Seconds = 60

    role: Annotated[Literal["grade", "deliver", "both"], _AnyCase] = "both"
    task_timeout_seconds: _Seconds = 300

    site_name: str = ""
    time_zone: ZoneInfo | None = None
    logo: _Path | None = None
    advice: _Path | None = None
    roster: _Path | None = None
    paper: Annotated[Literal["a4", "letter"], _AnyCase] = "a4"
    send_to: Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split_urls), AfterValidator(_destinations)] = ()
    max_retry_seconds: _Seconds = 30
    commitment_seconds: _Seconds = 600

    http_host: str = "127.0.0.1"
    http_port: _Port = 9112
    log_level: Annotated[Literal["debug", "info", "warning", "error"], _AnyCase] = "info"
    log_format: Annotated[Literal["text", "json"], _AnyCase] = "text"


def load_settings(config_file: Path | None = None, **overrides: Any) -> Settings:
    """Read and check the settings. An override of None is an option that was not given."""
    if config_file is None and os.environ.get(_CONFIG_VARIABLE):
        config_file = Path(os.environ[_CONFIG_VARIABLE])
    _refuse_unknown_variables()
    in_file = {} if config_file is None else _read_file(config_file)
    in_environment = EnvSettingsSource(Settings)()
    given = {name: value for name, value in overrides.items() if value is not None}
    try:
        return Settings(**(_with_secrets(in_file) | _with_secrets(in_environment) | given))
    except ValidationError as error:
        fault = error.errors()[0]
        name = str(fault["loc"][0])
        if name in given:
            where = f"--{name.replace('_', '-')}"
        elif f"{name}_file" in in_environment | in_file and name not in in_environment:
            where = f"{name}_file"
        elif name in in_environment:
            where = _PREFIX + name.upper()
        else:
            where = f"{name} in {config_file}"
        raise UserError(f"{where}: {fault['msg'].removeprefix('Value error, ')}") from None


def _with_secrets(values: dict[str, Any]) -> dict[str, Any]:
    """With the URLs that these values name by their files."""
    secrets = {}
    for name in ("database_url", "broker_url"):
        if isinstance(file := values.get(f"{name}_file"), str | Path):
            if name in values:
                raise UserError(f"give {name} or {name}_file, not both")
            try:
                secrets[name] = Path(file).expanduser().read_text(encoding="utf-8-sig").strip()
            except (OSError, UnicodeDecodeError):
                raise UserError(f"the file that {name}_file names cannot be read as text") from None
    return values | secrets


def _read_file(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UserError(f"cannot read the settings in {path}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{path} is not valid TOML: {error}") from None
    for key in values:
        if key not in Settings.model_fields:
            raise UserError(f"unknown setting {key} in {path}{_hint(key.lower(), Settings.model_fields)}")
    for key in _PATHS:  # The file means the same from whichever folder a command is run.
        if isinstance(values.get(key), str):
            values[key] = path.parent / Path(values[key]).expanduser()
    return values


def _refuse_unknown_variables() -> None:
    known = [_CONFIG_VARIABLE, *(_PREFIX + name.upper() for name in Settings.model_fields)]
    for variable in map(str.upper, os.environ):
        if variable.startswith(_PREFIX) and variable not in known and not variable.startswith(_NOT_SETTINGS):
            raise UserError(f"unknown setting {variable} in the environment{_hint(variable, known)}")


def _hint(name: str, known: Iterable[str]) -> str:
    closest = difflib.get_close_matches(name, list(known), n=1, cutoff=0.7)
    return f"; did you mean {closest[0]}?" if closest else ""
