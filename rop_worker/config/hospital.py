"""The settings of the patient feed, of fetching from a PACS and of notifications."""

import re
from datetime import time
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, SecretStr
from pydantic_settings import NoDecode

from rop_worker.config.values import Number, Port, Words


def _split_contacts(value: object) -> object:
    """Split a list of URLs where a new one begins, and not at a comma between the recipients of one."""
    if not isinstance(value, str):
        return value
    return [url for url in re.split(r"[,\s]+(?=[\w+-]+://)", value.strip(", \r\n")) if url]


def checked_archive(url: str) -> str:
    """The URL of a PACS that can be queried. Raises ValueError."""
    from rop_worker.config.destinations import Destination, Way  # Slow to load.

    if url.strip().lower().startswith(("dicom", "http")):
        destination = Destination.parse(url)
        if destination.way in (Way.DIMSE, Way.WEB):
            return str(destination)
    raise ValueError("write a PACS as dicom://AE@HOST:PORT, dicom+tls://AE@HOST:PORT or https://HOST/dicom-web")


def _time_of_day(value: object) -> object:
    """Read a time as people write it. pydantic would read 8 as seconds after midnight, and refuse 8:00."""
    if isinstance(value, time):
        return value
    written = re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)(:00)?", str(value).strip())
    if not written:
        raise ValueError('write a time of day, such as "08:00"')
    return time(int(written[1]), int(written[2]))


Contacts = Annotated[tuple[SecretStr, ...] | None, NoDecode, BeforeValidator(_split_contacts)]  # Apprise URLs.
Minutes = Annotated[float, Field(gt=0, le=1440), Number]


class UnitContacts(BaseModel):
    """Whom a unit's notifications go to, and which PACS has its earlier exams."""

    notify: Contacts = None
    ward: Contacts = None
    escalate_to: Contacts = None
    coordinator: Contacts = None
    earlier_exams_from: Annotated[str, AfterValidator(checked_archive)] | None = None


class HospitalSettings(UnitContacts):
    """The part of `Settings` for the patient feed, fetching and notifications."""

    hl7_port: Port | None = None
    neonatal_wards: Words = ()
    pull_by_move: bool = False
    repeat_minutes: Minutes = 15
    escalate_minutes: Minutes = 30
    unread_hours: Annotated[float, Field(gt=0, le=48), Number] = 20
    overdue_list_at: Annotated[time, BeforeValidator(_time_of_day)] = time(8)
