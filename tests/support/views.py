"""A report's views, each read back from its bytes."""

import json
import subprocess
from io import BytesIO

from pydicom import dcmread

from harness.findings import pictures
from harness.tools import dciodvfy_errors, require, run
from reports import OutputKind, render, render_pdf, result_of
from reports.dicom.sr import structured_report
from reports.fhir import transaction
from reports.hl7 import Receiver, oru
from reports.text import as_text


def pdf_pages(document):
    """The words of each page, as pdftotext finds them."""
    pdf = render_pdf(document, pictures)
    found = subprocess.run([require("pdftotext"), "-raw", "-", "-"], input=pdf, capture_output=True, check=True)
    return [" ".join(page.split()) for page in found.stdout.decode().split("\f")[:-1]]


def every_view(document):
    """The words of each view, by its name."""
    content = [element for element in structured_report(document).iterall() if element.VR != "SQ"]
    return {
        "pdf": " ".join(pdf_pages(document)),
        "sr": "\n".join(str(element.value) for element in content),
        "hl7": oru(document, "result", Receiver()).decode(),
        "fhir": json.dumps(transaction(document, "result", "Patient/1", b""), ensure_ascii=False),
        "json": json.dumps(result_of(document), ensure_ascii=False),
        "text": "\n".join(as_text(document)),
    }


def validated(document, folder, kinds=()):
    objects = {}
    for item in render(document, pictures, kinds).objects:
        path = folder / f"{item.kind}.dcm"
        path.write_bytes(item.content)
        assert dciodvfy_errors(path) == []
        if item.kind in (OutputKind.SR, OutputKind.REJECTION):
            lines = run("dsrdump", path).stdout.splitlines()
            assert [line for line in lines if line[:2] in ("W:", "E:") and "support" not in line] == []
        objects[item.kind] = dcmread(BytesIO(item.content))
    return objects
