"""Query an archive by QIDO-RS, and retrieve from it by WADO-RS."""

import json
import re
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import httpx
from pydicom import Dataset

from dicom_node.errors import ArchiveError
from dicom_node.objects.dataset import text
from dicom_node.scu.multipart import objects_in, whole_body
from dicom_node.scu.query import UNIQUE_KEYS, Archive, OnObject, Retrieval, TruncatedError
from dicom_node.scu.stow import WebService, describe_status, unreached

_PAGE = 100
_RESOURCES = {"STUDY": "/studies", "SERIES": "/series", "IMAGE": "/instances"}
_NEEDS_ENCODING = re.compile(r"[^A-Za-z0-9_.~/:@,-]+")


@dataclass(frozen=True)
class WebArchive(Archive):
    """An archive that speaks DICOMweb. Objects come in the transfer syntax in which they are stored."""

    service: WebService

    def retrieve(self, retrieval: Retrieval, on_object: OnObject) -> int:
        """Ask for objects by WADO-RS. It gives no count, so this returns 0."""
        accept = 'multipart/related; type="application/dicom"; transfer-syntax=*'
        faults = []
        with self._client() as client:
            for instance in retrieval.instances or ("",):
                path = _path(studies=retrieval.study_uid, series=retrieval.series_uid, instances=instance)
                try:
                    with self._get(client, path, accept, {}) as response:
                        for content in objects_in(response.headers.get("Content-Type", ""), response.iter_bytes()):
                            on_object(content)
                        if response.status_code == httpx.codes.PARTIAL_CONTENT:
                            raise ArchiveError("it answered that it sent only a part")
                except ArchiveError as error:  # The others may yet come.
                    faults.append(error)
        if faults:
            raise faults[0]
        return 0

    def _find(self, level: str, keys: Mapping[str, str], most: int | None) -> Generator[Dataset, None, None]:
        """Yield each match. A server may shorten a page in silence, so pages are read until one has nothing new."""
        given = {name: value for name, value in keys.items() if value}
        parents = {"studies": given.pop("StudyInstanceUID", ""), "series": given.pop("SeriesInstanceUID", "")}
        path = _path(**parents) + _RESOURCES[level]
        query = given | {"includefield": ",".join(name for name in keys if not keys[name])}
        query["limit"] = str(min(most or _PAGE, _PAGE))
        seen: set[str] = set()
        offset = 0
        promises_more = False
        with self._client() as client:
            while True:
                with self._get(client, path, "application/dicom+json", query | {"offset": str(offset)}) as response:
                    page = _datasets(whole_body(response.iter_bytes()))
                new = {text(match, UNIQUE_KEYS[level]) for match in page} - seen
                if not new:
                    break
                yield from page
                seen |= new
                offset += len(page)
                promises_more = _warns_of_more(response)
        ignores_offset = len(page) == _PAGE
        has_shifted = offset > len(seen)  # Pages that overlap have probably passed over something, too.
        if promises_more or ignores_offset or has_shifted:
            raise TruncatedError

    @contextmanager
    def _client(self) -> Iterator[httpx.Client]:
        try:
            with self.service.client() as client:
                yield client
        except httpx.HTTPError as error:
            raise ArchiveError(unreached(error).detail) from None

    @contextmanager
    def _get(self, client: httpx.Client, path: str, accept: str, query: Mapping[str, str]) -> Iterator[httpx.Response]:
        # Orthanc does not decode a query, so a wildcard stands for whatever would need it. Matches are checked anyway.
        plain = "&".join(f"{name}={_NEEDS_ENCODING.sub('*', value)}" for name, value in query.items())
        url = f"{self.service.url}{path}?{plain}".removesuffix("?")
        with client.stream("GET", url, headers={"Accept": accept}) as response:
            if response.status_code not in (200, 204, 206):
                raise ArchiveError(f"it answered {describe_status(response.status_code)}")
            yield response


def _warns_of_more(response: httpx.Response) -> bool:
    """Whether a response says that there are more matches. Warning 299 may also be about a parameter."""
    warnings = response.headers.get_list("Warning")
    return any(warning.startswith("299") and "not supported" not in warning for warning in warnings)


def _path(**uids: str) -> str:
    return "".join(f"/{kind}/{quote(value, safe='')}" for kind, value in uids.items() if value)


def _datasets(body: bytes) -> list[Dataset]:
    """Read a page of matches. Only plain text is taken, so a malformed attribute that is not needed does no harm."""
    try:
        listed = json.loads(body or b"[]")
        if not isinstance(listed, list):
            raise TypeError
        return [Dataset.from_json(_as_text(match)) for match in listed]
    except (ValueError, TypeError, AttributeError, KeyError):
        raise ArchiveError("its answer to a query is not DICOM JSON; check the address of its DICOMweb root") from None


def _as_text(match: dict[str, Any]) -> dict[str, Any]:
    plain = {}
    for tag, attribute in match.items():
        if attribute.get("vr") in ("UI", "LO", "DA", "TM", "CS"):
            plain[tag] = attribute
        elif attribute.get("vr") == "IS":
            plain[tag] = {"vr": "LO", "Value": [str(value) for value in attribute.get("Value") or ()]}
    return plain
