"""The pages after the first: every image beside its overlay, worst first."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from reports import wording
from reports.pdf import figures
from reports.pdf.layout import BODY, NOTE, STRONG, Block, Style, deferred, row, rule, space, stack, text
from reports.pdf.summary import heading
from reports.report import Report
from rop_clinical import Grade, ImageFindings, eye_name, image_severity, is_clear, is_unlike_normal, reading_order

_GAP = 4
_PHOTO_SHARE = 0.325


def evidence_heading(width: float) -> Block:
    title = heading("Images", "Worst first; unmarked on the left, with the overlay on the right", width)
    return stack(title, space(4), figures.legend(), space(2))


def evidence(report: Report, width: float) -> Iterator[Block]:
    names = wording.numbered_images(report.exam)
    for image in sorted((image for eye in report.exam.eyes for image in eye.images), key=reading_order):
        yield deferred(partial(_entry, report, image, names[image.source], width))


def _entry(report: Report, image: ImageFindings, name: str, width: float) -> Block:
    photo = width * _PHOTO_SHARE
    offset = 2 * photo + _GAP + 10
    words = stack(
        text(f"{name}  ·  {eye_name(image.laterality)}", width - offset, Style(10, bold=True)),
        text(wording.image_label(report, image), width - offset, NOTE, 2),
        rule(width - offset),
        *_findings(image, width - offset),
    )
    return stack(space(6), row((0, figures.image_pair(report.image(image), image, photo, _GAP)), (offset, words)))


def _findings(image: ImageFindings, width: float) -> Iterator[Block]:
    usable = [] if image.quality is None else [f"Usable field {image.quality:.0%}"]
    if image.refusal:
        yield text("Not graded", width, STRONG)
        yield text(image.refusal.text, width, BODY)
        yield from (text(line, width, NOTE) for line in usable)
        return

    def graded(label: str, grade: Grade[Any]) -> Block:
        return row(
            (0, text(label, 38, Style(8, NOTE.colour))),
            (38, text(wording.verdict_for(image, grade), width - 38, Style(8))),
        )

    yield text(_headline(image), width, STRONG)
    if image.side_conflict:
        yield text("Disc and fovea suggest the other eye", width, Style(8, bold=True))
    yield graded("Stage", image.stage)
    if image.shows_rop and not image.after_laser:
        yield graded("Zone", image.zone)
    yield graded("Plus", image.plus)
    yield graded("Severity", image_severity(image))
    signs = {"Aggressive ROP": image.aggressive, "Laser scars": image.laser}
    shown = [name for name, seen in (("disc", image.disc), ("temporal retina", image.shows_temporal)) if seen]
    notes = [
        "  ·  ".join(f"{name}: {wording.verdict(sign).lower()}" for name, sign in signs.items() if sign.assessed),
        wording.after_laser(image),
        wording.not_excluded(image.stage),
        wording.extent(image),
        "  ·  ".join(filter(None, (wording.rop_chance(image), *usable))),
        wording.plus_score(image.plus_score),
        wording.vascular(image.vascular) if image.vascular else "",
        "; ".join(map(figures.box_label, wording.named_boxes(image))),
        f"Shows the {' and '.join(shown)}" if shown else "",
    ]
    yield space(1)
    yield from (text(note, width, NOTE, 3) for note in notes)


def _headline(image: ImageFindings) -> str:
    if image.after_laser:
        return "Treated eye, with aggressive ROP" if image.shows_aggressive else "Treated eye"
    if image.shows_rop:
        return "Aggressive ROP seen" if image.shows_aggressive else "ROP seen"
    if is_clear(image):
        return "Looks normal"
    return "Unlike normal" if is_unlike_normal(image) else "Abnormal vessels"
