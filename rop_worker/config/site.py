"""What a site adds to every report: its name, logo, paper, time zone, advice and roster."""

import tomllib
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from typing import Annotated, Self
from zoneinfo import ZoneInfo

from PIL import Image, ImageOps
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, ValidationError

from reports import Paper
from rop_clinical import DEFAULT_ADVICE, DEFAULT_MIN_VIEWS, AdviceTable, FollowUp, Plus, Priority, Stage, Zone
from rop_worker.config.settings import Settings
from rop_worker.text.errors import UserError

_LOGO_PIXELS = (600, 150)  # Over 400 dpi as printed.


@dataclass(frozen=True)
class Site:
    """One unit's settings for its reports, with the files that they name already read."""

    name: str
    paper: Paper
    logo: bytes | None
    advice: AdviceTable
    roster: Path | None  # Read for each report, since the ward edits it while the service runs.
    min_views: int = DEFAULT_MIN_VIEWS
    time_zone: ZoneInfo | None = None  # None is the machine's.

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """Read the logo and the advice. Raises UserError if either is faulty."""
        return cls(
            settings.site_name,
            Paper(settings.paper),
            read_logo(settings.logo) if settings.logo else None,
            advice_of(settings),
            settings.roster,
            settings.min_views,
            settings.time_zone,
        )


def advice_of(settings: Settings) -> AdviceTable:
    """The site's advice, or the default, with its guideline. Raises UserError if the file is faulty."""
    table = read_advice(settings.advice) if settings.advice else DEFAULT_ADVICE
    return replace(table, preset=settings.guideline)


def read_logo(path: Path) -> bytes:
    """The picture as a PNG of a size to print."""
    try:
        with Image.open(path, formats=("PNG", "JPEG")) as image:
            logo = ImageOps.exif_transpose(image).convert("RGBA")
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        why = getattr(error, "strerror", None) or "it is not a whole PNG or JPEG picture of a usual size"
        raise UserError(f"cannot read the logo {path}: {why}") from None
    logo.thumbnail(_LOGO_PIXELS)
    file = BytesIO()
    logo.save(file, "PNG")
    return file.getvalue()


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


_Sentence = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
_OneOrMore = BeforeValidator(_listed)


class _FollowUp(BaseModel):
    model_config = ConfigDict(extra="forbid")

    text: _Sentence
    days: Annotated[int, Field(ge=0, le=365, strict=True)] | None = None
    stage: Annotated[frozenset[Stage], _OneOrMore, Field(min_length=1)] = frozenset(Stage)
    zone: Annotated[frozenset[Zone], _OneOrMore, Field(min_length=1)] = frozenset(Zone)
    plus: Annotated[frozenset[Plus], _OneOrMore, Field(min_length=1)] = frozenset(Plus)


class _AdviceFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    guideline: _Sentence
    priority: dict[Priority, _Sentence]
    follow_up: list[_FollowUp] = []


def read_advice(path: Path) -> AdviceTable:
    """A site's advice from its TOML file."""
    try:
        file = _AdviceFile.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        rows = (FollowUp(row.text, row.stage, _with_posterior(row.zone), row.plus, row.days) for row in file.follow_up)
        return AdviceTable(file.guideline, file.priority, tuple(rows))
    except OSError as error:
        raise UserError(f"cannot read the advice in {path}: {error.strerror}") from None
    except ValidationError as error:
        fault = error.errors()[0]
        where = " ".join(str(part + 1) if isinstance(part, int) else part for part in fault["loc"][:3])
        raise UserError(f"the advice in {path}: {where.removesuffix(' [key]')}: {fault['msg']}") from None
    except ValueError as error:
        raise UserError(f"the advice in {path}: {error}") from None


def _with_posterior(zones: frozenset[Zone]) -> frozenset[Zone]:
    """Advice for zone II also holds for its posterior part."""
    if Zone.TWO in zones:
        return zones | {Zone.POSTERIOR_TWO}
    return zones
