"""Every setting, from a command's options, `ROP_*` variables and one TOML file, in that order of precedence."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterable
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, ConfigDict, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict

from rop_clinical import DEFAULT_MIN_VIEWS, Guideline
from rop_worker.config.hospital import HospitalSettings, UnitContacts
from rop_worker.config.values import (
    AeTitle,
    AnyCase,
    Approvals,
    Callers,
    FilePath,
    Number,
    Phone,
    Place,
    Port,
    RedisUrl,
    Seconds,
    SendTo,
)
from rop_worker.config.web import WebSettings
from rop_worker.grading.results import OperatingPoint
from rop_worker.text.errors import UserError

_PREFIX = "ROP_"
_CONFIG_VARIABLE = "ROP_CONFIG"
_NOT_SETTINGS = ("ROP_TEST_", "ROP_SECRET_")  # The second is for a destination's password_env and token_env.
_PATHS = (
    "data_dir",
    "model",
    "tls_certificate",
    "tls_key",
    "tls_ca",
    "tls_caller_ca",
    "database_url_file",
    "broker_url_file",
    "logo",
    "advice",
    "roster",
    "letters",
    "watch_folder",
)


def _default_data_dir() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share").expanduser().absolute() / "rop-worker"


class Unit(UnitContacts):
    """A neonatal unit's own settings. It takes the site's for any that it omits, except `send_to` and `roster`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    callers: Callers = ()  # A unit that only imports its photographs has none.
    issuer: str = ""
    send_to: SendTo = ()
    roster: FilePath | None = None
    watch_folder: FilePath | None = None
    site_name: str | None = None
    logo: FilePath | None = None
    advice: FilePath | None = None
    guideline: Annotated[Guideline, AnyCase] | None = None
    time_zone: ZoneInfo | None = None
    letter_phone: Phone | None = None
    letter_place: Place | None = None
    letter_language: Annotated[str, AnyCase] | None = None
    letters: FilePath | None = None
    approved_letters: Approvals | None = None


def _distinct_units(units: dict[str, Unit]) -> dict[str, Unit]:
    callers: list[str] = []
    for unit in units.values():
        callers += set(unit.callers)
    if len(callers) > len(set(callers)):
        raise ValueError("a caller is in two units")
    if not all(re.fullmatch(r"[\w-]{1,40}", name) for name in units):
        raise ValueError("a unit's name is made of letters, digits and hyphens")
    return units


class Settings(WebSettings, HospitalSettings, BaseSettings):
    """All the settings of a site. docs/configuration.md describes each one."""

    model_config = SettingsConfigDict(
        env_prefix=_PREFIX, env_ignore_empty=True, extra="forbid", frozen=True, validate_default=False
    )

    data_dir: FilePath = Field(default_factory=_default_data_dir)
    database_url: SecretStr | None = None
    database_url_file: FilePath | None = None
    broker_url_file: FilePath | None = None
    broker_url: RedisUrl | None = None
    min_free_megabytes: Annotated[int, Field(ge=0), Number] = 500
    retention_days: Annotated[float, Field(gt=0, le=36_500), Number] | None = None

    host: str = "127.0.0.1"
    port: Port = 11112
    ae_title: AeTitle = "ROP"
    allowed_callers: Callers = ()
    backfill_callers: Callers = ()
    worklist_callers: Callers = ()
    watch_folder: FilePath | None = None
    quiet_seconds: Annotated[float, Field(ge=0, le=86_400), Number] = 60
    hold_seconds: Seconds = 900

    listen_tls: bool = False
    require_client_certificate: bool = False
    tls_certificate: FilePath | None = None
    tls_key: FilePath | None = None
    tls_ca: FilePath | None = None
    tls_caller_ca: FilePath | None = None

    model: FilePath | None = None
    operating_point: Annotated[OperatingPoint, AnyCase] = OperatingPoint.BALANCED
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$"), AnyCase] = "auto"
    threads: Annotated[int, Field(ge=1), Number] | None = None
    min_views: Annotated[int, Field(ge=1), Number] = DEFAULT_MIN_VIEWS
    frame_timeout_seconds: Seconds = 60

    role: Annotated[Literal["grade", "deliver", "both"], AnyCase] = "both"
    task_timeout_seconds: Seconds = 300

    site_name: str = ""
    time_zone: ZoneInfo | None = None
    logo: FilePath | None = None
    advice: FilePath | None = None
    roster: FilePath | None = None
    paper: Annotated[Literal["a4", "letter"], AnyCase] = "a4"
    guideline: Annotated[Guideline, AnyCase] | None = None
    letter_phone: Phone | None = None
    letter_place: Place | None = None
    letter_language: Annotated[str, AnyCase] = "en"
    letters: FilePath | None = None
    approved_letters: Approvals = ()
    units: Annotated[dict[str, Unit], AfterValidator(_distinct_units)] = {}
    blind_share: Annotated[float, Field(ge=0, le=1), Number] = 0
    send_to: SendTo = ()
    max_retry_seconds: Seconds = 30
    commitment_seconds: Seconds = 600

    http_host: str = "127.0.0.1"
    http_port: Port = 9112
    log_level: Annotated[Literal["debug", "info", "warning", "error"], AnyCase] = "info"
    log_format: Annotated[Literal["text", "json"], AnyCase] = "text"

    def check_unit(self, name: str) -> None:
        """Raise UserError unless a unit has this name."""
        if name not in self.units:
            raise UserError(f"there is no unit {name!r} in the settings")

    def of_unit(self, name: str) -> Self:
        """The settings as they apply to one unit. The unit with no name is that of all other callers."""
        if not name:
            return self
        if name not in self.units:  # It has been removed from the settings, and the ledger still has its infants.
            return self.model_copy(update={"send_to": (), "roster": None})
        unit = self.units[name]
        own = {key: value for key, value in unit if value is not None and key in type(self).model_fields}
        return self.model_copy(update=own | {"roster": unit.roster})

    @property
    def unit_names(self) -> tuple[str, ...]:
        """The name of every unit, beginning with the empty name of those who are in none."""
        return "", *self.units

    @property
    def all_send_to(self) -> tuple[str, ...]:
        """The destinations of every unit."""
        urls: list[str] = []
        for name in self.unit_names:
            urls += self.of_unit(name).send_to
        return tuple(dict.fromkeys(urls))

    @property
    def watched_folders(self) -> dict[str, Path]:
        """Each watched folder, by its unit. The site's is for the infants who are in no unit."""
        folders = {"": self.watch_folder} | {name: unit.watch_folder for name, unit in self.units.items()}
        return {name: folder for name, folder in folders.items() if folder}

    def today(self, unit: str = "") -> date:
        """The date in a unit's time zone."""
        return self.local_time(datetime.now(UTC), unit).date()

    def local_time(self, moment: datetime, unit: str) -> datetime:
        """A moment in a unit's time zone."""
        own = self.units[unit].time_zone if unit in self.units else None
        return moment.astimezone(own or self.time_zone)

    def guideline_of(self, unit: str) -> Guideline | None:
        """A unit's guideline, or else the site's."""
        own = self.units[unit].guideline if unit in self.units else None
        return own or self.guideline

    def issuer_of(self, unit: str) -> str:
        """The issuer of a unit's patient IDs, for those that name none."""
        return self.units[unit].issuer if unit in self.units else ""


def load_settings(config_file: Path | None = None, **overrides: Any) -> Settings:
    """Read and check the settings. An override of None is an option that was not given."""
    if config_file is None and os.environ.get(_CONFIG_VARIABLE):
        config_file = Path(os.environ[_CONFIG_VARIABLE])
    _refuse_unknown_variables()
    in_file = {} if config_file is None else _read_file(config_file)
    in_environment = EnvSettingsSource(Settings)()
    given = {name: value for name, value in overrides.items() if value is not None}
    try:
        settings = Settings(**(_with_secrets(in_file) | _with_secrets(in_environment) | given))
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
        if name == "units":
            where += "".join(f": {part}" for part in fault["loc"][1:3])  # The unit, and its setting.
        raise UserError(f"{where}: {fault['msg'].removeprefix('Value error, ')}") from None
    if len({url.partition("?")[0] for url in settings.all_send_to}) < len(settings.all_send_to):
        raise UserError("units that share a destination must give it the same options")
    if settings.blind_share and not (settings.web_url or settings.web_port):
        raise UserError("blind_share needs the reading room, since a blind exam's report waits for its signature")
    _refuse_overlapping_folders(settings)
    return settings


def _refuse_overlapping_folders(settings: Settings) -> None:
    """Files in two watched folders would be imported for two infants, and our own would be imported again."""
    watched = [Path(os.path.normpath(folder)) for folder in settings.watched_folders.values()]
    for number, folder in enumerate(watched):
        for other in (Path(os.path.normpath(settings.data_dir)), *watched[:number]):
            if folder.is_relative_to(other) or other.is_relative_to(folder):
                raise UserError(f"watch_folder {folder} must be apart from data_dir and from every other watch_folder")


def _with_secrets(values: dict[str, Any]) -> dict[str, Any]:
    """Add the URLs that are kept in files, as `database_url_file` and `broker_url_file` name them."""
    secrets = {}
    for name in ("database_url", "broker_url"):
        file = values.get(f"{name}_file")
        if isinstance(file, str | Path):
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
    tables = [values]
    if isinstance(values.get("units"), dict):
        tables += [unit for unit in values["units"].values() if isinstance(unit, dict)]
    for table in tables:
        for key in _PATHS:  # The file means the same from whichever folder a command is run.
            if isinstance(table.get(key), str):
                table[key] = path.parent / Path(table[key]).expanduser()
    return values


def _refuse_unknown_variables() -> None:
    known = [_CONFIG_VARIABLE, *(_PREFIX + name.upper() for name in Settings.model_fields)]
    for variable in map(str.upper, os.environ):
        if variable.startswith(_PREFIX) and variable not in known and not variable.startswith(_NOT_SETTINGS):
            raise UserError(f"unknown setting {variable} in the environment{_hint(variable, known)}")


def _hint(name: str, known: Iterable[str]) -> str:
    closest = difflib.get_close_matches(name, list(known), n=1, cutoff=0.7)
    return f"; did you mean {closest[0]}?" if closest else ""
