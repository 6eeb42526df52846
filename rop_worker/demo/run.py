"""One exam from camera to PACS, with nothing left behind but its report."""

from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

from rich.console import Console

from dicom_node import DicomNode, Disposition, read_header, store
from reports import OutputKind
from rop_clinical import PRELIMINARY_NOTICE
from rop_worker.demo.exam import SYNTHETIC_TRUTH, Outgoing, draw_exam
from rop_worker.demo.folder import exams_in, import_exams
from rop_worker.demo.pacs import ThrowawayPacs
from rop_worker.demo.result import describe
from rop_worker.demo.service import Service
from rop_worker.grading.bundle.fetch import fetch_backbone
from rop_worker.intake.files import MOST_FILES
from rop_worker.ledger.storage.spool import Spool
from rop_worker.text.errors import UserError
from rop_worker.text.escaping import printable


def run_demo(folder: Path | None, out: Path) -> None:
    """Import the files in `folder`, or send a synthetic exam; print each result, and keep each PDF in `out`."""
    found = [] if folder is None else exams_in(folder)
    _prepare(out)
    fetch_backbone(model_dir=None)
    console = Console(markup=False, highlight=False, emoji=False)
    with (
        TemporaryDirectory(prefix="rop-demo-") as scratch,
        ThrowawayPacs() as pacs,
        Service(Path(scratch), pacs.address) as service,
    ):
        console.out(f"Starting rop serve at {service.address}")
        console.out(f"Its reports go to a throwaway PACS at {pacs.address}")
        if folder is None:
            console.out("Drawing a SYNTHETIC exam: these are not photographs of any infant")
            outgoing = list(draw_exam(Path(scratch)))
            service.wait_until_ready()
            console.out("Sending over DICOM:")
            _send(outgoing, service.address, console)
        else:
            service.wait_until_ready()
            console.out("Importing:")
            for line in import_exams(folder, found, service.settings):
                console.out(f"  {printable(line)}")
        console.out("Waiting for the PACS to receive the report")
        exams = service.wait_for_reports(limit=MOST_FILES)
        if not exams:
            raise UserError(f"there is nothing to grade: no file in {folder} was accepted as an image")
        for exam in exams:
            console.out()
            console.print(describe(exam["patient_id"], exam["result"]))
            console.out(f"Report: {_keep_report(exam, Spool(service.settings.data_dir), pacs, out)}")
    console.out()
    if folder is None:
        console.out(f"This exam is synthetic. It was drawn with {SYNTHETIC_TRUTH}.")
    limits = dict.fromkeys(exam["result"]["not_assessed"] for exam in exams)
    console.out(*filter(None, limits), PRELIMINARY_NOTICE, sep="\n")


def _prepare(out: Path) -> None:
    try:
        out.mkdir(mode=0o700, exist_ok=True)
        TemporaryFile(dir=out).close()
    except OSError as error:
        raise UserError(f"cannot keep the report in {out}: {error.strerror}") from None


def _send(outgoing: list[Outgoing], service: DicomNode, console: Console) -> None:
    outcomes = store(service, [item.path for item in outgoing], ae_title="DEMO-CAMERA")
    for item, outcome in zip(outgoing, outcomes, strict=True):
        if outcome.disposition is not Disposition.DELIVERED:  # A result for part of the exam would mislead.
            raise UserError(f"cannot send {item.label}: {outcome.detail}")
        console.out(f"  {item.label}")


def _keep_report(exam: dict[str, Any], spool: Spool, pacs: ThrowawayPacs, out: Path) -> Path:
    path = out / f"report-{exam['id'][:8]}.pdf"
    path.touch(mode=0o600)
    sent = read_header(spool.report_object(exam["id"], exam["revision"], OutputKind.PDF))
    path.write_bytes(pacs.document(sent.sop_instance_uid))
    return path
