"""The pages after the first: every image beside its overlay, worst first."""

from collections.abc import Iterator
from typing import Any

from reports import wording
from reports.pdf import figures
from reports.pdf.layout import BODY, NOTE, STRONG, Block, Style, row, rule, space, stack, text
from reports.pdf.summary import heading
from reports.report import Report
from rop_clinical import Grade, ImageFindings, eye_name, image_severity, is_clear, reading_order

_GAP = 4
_PHOTO_SHARE = 0.325


def evidence_heading(width: float) -> Block:
    title = heading("Images", "Worst first; unmarked on the left, with the overlay on the right", width)
    return stack(title, space(4), figures.legend(), space(2))


def evidence(report: Report, width: float) -> Iterator[Block]:
    names = wording.numbered_images(report.exam)
    photo = width * _PHOTO_SHARE
    offset = 2 * photo + _GAP + 10
    for image in sorted((image for eye in report.exam.eyes for image in eye.images), key=reading_order):
        words = stack(
            text(f"{names[image.source]}  ·  {eye_name(image.laterality)}", width - offset, Style(10, bold=True)),
            text(wording.image_label(report, image), width - offset, NOTE, 2),
            rule(width - offset),
            *_findings(image, width - offset),
        )
        yield stack(space(6), row((0, figures.image_pair(report.image(image), image, photo, _GAP)), (offset, words)))


def _findings(image: ImageFindings, width: float) -> Iterator[Block]:
    usable = [] if image.quality is None else [f"Usable field {image.quality:.0%}"]
    if image.refusal:
        yield text("Not graded", width, STRONG)
        yield text(image.refusal.text, width, BODY)
        yield from (text(line, width, NOTE) for line in usable)
        return

    def graded(label: str, grade: Grade[Any]) -> Block:
        return row(
            (0, text(label, 38, Style(8, NOTE.colour))), (38, text(wording.verdict(grade), width - 38, Style(8)))
        )

    yield text(_headline(image), width, STRONG)
    if image.side_conflict:
        yield text("Disc and fovea suggest the other eye", width, Style(8, bold=True))
    yield graded("Stage", image.stage)
    if image.shows_rop:
        yield graded("Zone", image.zone)
    yield graded("Plus", image.plus)
    yield graded("Severity", image_severity(image))
    chance = [] if image.rop_probability is None else [f"ROP probability {wording.probability(image.rop_probability)}"]
    shown = [name for name, seen in (("disc", image.disc), ("temporal retina", image.shows_temporal)) if seen]
    notes = [
        wording.not_excluded(image.stage),
        wording.extent(image),
        "  ·  ".join(chance + usable),
        wording.vascular(image.vascular) if image.vascular else "",
        "; ".join(map(figures.box_label, image.boxes)),
        f"Shows the {' and '.join(shown)}" if shown else "",
    ]
    yield space(1)
    yield from (text(note, width, NOTE, 3) for note in notes)


def _headline(image: ImageFindings) -> str:
    if image.shows_rop:
        return "ROP seen"
    if is_clear(image):
        return "Looks normal"
    return "Abnormal vessels" if image.looks_normal and image.plus.assessed else "Unlike normal; no ridge found"
