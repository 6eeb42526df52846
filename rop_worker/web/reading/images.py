"""An exam's pictures and files. They are listed from the ledger, so none is left out for lacking a grade."""

from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Annotated, Any

import fastapi
from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import FileResponse

from reports import wording
from rop_clinical import ImageFindings, Laterality, is_clear
from rop_worker.ledger import Exam, Image
from rop_worker.ledger.storage.grades import load_grades, load_picture, picture_key
from rop_worker.ledger.storage.spool import Spool
from rop_worker.web.access import Anyone, Caller, Id
from rop_worker.web.pages import page
from rop_worker.web.reading.blind import is_hidden

router = APIRouter(prefix="/exams/{exam_id}")
_Number = Annotated[int, fastapi.Path(ge=1, lt=2**31)]


@dataclass(frozen=True)
class ListedImage:
    """One frame, or a whole object that has none to show."""

    image: Image
    frame: int
    side: Laterality | None
    findings: ImageFindings | None = None  # None until it is graded.
    size: tuple[int, int] | None = None  # None without a preview.
    picture: str | None = None

    @property
    def url(self) -> str:
        """The path under which this frame is served."""
        return f"/exams/{self.image.exam_id}/images/{self.image.id}/{self.frame}"

    @property
    def is_graded(self) -> bool:
        """Whether the model has looked at it and could grade it."""
        return self.findings is not None and self.findings.gradable

    @property
    def style(self) -> str:
        """The CSS class of its thumbnail, which shows what the model made of it."""
        if self.findings is None or not self.findings.gradable:
            return "ungraded"
        return "" if is_clear(self.findings) else "abnormal"

    @property
    def finding_in_words(self) -> str:
        """What its caption says of the model's findings."""
        if self.findings is None:
            return "Not yet graded"
        words = wording.finding(self.findings)
        if self.findings.gradable and self.findings.unseen:
            words += " · Part was not seen, and is hatched in the overlay"
        return words


def photographs_of(spool: Spool, image: Image) -> list[ListedImage]:
    """List the frames of a received object. One that has not been graded is listed by its labels."""
    grades = load_grades(spool.grades(image.exam_id, image.digest))
    listed = []
    if grades and grades.frames:
        for frame in grades.frames:
            picture = picture_key(image.exam_id, image.digest, frame)
            side = frame.findings.laterality
            listed.append(ListedImage(image, frame.number or 1, side, frame.findings, frame.size, picture))
        return listed
    for number, letter in enumerate(image.labels["sides"] or "?", 1):
        side = Laterality(letter) if letter in "RL" else None
        listed.append(ListedImage(image, number, side))
    return listed


def strips_of(spool: Spool, exam: Exam) -> dict[Laterality | None, list[ListedImage]]:
    """Group an exam's photographs by eye, in the order in which they came."""
    strips: dict[Laterality | None, list[ListedImage]] = {side: [] for side in (*Laterality, None)}
    for image in exam.counted_images:
        for photograph in photographs_of(spool, image):
            strips[photograph.side].append(photograph)
    return strips


def sides_with_montage(exam: Exam) -> dict[str, Any]:
    """Return the eyes whose views the latest revision has joined, each with the views placed and left out."""
    if not exam.revisions:
        return {}
    eyes = exam.revisions[-1].result.get("eyes", [])
    return {eye["laterality"]: eye["map"] for eye in eyes if eye["laterality"] and eye.get("map", {}).get("placed")}


@router.get("/images")
def strips(caller: Anyone, exam_id: Id) -> Response:
    """Answer with the thumbnails, for a page that shows this exam beside a later one."""
    with caller.room.ledger.read() as session:
        exam = caller.find(session, Exam, exam_id)
        return page(
            caller,
            "strips",
            exam=exam,
            strips=strips_of(caller.room.spool, exam),
            joined=sides_with_montage(exam),
            is_hidden=is_hidden(caller, exam),
            read_before=set(),
            read_by_caller=set(),
        )


@router.get("/images/{image_id}/{frame}")
def original(caller: Anyone, exam_id: Id, image_id: _Number, frame: _Number) -> Response:
    """Answer with a frame at its full size."""
    image = _image(caller, exam_id, image_id)
    return _jpeg(caller.room.decoder.original(caller.room.spool.image(exam_id, image.digest), frame))


@router.get("/images/{image_id}/{frame}/preview")
def preview(caller: Anyone, exam_id: Id, image_id: _Number, frame: _Number) -> Response:
    """Answer with the small copy that grading stored, which needs no decoding."""
    return preview_of(caller.room.spool, _image(caller, exam_id, image_id), frame)


def preview_of(spool: Spool, image: Image, frame: int) -> Response:
    """Answer with the small copy of an image's frame."""
    keys = (each.picture for each in photographs_of(spool, image) if each.frame == frame)
    key = next(keys, None)
    picture = load_picture(spool, key) if key else None
    content = picture.preview if picture else b""
    return _jpeg(content)


@router.get("/files/{image_id}")
def dicom_file(caller: Anyone, exam_id: Id, image_id: _Number) -> Response:
    """Answer with an object as it was received, such as a video, for another viewer."""
    image = _image(caller, exam_id, image_id, f"DICOM file {image_id}")
    return _file(caller.room.spool.image(exam_id, image.digest), "application/dicom", f"{exam_id[:8]}-{image_id}.dcm")


@router.get("/montages/{side}")
def montage(caller: Anyone, exam_id: Id, side: Laterality, overlays: bool = False) -> Response:
    """Answer with one picture in which an eye's views are joined."""
    with caller.room.ledger.read() as session:
        exam = caller.find(session, Exam, exam_id)
        overlays = overlays and not is_hidden(caller, exam)
        joined = sides_with_montage(exam).get(side)
        document = joined and exam.revisions[-1].document
    if not (joined and document):
        raise HTTPException(HTTPStatus.NOT_FOUND, "This eye's views could not be joined.")
    caller.audit_view("images", exam_id)
    pictures = {}
    for source in joined["placed"]:
        key = document["images"][source]["picture"]
        picture = load_picture(caller.room.spool, key) if key else None
        if picture:
            pictures[key] = picture
    return _jpeg(caller.room.decoder.montage(document, pictures, side, overlays))


@router.get("/reports/{revision}")
def report(caller: Anyone, exam_id: Id, revision: _Number) -> Response:
    """Answer with a revision's PDF."""
    with caller.room.ledger.read() as session:
        if is_hidden(caller, caller.find(session, Exam, exam_id)):
            raise HTTPException(HTTPStatus.FORBIDDEN, "This exam is read blind, so its report opens once it is signed.")
    response = _file(caller.room.spool.report(exam_id, revision), "application/pdf", f"{exam_id[:8]}-{revision}.pdf")
    caller.audit_view(f"revision {revision} pdf", exam_id)
    return response


def _image(caller: Caller, exam_id: str, image_id: int, what: str = "images") -> Image:
    with caller.room.ledger.read() as session:
        caller.find(session, Exam, exam_id)
        image = session.get(Image, image_id)
    if image is None or image.exam_id != exam_id or image.superseded:
        raise HTTPException(HTTPStatus.NOT_FOUND, "This exam has no such image.")
    caller.audit_view(what, exam_id)
    return image


def _jpeg(content: bytes) -> Response:
    if not content:
        raise HTTPException(HTTPStatus.NOT_FOUND, "This picture cannot be decoded, or is past the retention period.")
    return Response(content, media_type="image/jpeg")


def _file(path: Path, media_type: str, name: str) -> Response:
    if not path.exists():
        raise HTTPException(HTTPStatus.NOT_FOUND, "There is no such file, or it is past the retention period.")
    return FileResponse(path, media_type=media_type, filename=name, content_disposition_type="inline")
