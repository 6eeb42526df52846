"""From files to a result for each of their frames, whatever is wrong with them. The service and `rop grade` use it."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import tee
from pathlib import Path

from dicom_node import MAX_FRAMES, DicomError, ObjectKind, UnreadableError, read_header
from rop_clinical import ImageFindings, Laterality, Refusal
from rop_worker.files.finding import refusal_for, refusal_of_file
from rop_worker.files.photographs import count_photographs, is_photograph
from rop_worker.grading.results import GradedImage
from rop_worker.ledger.storage.grades import FrameResult, refused_object
from rop_worker.pipeline.grade.lookahead import Lookahead
from rop_worker.pipeline.grade.messages import Reply, Request
from rop_worker.pipeline.grade.pool import GradingPool
from rop_worker.text.errors import describe

_FAILED_FRAMES_PER_FILE = 2  # After these, the rest are not tried: each may hang for two time limits.
_REFUSED_KINDS = {ObjectKind.VIDEO: Refusal.VIDEO, ObjectKind.PHOTOGRAPHS_IN_DOCUMENT: Refusal.IN_DOCUMENT}


@dataclass(frozen=True)
class ImageFile:
    """A file of any kind, to be graded or refused."""

    path: Path
    source: str = ""  # Its findings are named so, or `source#2` in a file of several frames.
    laterality: Laterality | None = None  # For a file that has no DICOM header to state it.
    most_frames: int = MAX_FRAMES
    precedence: int = 0  # The frames of the file with the lowest go first.


@dataclass(frozen=True)
class _FrameToGrade:
    number: int | None  # Counted from 1. None in a file of one frame.
    source: str
    request: Request
    is_external: bool = False  # Its header calls it a view of the outside of the eye.


# What to do for one file. A result stands in it where no pixels are needed to settle it.
_Plan = list[FrameResult | _FrameToGrade]


def grade_files(pool: GradingPool, files: Iterable[ImageFile]) -> Iterator[Iterator[FrameResult]]:
    """Yield each file's results, of which there is at least one. Read them in order, as the pool works ahead."""
    plans, plans_ahead = tee(enumerate(map(_plan, files)))
    in_hand = 0  # The place of the file whose results are being read.

    def requests() -> Iterator[Request]:
        for place, plan in plans_ahead:
            for step in plan:
                if isinstance(step, _FrameToGrade) and place >= in_hand:  # The rest of an earlier file is not wanted.
                    yield step.request

    with closing(Lookahead(pool, requests())) as lookahead:
        for place, plan in plans:
            in_hand = place
            yield _results(plan, lookahead)


def _plan(file: ImageFile) -> _Plan:
    try:
        if is_photograph(file.path):
            return _plan_photographs(file)
        return _plan_object(file)
    except OSError as error:
        return [FrameResult(None, ImageFindings(file.source, file.laterality, Refusal.FAILED), fault=describe(error))]
    except UnreadableError:
        return _refused(file, [file.laterality], refusal_of_file(file.path))
    except DicomError as error:
        return _refused(file, [file.laterality], refusal_for(error))


def _plan_photographs(file: ImageFile) -> _Plan:
    pages = max(count_photographs(file.path), 1)
    return _plan_frames(file, [file.laterality] * pages, is_dicom=False)


def _plan_object(file: ImageFile) -> _Plan:
    header = read_header(file.path)
    sides = [Laterality(side) if side else None for side in header.lateralities]
    if header.kind is not ObjectKind.STILL_IMAGE:
        return _refused(file, sides, _REFUSED_KINDS.get(header.kind, Refusal.UNSUPPORTED))
    if header.frames > len(sides):
        return _refused(file, sides, Refusal.OVER_LIMIT)
    pixels = header.rows * header.columns
    return _plan_frames(file, sides, is_dicom=True, is_external=header.external_view, pixels=pixels)


def _plan_frames(
    file: ImageFile, sides: list[Laterality | None], *, is_dicom: bool, is_external: bool = False, pixels: int = 0
) -> _Plan:
    """Plan to grade one frame for each of `sides`."""
    if len(sides) > file.most_frames:
        return _refused(file, sides, Refusal.OVER_LIMIT)
    plan: _Plan = []
    for index, side in enumerate(sides):
        number = None
        source = file.source
        if len(sides) > 1:
            number = index + 1
            source = f"{file.source}#{number}"
        request = Request(
            file.path, is_dicom, index, side, has_more=index + 1 < len(sides), pixels=pixels, precedence=file.precedence
        )
        plan.append(_FrameToGrade(number, source, request, is_external))
    return plan


def _refused(file: ImageFile, sides: Iterable[Laterality | None], refusal: Refusal) -> _Plan:
    return [FrameResult(None, findings) for findings in refused_object(file.source, sides, refusal)]


def _results(plan: _Plan, lookahead: Lookahead) -> Iterator[FrameResult]:
    """Yield the results of one file. Once it cannot be decoded, its further frames are refused without a try."""
    crashes = 0
    reply_for_the_rest: Reply | None = None
    for step in plan:
        if isinstance(step, FrameResult):
            yield step
            continue
        reply = reply_for_the_rest or lookahead.reply_to(step.request)
        if reply.graded:
            yield _graded_result(step, reply.graded, reply.view)
            continue
        has_crashed = reply.refusal is Refusal.FAILED and not reply.fault
        if has_crashed:
            crashes += 1
        if not has_crashed or crashes == _FAILED_FRAMES_PER_FILE:
            reply_for_the_rest = reply
        findings = ImageFindings(step.source, step.request.laterality, reply.refusal)
        yield FrameResult(step.number, findings, fault=reply.fault)


def _graded_result(frame: _FrameToGrade, graded: GradedImage, view: bytes) -> FrameResult:
    findings = replace(graded.findings, source=frame.source)
    # A camera may leave the label on while it photographs the retina, so a frame that can be graded is.
    if frame.is_external and not findings.gradable:
        findings = ImageFindings(frame.source, findings.laterality, Refusal.EXTERNAL_VIEW)
    return FrameResult(frame.number, findings, replace(graded, findings=findings), view=view)
