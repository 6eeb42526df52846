"""An exam's views as far as its images are graded, for whoever is still taking them. It holds no diagnosis."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from sqlalchemy.orm import Session

from rop_clinical import ExamResult, EyeResult, Gap, ImageFindings, Laterality, assess_exam, eye_name
from rop_clinical.assessment.protocol import (
    Placement,
    ViewCheck,
    ViewState,
    check_views,
    lacks_retinal_view,
    place_images,
)
from rop_clinical.assessment.refusals import Outcome, Refusal
from rop_clinical.plurals import count
from rop_clinical.record import Doubt
from rop_worker.ledger import Exam
from rop_worker.ledger.storage.grades import load_grades, load_view, picture_key
from rop_worker.ledger.storage.spool import Spool
from rop_worker.ledger.work.exam_states import TRIES
from rop_worker.mapping import join_views
from rop_worker.records.exams.withdrawals import disputing_exams
from rop_worker.records.exams.wrong_patient import find_matches
from rop_worker.records.units import is_imported

_OF_AN_EYE = {
    Gap.SIDE_CONFLICT: "an image looks like the other eye. Check the side that it was given.",
    Gap.MATCHES_OTHER_EYE: "an image shows the same retina as one of the other eye. Check the side.",
    Gap.MOSTLY_POOR: "there are no more good images than poor ones. Take another good one.",
}
_TOO_FEW_VIEWS = "it has too few distinct views for the report. Take another, aimed elsewhere."
_ANOTHER_INFANTS_EYE = "An image shows the same eye as another infant's exam. Check whose images these are."
_OTHER_DETAILS = "The name, sex or birth date on the images is not this record's. Check which infant this is."


@dataclass(frozen=True)
class Frame:
    """Where one photograph is stored."""

    image_id: int
    number: int
    picture: str | None  # The key of its preview, if it has one.


@dataclass(frozen=True)
class SideQuestion:
    """A photograph whose side is not given, or an imported one whose side is in doubt."""

    frame: Frame
    labelled: Laterality | None
    suggested: Laterality | None  # By its anatomy.


@dataclass(frozen=True)
class ExamViews:
    """The twelve views of an exam, and what else its imager should know."""

    checks: Mapping[Laterality, list[ViewCheck]]
    not_placed: list[Placement]  # Of a known side.
    side_questions: list[SideQuestion]
    frames: Mapping[str, Frame]  # By the source of their findings.
    warnings: list[str]
    checking: int = 0  # The images that are yet to be graded.

    @property
    def to_take(self) -> list[ViewCheck]:
        """The views that are missing or poor."""
        to_take = []
        for checks in self.checks.values():
            to_take += [check for check in checks if check.state is not ViewState.GOOD]
        return to_take


NO_VIEWS = ExamViews({side: check_views(side, []) for side in Laterality}, [], [], {}, [])


def views_of(session: Session, spool: Spool, exam: Exam, min_views: int) -> ExamViews:
    """Place the exam's graded images on its eyes' maps, and compare them with other infants' of that day."""
    findings, frames = _graded_so_far(spool, exam)

    def pattern_of(source: str) -> bytes:
        return load_view(spool, frames[source].picture)

    joined = join_views(findings, pattern_of)
    result = assess_exam(findings, min_views, joined)
    # Labels go wrong a whole eye at a time, and most views lack the landmarks that would show it.
    labels_are_in_doubt = bool(joined.in_both_eyes) or any(image.side_conflict for image in findings)
    unsure = [image for image in findings if labels_are_in_doubt or image.laterality is None]
    suggested = _suggested_sides(unsure, {image.source: pattern_of(image.source) for image in unsure})
    placements = {side: _place_unless_of_other_eye(result.eye(side), suggested) for side in Laterality}
    not_placed = []
    for side in Laterality:
        not_placed += [placement for placement in placements[side] if placement.view is None]
    questions = [SideQuestion(frames[image.source], image.laterality, suggested.get(image.source)) for image in unsure]
    return ExamViews(
        checks={side: check_views(side, placements[side]) for side in Laterality},
        not_placed=not_placed,
        side_questions=_worth_asking(exam, questions),
        frames=frames,
        warnings=[*_on_identity(session, spool, exam), *_on_the_eyes(result), *_on_what_is_lost(exam)],
        checking=sum(image.due_at is not None and image.failures < TRIES for image in exam.counted_images),
    )


def _worth_asking(exam: Exam, questions: Sequence[SideQuestion]) -> list[SideQuestion]:
    """A side that a camera has given is corrected on the camera, so only an imported image's label is questioned."""
    imported = {image.id for image in exam.counted_images if is_imported(image.sender)}
    asked = []
    for question in questions:
        is_label_in_doubt = question.frame.image_id in imported and question.suggested is not question.labelled
        if question.labelled is None or is_label_in_doubt:
            asked.append(question)
    return asked


def _graded_so_far(spool: Spool, exam: Exam) -> tuple[list[ImageFindings], dict[str, Frame]]:
    findings = []
    frames = {}
    for position, image in enumerate(exam.counted_images, start=1):
        grades = load_grades(spool.grades(exam.id, image.digest))
        if grades is None:
            continue
        for saved in grades.frames:
            source = f"image-{position:04}{saved.findings.source}"
            findings.append(replace(saved.findings, source=source))
            frames[source] = Frame(image.id, saved.number or 1, picture_key(exam.id, image.digest, saved))
    return findings, frames


def _suggested_sides(images: Sequence[ImageFindings], patterns: Mapping[str, bytes]) -> dict[str, Laterality]:
    """Return the side that each image's anatomy suggests, by its source.

    A view that lacks the disc or the fovea takes the side of the views that it joins, if those agree.
    """
    suggested = {image.source: image.implied_laterality for image in images if image.implied_laterality}
    left_over = [replace(image, laterality=None) for image in images]
    for _ in Laterality:  # Images without a side get one map at a time.
        for eye_map in join_views(left_over, patterns.__getitem__).maps:
            placed = {view.source for view in eye_map.placed}
            sides = Counter(side for source, side in suggested.items() if source in placed)
            if len(sides) == 1:
                suggested |= dict.fromkeys(placed, next(iter(sides)))
            left_over = [image for image in left_over if image.source not in placed]
    return suggested


def _place_unless_of_other_eye(eye: EyeResult | None, suggested: Mapping[str, Laterality]) -> list[Placement]:
    """Under the wrong label, a temporal view would pass for a good nasal one."""
    placements = []
    for placement in place_images(eye):
        side = suggested.get(placement.image.source)
        if side is not None and side is not placement.image.laterality:
            placements.append(replace(placement, view=None))
        else:
            placements.append(placement)
    return placements


def _on_identity(session: Session, spool: Spool, exam: Exam) -> Iterator[str]:
    if disputing_exams(session, exam) or find_matches(session, spool, exam):
        yield _ANOTHER_INFANTS_EYE
    if exam.doubt and set(exam.doubt.doubts) - {Doubt.SHARED_PHOTOGRAPHS, Doubt.SAME_VESSELS}:
        yield _OTHER_DETAILS


def _on_the_eyes(result: ExamResult) -> Iterator[str]:
    for eye in result.eyes:
        for gap, words in _OF_AN_EYE.items():
            if gap in eye.gaps:
                yield f"{eye_name(eye.laterality)}: {words}"
        if eye.laterality and Gap.TOO_FEW_VIEWS in eye.gaps and not lacks_retinal_view(eye.laterality, eye):
            yield f"{eye_name(eye.laterality)}: {_TOO_FEW_VIEWS}"
    unread = [image for image in result.images if image.outcome is Outcome.UNREAD]
    if unread:
        yield f"{count(len(unread), 'image')} cannot be read, and the report will say so. Check the camera's export."


def _on_what_is_lost(exam: Exam) -> Iterator[str]:
    lacking = [loss for loss in exam.losses if not loss.given_up]
    # Each file of an upload counts as lost until its turn comes.
    to_come = [loss for loss in lacking if is_imported(loss.sender) and loss.refusal is Refusal.NOT_RECEIVED]
    if to_come:
        yield f"Still to come: {count(len(to_come), 'file')}. If the upload has stopped, choose the files again."
    lost = [loss for loss in lacking if loss not in to_come]
    if lost:
        yield f"{count(len(lost), 'image')} did not arrive whole. Send the exam again."
    failed = [image for image in exam.counted_images if image.failures >= TRIES]
    if failed:
        yield f"{count(len(failed), 'image')} could not be checked here. Judge the quality on the camera."
