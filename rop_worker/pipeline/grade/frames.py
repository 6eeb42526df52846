"""From files to a result for each of their frames, whatever is wrong with them.

with Supervisor.from_settings(settings) as supervisor:
    for frames in grade_files(supervisor, [File(path, str(path)) for path in paths]):
        findings = [frame.findings for frame in frames]
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from itertools import chain, tee
from pathlib import Path

from dicom_node import MAX_FRAMES, Header, Kind, OverLimitError, UnreadableError, read_header
from rop_clinical import ImageFindings, Laterality, Refusal
from rop_worker.grading.results import GradedImage
from rop_worker.photographs import PHOTOGRAPH_SUFFIXES
from rop_worker.pipeline.grade.child import Reply, Request
from rop_worker.pipeline.grade.supervisor import ChildFailed, Supervisor

_FAILED_FRAMES_PER_FILE = 2  # A frame that kills the decoder also bars the way to those after it.


@dataclass(frozen=True)
class File:
    """A DICOM, JPEG or PNG file."""

    path: Path
    source: str = ""  # Its findings are named so, or `source#2` in a multi-frame object.
    laterality: Laterality | None = None  # For a file that has no DICOM header to state it.


@dataclass(frozen=True)
class Frame:
    number: int | None  # From 1, and only in a multi-frame object.
    findings: ImageFindings
    graded: GradedImage | None = None  # None if the grader never saw it; `findings.refusal` says why.


@dataclass(frozen=True)
class _Wanted:
    number: int | None
    source: str
    request: Request


_Plan = list[Frame | _Wanted]


def grade_files(
    supervisor: Supervisor, files: Iterable[File], glance: Callable[[], None] | None = None
) -> Iterator[Iterator[Frame]]:
    """Each file's frames, to be read in order. The child works ahead, across the files.

    With a `glance` the work is optional: the glance may end it by raising, and ChildFailed ends it too.
    """
    suspects: set[Request] = set()

    def answer(request: Request, following: Iterable[Request]) -> Reply:
        """Two tries: one among others and, if the child fails then, one alone to show whose fault it was."""
        if request not in suspects:
            try:
                return supervisor.answer(request, following, glance)
            except ChildFailed as failure:
                if glance:
                    raise
                suspects.update(failure.suspects)
        suspects.discard(request)
        with suppress(ChildFailed):
            return supervisor.answer(request)
        suspects.clear()
        return Reply(refusal=Refusal.FAILED)

    (plans,) = tee(map(_plan, files), 1)
    for plan in plans:
        yield _frames(plan, plans, answer)


def refused_object(source: str, header: Header, refusal: Refusal) -> list[Frame]:
    """A whole object as not graded: one entry for each eye that it shows."""
    sides = dict.fromkeys(side and Laterality(side) for side in header.lateralities) or {None: None}
    return [
        Frame(None, ImageFindings(source if len(sides) == 1 else f"{source}#{side or 'unknown'}", side, refusal))
        for side in sides
    ]


def _plan(file: File) -> _Plan:
    """What to ask the child for, or the result if the header settles it."""
    path, source = file.path, file.source
    if path.suffix.lower() in PHOTOGRAPH_SUFFIXES:
        return [_Wanted(None, source, Request(path, False, 0, file.laterality))]
    try:
        header = read_header(path)
    except OverLimitError:
        return [Frame(None, ImageFindings(source, file.laterality, Refusal.OVER_LIMIT))]
    except (UnreadableError, OSError):
        return [Frame(None, ImageFindings(source, file.laterality, Refusal.UNDECODABLE))]
    if header.kind is not Kind.STILL_IMAGE:
        return [*refused_object(source, header, Refusal.VIDEO if header.frames else Refusal.UNDECODABLE)]
    if header.frames > MAX_FRAMES:
        return [*refused_object(source, header, Refusal.OVER_LIMIT)]
    plan: _Plan = []
    for index, side in enumerate(header.lateralities):
        number = index + 1 if header.frames > 1 else None
        request = Request(path, True, index, Laterality(side) if side else None)
        plan.append(_Wanted(number, source if number is None else f"{source}#{number}", request))
    return plan


def _frames(
    plan: _Plan, later: Iterator[_Plan], answer: Callable[[Request, Iterable[Request]], Reply]
) -> Iterator[Frame]:
    """`later` is a `tee`, so that a copy of it looks ahead."""
    failures = 0
    the_rest: Reply | None = None
    for place, step in enumerate(plan, start=1):
        if isinstance(step, Frame):
            yield step
            continue
        ahead = chain(plan[place:], chain.from_iterable(copy(later)))
        reply = the_rest or answer(step.request, (each.request for each in ahead if isinstance(each, _Wanted)))
        if reply.graded:
            findings = replace(reply.graded.findings, source=step.source)
            yield Frame(step.number, findings, replace(reply.graded, findings=findings))
            continue
        failures += reply.refusal is Refusal.FAILED
        if reply.refusal is not Refusal.FAILED or failures == _FAILED_FRAMES_PER_FILE:
            the_rest = reply
        yield Frame(step.number, ImageFindings(step.source, step.request.laterality, reply.refusal))
