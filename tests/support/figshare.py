"""A loopback server that answers as figshare's API is documented to, and the published sets' layouts."""

import hashlib
import io
import json
import re
import struct
import threading
import time
import zipfile
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from openpyxl import Workbook

ROP_VL, SHENZHEN, FARFUM, OSTRAVA = 30143461, 25514449, 6721269, 6626162
LICENCE = {"name": "CC BY 4.0", "url": "https://creativecommons.org/licenses/by/4.0/"}


class Figshare:
    """`with Figshare() as host: host.add_rop_vl(...)`, then `rop data fetch rop-vl --api {host.api}`.

    `faults` lists what befalls the next downloads: "cut", "corrupt", "whole" (Range is ignored) or an HTTP status.
    """

    def __init__(self, largest_page=100):
        self.largest_page = largest_page
        self.articles, self.collections, self.contents = {}, {}, []
        self.faults, self.requests = [], []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.host = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.api = f"{self.url}/v2"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def add_article(self, number, files, collection=None, licence=LICENCE):
        """`files` maps names to content, or is None under embargo."""
        article = self.articles[number] = {"id": number, "license": licence, "citation": f"Test set {number} (2026)."}
        if files is not None:
            article["files"] = [self._file(name, content) for name, content in files.items()]
        if collection:
            self.collections.setdefault(collection, []).append({"id": number})

    def add_rop_vl(self, images):
        """`images` maps names such as `Stage 2 ROP/17_2024-01-31_L_1.jpg` to their content."""
        self.add_article(ROP_VL, {"ROP-VL.zip": zip_of(rop_vl_files(images))})

    @property
    def ranges(self):
        """The Range header of each download."""
        return [asked for _, path, asked in self.requests if path.startswith("/storage/")]

    def _file(self, name, content):
        self.contents.append(content)
        url = f"{self.url}/files/{len(self.contents) - 1}"
        return {
            "name": name,
            "size": len(content),
            "download_url": url,
            "computed_md5": hashlib.md5(content).hexdigest(),
        }


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        host, url = self.server.host, urlsplit(self.path)
        host.requests.append((time.monotonic(), url.path, self.headers["Range"]))
        match url.path.strip("/").split("/"):
            case ["v2", "articles", number] if int(number) in host.articles:
                article = host.articles[int(number)]
                self._json(article | ({"files": article["files"][:10]} if "files" in article else {}))
            case ["v2", "articles", number, "files"] if int(number) in host.articles:
                self._page(host.articles[int(number)].get("files", []), url.query)
            case ["v2", "collections", number, "articles"] if int(number) in host.collections:
                self._page(host.collections[int(number)], url.query)
            case ["files", number]:
                self._send(302, b"", {"Location": f"/storage/{number}"})
            case ["storage", number]:
                self._download(host.contents[int(number)], host.faults.pop(0) if host.faults else None)
            case _:
                self._send(404, b'{"message": "Entity not found"}')

    def log_message(self, *_):
        pass

    def _page(self, items, query):
        asked = {name: int(values[0]) for name, values in parse_qs(query).items()}
        if asked.get("page_size", 10) > 100:
            return self._send(400, b'{"message": "page_size is too large"}')
        size = min(asked.get("page_size", 10), self.server.host.largest_page)
        return self._json(items[(asked.get("page", 1) - 1) * size :][:size])

    def _download(self, content, fault):
        if isinstance(fault, int):
            return self._send(fault, b"")
        asked = None if fault == "whole" else re.fullmatch(r"bytes=(\d+)-", self.headers["Range"] or "")
        start = int(asked[1]) if asked else 0
        if start and start >= len(content):
            return self._send(416, b"")
        body = content[start:][::-1] if fault == "corrupt" else content[start:]
        headers = {"Content-Range": f"bytes {start}-{len(content) - 1}/{len(content)}"} if asked else {}
        return self._send(206 if asked else 200, body, headers, len(body) // 2 if fault == "cut" else None)

    def _json(self, value):
        self._send(200, json.dumps(value).encode(), {"Content-Type": "application/json"})

    def _send(self, status, body, headers=None, stop=None):
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:stop])


def rop_vl_files(images):
    listed = [(name.split("/")[1], name.split("/")[1].split("_")[0], name.split("/")[0]) for name in images]
    table = workbook_of([("image", "patient_id", "categories"), *listed])
    return {f"Image/{name}": content for name, content in images.items()} | {"img_info.xlsx": table}


def farfum_table(rows):
    """From each image's patient, name, five grades and consensus."""
    lines = [[None, None, *(cell for grader in "ABCDE" for cell in (f"Grader {grader}", None, None)), None]]
    lines.append(["Patient.id", "Image name", *["Grade", "Stage", "Diagnostic"] * 5, "Label"])
    before = None
    for patient, name, grades, label in rows:
        opinions = (cell for grade in grades for cell in (grade, 2 if grade == 3 else None, "revisit"))
        lines.append([None if patient == before else patient, name, *opinions, label])
        before = patient
    return workbook_of(lines)


def workbook_of(rows):
    workbook, content = Workbook(write_only=True), io.BytesIO()
    sheet = workbook.create_sheet("Sheet1")
    for row in rows:
        sheet.append(row)
    workbook.save(content)
    return content.getvalue()


def zip_of(files, compression=zipfile.ZIP_STORED):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", compression) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def rar5_of(files):
    """A RAR 5 archive whose files are stored: no free program compresses one."""

    def number(value):
        return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + number(value >> 7)

    def block(*fields):
        body = b"".join(field if isinstance(field, bytes) else number(field) for field in fields)
        return struct.pack("<I", zlib.crc32(number(len(body)) + body)) + number(len(body)) + body

    members = (
        # A file with data and a checksum, of mode 644, not compressed, from Unix.
        block(2, 2, len(data), 4, len(data), 0o100644, struct.pack("<I", zlib.crc32(data)), 0, 1, len(name), name)
        + data
        for name, data in ((name.encode(), data) for name, data in files.items())
    )
    return b"Rar!\x1a\x07\x01\x00" + block(1, 0, 0) + b"".join(members) + block(5, 0, 0)
