"""An infant's other exams, as their latest revisions report them."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from sqlalchemy import select
from sqlalchemy.orm import Session, selectinload

from reports import OtherExam, Picture, Report, SourceImage, wording
from rop_clinical import ImageFindings, Laterality, read_visit
from rop_worker.ledger import Exam, ExamState
from rop_worker.ledger.spool import Spool
from rop_worker.ledger.tables import Correction
from rop_worker.pipeline.grade.headers import believed_header
from rop_worker.pipeline.grade.saved_grades import SavedFrame, load_grades, load_picture
from rop_worker.records.infants import Sighting

log = logging.getLogger(__name__)

_MOST_EXAMS = 100  # Far more than one infant has. A camera that sends one ID for everyone would reach it.
_SHARED_STUDY = "Its study also holds another patient's images: check that it is this infant's."
_INCOMPLETE = "Some other exams with this patient ID could not be read, and are left out of the comparison over time."


def exams_with_same_id(session: Session, exam: Exam) -> Sequence[Exam]:
    """Those that have a result, and still have images."""
    if not exam.patient_id:
        return ()
    query = select(Exam).where(
        Exam.patient_id == exam.patient_id,
        Exam.issuer == exam.issuer,
        Exam.id != exam.id,
        Exam.priority.is_not(None),
        Exam.image_count > 0,
    )
    loaded = selectinload(Exam.images), selectinload(Exam.revisions)
    return session.scalars(query.order_by(Exam.taken_at.desc()).limit(_MOST_EXAMS).options(*loaded)).all()


def with_history(report: Report, spool: Spool, candidates: Sequence[Exam]) -> Report:
    ours = Sighting.of(report.header)
    if ours is None or report.withdrawn:
        return report
    history, flags = [], set()
    for exam in candidates:
        if _awaits_correction(exam):
            continue
        try:
            theirs = Sighting.of(believed_header(spool, exam.id, (i for i in exam.images if not i.superseded)))
            if theirs and theirs.infant == ours.infant:
                revision = exam.revisions[-1]
                visit = read_visit(revision.result, theirs.when, revision.model_version)
                doubt = ours.doubt(theirs) or _SHARED_STUDY * exam.shared_study
                history.append(OtherExam(visit, dict(_key_images(spool, exam.id, revision.key_images)), doubt))
        except OSError:
            log.warning("exam %s: the files of exam %s cannot be read for its history", report.id, exam.id)
            flags.add(_INCOMPLETE)
    return replace(report, history=tuple(history), flags=(*report.flags, *flags))


def _awaits_correction(exam: Exam) -> bool:
    """Its latest revision may rest on images that have proved to be of another infant or the other eye."""
    moved = any(image.superseded in (Correction.IDENTITY, Correction.SIDE) for image in exam.images)
    return moved and exam.state is not ExamState.REPORTED


def _key_images(
    spool: Spool, exam_id: str, keys: dict[str, Any]
) -> Iterator[tuple[Laterality, tuple[SourceImage, ImageFindings]]]:
    for side in Laterality:
        sources: dict[ImageFindings, SourceImage] = {}
        for key in keys.get(side, ()):
            path = spool.grades(exam_id, key["digest"])
            for frame in load_grades(path) or ():
                if frame.number == key["frame"]:
                    sources.setdefault(frame.findings, SourceImage(load_picture=partial(_picture_if_kept, path, frame)))
        if sources:
            shown = wording.key_among(list(sources))
            yield side, (sources[shown], shown)


def _picture_if_kept(path: Path, frame: SavedFrame) -> Picture | None:
    try:
        return load_picture(path, frame)
    except (OSError, BadZipFile, KeyError):  # Another exam's lost picture must not cost this one its report.
        return None
