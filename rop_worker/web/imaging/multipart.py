"""Reads an upload as it arrives, with each file going straight to the data folder, and stops at the first limit."""

from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from http import HTTPStatus
from io import BytesIO
from typing import BinaryIO

from fastapi import HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header
from starlette.requests import ClientDisconnect

from dicom_node import MAX_OBJECT_BYTES
from rop_worker.intake.files import MOST_FILES, BroughtFile
from rop_worker.ledger.storage.spool import Spool

MAX_UPLOAD_BYTES = 2**30
_MAX_TEXT_BYTES = 2**20  # Of all the fields and headers together.
_NOT_MULTIPART = "Send the files as multipart/form-data."


@dataclass
class _Header:
    """A header of one part of the body. Its name and its value may each arrive in pieces."""

    name: bytes = b""
    value: bytes = b""


class Upload(ExitStack):
    """A request's files and fields. The files are removed when its block ends."""

    def __init__(self, spool: Spool) -> None:
        super().__init__()
        self.files: list[BroughtFile] = []
        self.fields: defaultdict[str, list[str]] = defaultdict(list)
        self._spool = spool
        self._headers: list[_Header] = []  # Those of the part that is arriving.
        self._field_name = ""
        self._part: BinaryIO = BytesIO()
        self._text_bytes = 0
        self._is_whole = False

    async def read(self, request: Request) -> None:
        """Take in the whole body. Raises HTTPException."""
        kind, options = parse_options_header(request.headers.get("content-type"))
        if kind != b"multipart/form-data" or not options.get(b"boundary"):
            raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, _NOT_MULTIPART)
        _check_upload_size(int(request.headers.get("content-length", 0)))
        size = 0
        try:
            parser = self._parser(options[b"boundary"])
            async for chunk in request.stream():
                size += len(chunk)
                _check_upload_size(size)
                await run_in_threadpool(parser.write, chunk)
        except FormParserError:
            raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, _NOT_MULTIPART) from None
        except ClientDisconnect:
            self._is_whole = False
        except OSError as error:
            detail = f"Nothing was imported, as the data folder cannot be written: {error.strerror}."
            raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, detail) from None
        if not self._is_whole:
            raise HTTPException(HTTPStatus.BAD_REQUEST, "The upload was cut off, so none of it was imported.")

    def _parser(self, boundary: bytes) -> MultipartParser:
        return MultipartParser(
            boundary,
            {
                "on_part_begin": self._headers.clear,
                "on_header_begin": lambda: self._headers.append(_Header()),
                "on_header_field": lambda data, start, end: self._add_to_header_name(data[start:end]),
                "on_header_value": lambda data, start, end: self._add_to_header_value(data[start:end]),
                "on_headers_finished": self._begin_content,
                "on_part_data": lambda data, start, end: self._add_content(data[start:end]),
                "on_part_end": self._end_content,
                "on_end": self._end_upload,
            },
        )

    def _add_to_header_name(self, data: bytes) -> None:
        self._count_text(data)
        self._headers[-1].name += data

    def _add_to_header_value(self, data: bytes) -> None:
        self._count_text(data)
        self._headers[-1].value += data

    def _begin_content(self) -> None:
        headers = {header.name.lower(): header.value for header in self._headers}
        _, options = parse_options_header(headers.get(b"content-disposition"))
        self._field_name = options.get(b"name", b"").decode(errors="replace")
        if b"filename" not in options:
            self._part = BytesIO()
            return
        if len(self.files) == MOST_FILES:
            raise _too_large(f"An upload may hold at most {MOST_FILES} files.")
        path = self.enter_context(self._spool.draft())  # The sender's name for it is never part of a path.
        self.files.append(BroughtFile(path, name_of_upload(options[b"filename"].decode(errors="replace"))))
        self._part = self.enter_context(path.open("wb"))

    def _add_content(self, data: bytes) -> None:
        if isinstance(self._part, BytesIO):
            self._count_text(data)
        if self._part.tell() + len(data) > MAX_OBJECT_BYTES:
            raise _too_large(f"A file may be at most {MAX_OBJECT_BYTES // 2**20} MiB.")
        self._part.write(data)

    def _end_content(self) -> None:
        if isinstance(self._part, BytesIO):
            self.fields[self._field_name].append(self._part.getvalue().decode(errors="replace"))
        self._part.close()

    def _end_upload(self) -> None:
        self._is_whole = True

    def _count_text(self, data: bytes) -> None:
        self._text_bytes += len(data)
        if self._text_bytes > _MAX_TEXT_BYTES:
            raise _too_large("The upload's fields and file names are too long.")


def name_of_upload(sent: str) -> str:
    """Return a file's name with "/" between its folders. A browser writes a quotation mark in it as %22."""
    return sent.replace("\\", "/").replace("%22", '"')


def _check_upload_size(size: int) -> None:
    if size > MAX_UPLOAD_BYTES:
        raise _too_large(f"An upload may be at most {MAX_UPLOAD_BYTES // 2**20:,} MiB; send its files one by one.")


def _too_large(limit: str) -> HTTPException:
    return HTTPException(413, f"{limit} Nothing was imported.")
