"""The kinds of value that settings have, each read as users type it."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr
from pydantic_settings import NoDecode

from rop_worker.text.phone_numbers import is_phone_number


def _split(value: object) -> object:
    if not isinstance(value, str):
        return value
    return [part.strip() for part in value.split(",") if part.strip()]


def _split_urls(value: object) -> object:
    """Split a list of URLs where a new one begins, and not at a comma within the options of one."""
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


def _phone(written: str) -> str:
    if not is_phone_number(written):
        raise ValueError("it must hold a number that a family can dial")
    return written.strip()


def _approvals(entries: tuple[str, ...]) -> tuple[str, ...]:
    if not all(re.fullmatch(r"[a-z0-9-]+:[0-9a-f]{10}", entry.lower()) for entry in entries):
        raise ValueError("each entry is a language and its text's fingerprint, as rop letters prints them")
    return tuple(entry.lower() for entry in entries)


AnyCase = BeforeValidator(_lower)
FilePath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
Words = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split)]
Number = BeforeValidator(_not_boolean)  # pydantic would read true as 1.
Port = Annotated[int, Field(ge=1, le=65535), Number]
Seconds = Annotated[float, Field(gt=0, le=86_400), Number]
Phone = Annotated[str, Field(max_length=80), AfterValidator(_phone)]
Place = Annotated[str, Field(max_length=200)]
Approvals = Annotated[Words, AfterValidator(_approvals)]
Callers = Annotated[Words, AfterValidator(_callers)]
SendTo = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split_urls), AfterValidator(_destinations)]


AeTitle = Annotated[str, AfterValidator(_ae_title)]
RedisUrl = Annotated[SecretStr, AfterValidator(_redis_url)]
