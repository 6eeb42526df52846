"""One exam from camera to PACS, with nothing left behind but its report."""

from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

from rich.console import Console

from dicom_node import MAX_FRAMES, Destination, Result, read_header, store
from reports import Kind
from rop_clinical import PRELIMINARY_NOTICE
from rop_worker.demo.exam import SYNTHETIC_TRUTH, Outgoing, draw_exam, wrap_files
from rop_worker.demo.pacs import ThrowawayPacs
from rop_worker.demo.result import describe
from rop_worker.demo.service import Service
from rop_worker.errors import UserError
from rop_worker.grading.bundle.fetch import fetch_backbone
from rop_worker.ledger.spool import Spool
from rop_worker.photographs import find_files
from rop_worker.terminal import printable


def run_demo(folder: Path | None, out: Path) -> None:
    """Send the files in `folder`, or a synthetic exam; print each result, and keep each PDF in `out`."""
    files = None if folder is None else _find(folder)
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
        if files is None:
            console.out("Drawing a SYNTHETIC exam: these are not photographs of any infant")
            outgoing = list(draw_exam(Path(scratch)))
        else:
            outgoing = list(wrap_files(files, Path(scratch)))
        service.wait_until_ready()
        console.out("Sending over DICOM:")
        _send(outgoing, service.address, console)
        console.out("Waiting for the PACS to receive the report")
        exams = service.wait_for_reports(limit=len(outgoing))
        if not exams:
            raise UserError(f"there is nothing to grade: no file in {folder} was accepted as an image")
        for exam in exams:
            console.out()
            console.print(describe(exam["patient_id"], exam["result"]))
            console.out(f"Report: {_keep_report(exam, Spool(service.settings.data_dir), pacs, out)}")
    console.out()
    if files is None:
        console.out(f"This exam is synthetic. It was drawn with {SYNTHETIC_TRUTH}.")
    limits = dict.fromkeys(exam["result"]["not_assessed"] for exam in exams)
    console.out(*filter(None, limits), PRELIMINARY_NOTICE, sep="\n")


def _find(folder: Path) -> list[Path]:
    files = find_files([folder])
    if len(files) > MAX_FRAMES:
        raise UserError(f"{folder} holds {len(files)} files, and the demo sends at most {MAX_FRAMES}; see rop grade")
    return files


def _prepare(out: Path) -> None:
    try:
        out.mkdir(mode=0o700, exist_ok=True)
        TemporaryFile(dir=out).close()
    except OSError as error:
        raise UserError(f"cannot keep the report in {out}: {error.strerror}") from None


def _send(outgoing: list[Outgoing], service: Destination, console: Console) -> None:
    outcomes = store(service, [item.path for item in outgoing], ae_title="DEMO-CAMERA")
    for item, outcome in zip(outgoing, outcomes, strict=True):
        label = printable(item.label)
        if outcome.result is Result.RETRY:  # A result for part of the exam would mislead.
            raise UserError(f"cannot send {label}: {outcome.detail}")
        refusal = f": NOT SENT, so in no report: {outcome.detail}" if outcome.result is Result.REFUSED else ""
        console.out(f"  {label}{refusal}")


def _keep_report(exam: dict[str, Any], spool: Spool, pacs: ThrowawayPacs, out: Path) -> Path:
    path = out / f"report-{exam['id'][:8]}.pdf"
    path.touch(mode=0o600)
    sent = read_header(spool.report_object(exam["id"], exam["revision"], Kind.PDF))
    path.write_bytes(pacs.document(sent.sop_instance_uid))
    return path
