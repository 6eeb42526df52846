"""What a model said of each photograph, and the CSV that holds it."""

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from rop_clinical import (
    Box,
    Grade,
    ImageFindings,
    Plus,
    Priority,
    Severity,
    Sign,
    Stage,
    Zone,
    image_severity,
    is_clear,
)
from rop_clinical.grades import T
from rop_worker.datasets import cells
from rop_worker.datasets.labels import LABELS, spell
from rop_worker.datasets.manifest import ALIASES, LABEL_ALIASES
from rop_worker.datasets.rows import Edges, ManifestRow
from rop_worker.datasets.writing import write_table
from rop_worker.evaluation.matching import line_list, match_names
from rop_worker.files.spreadsheets import TableRow, column_name, read_table
from rop_worker.grading.results import BOX_CLASSES, MASKS
from rop_worker.text.errors import UserError

_CALLS = {None: None, False: "normal", True: "flagged"}  # The column `call`, by the value of `flagged`.


@dataclass(frozen=True)
class Prediction:
    """A model's or a reader's answers on one photograph, eye or exam. A field is None where it gave no answer."""

    image: Path
    frame: int = 1
    gradable: bool = True
    refusal: str = ""
    flagged: bool | None = None  # False is called normal. Without a call, the other answers make one.
    rop_probability: float | None = None
    stage: Stage | None = None
    plus: Plus | None = None
    plus_probability: float | None = None
    plus_score: float | None = None
    zone: Zone | None = None
    severity: Severity | None = None
    aggressive: bool | None = None
    aggressive_probability: float | None = None
    laser: bool | None = None
    laser_probability: float | None = None
    quality: float | None = None  # 0-1.
    dice: Mapping[str, float] = field(default_factory=dict)  # Against each mask that was drawn.
    boxes: tuple[Box, ...] = ()
    exam_priority: Priority | None = None
    least_stage: Stage | None = None  # What is certain, where the grade itself is not.
    least_plus: Plus | None = None

    @classmethod
    def of(cls, row: ManifestRow, findings: ImageFindings, dice: Mapping[str, float] | None = None) -> Self:
        """Return the grader's findings on a row as a prediction."""
        if findings.refusal:
            refusal = str(findings.refusal)
            return cls(row.image, row.frame, False, refusal, quality=findings.quality, dice=dict(dice or {}))
        present = {None: None, Sign.ABSENT: False, Sign.PRESENT: True}
        return cls(
            row.image,
            row.frame,
            flagged=not is_clear(findings),
            rop_probability=findings.rop_probability,
            stage=findings.stage.estimate,
            plus=findings.plus.estimate,
            plus_probability=findings.plus_probability,
            plus_score=findings.plus_score,
            zone=findings.zone.estimate,
            severity=image_severity(findings).estimate,
            aggressive=present[findings.aggressive.estimate],
            aggressive_probability=findings.aggressive_probability,
            laser=present[findings.laser.estimate],
            laser_probability=findings.laser_probability,
            quality=findings.quality,
            dice=dict(dice or {}),
            boxes=findings.boxes,
            least_stage=_least(findings.stage),
            least_plus=_least(findings.plus),
        )


def write_predictions(path: Path, predictions: Sequence[Prediction], listed: Sequence[ManifestRow] = ()) -> None:
    """Write the CSV. Paths start at the folder that holds all photographs, so it fits any copy of the set."""
    images = [*(prediction.image for prediction in predictions), *(row.image for row in listed)]
    root = os.path.commonpath([image.absolute().parent for image in images])
    records = [_cells_of(prediction, root) for prediction in predictions]
    write_table(path, records[0], records)


def read_predictions(
    path: Path, rows: Sequence[ManifestRow], *, is_manifest: bool = False
) -> tuple[list[Prediction], list[str]]:
    """Read the predictions for `rows`. Also return notes on what was left aside. Raises UserError."""
    records = read_table(path, ("image",), _ALIASES)
    if not records:
        raise UserError(f"{path} lists no images")
    columns = _prediction_columns(path, records[0].cells.keys(), is_manifest=is_manifest)
    matched, unknown = match_names(path, records, rows)
    predictions = [_prediction(path, record, row, columns) for record, row in matched]
    notes = []
    if unknown:
        notes.append(f"Left aside, as the manifest does not list them: the predictions on {line_list(unknown)}.")
    for name in sorted(set(columns.values()) & {"stage", "plus", "severity"}):
        labels = [getattr(row.labels, name) for _, row in matched]
        if any(labels) and labels == [getattr(prediction, name) for prediction in predictions]:
            notes.append(f"The predicted {name} equals the label in every row. Check that it is not the label's copy.")
    return predictions, notes


def _prediction_columns(path: Path, headings: Collection[str], *, is_manifest: bool) -> dict[str, str]:
    """Return the column that holds each answer. In a file that has labels too, it is `predicted_<label>`."""
    holds_labels = is_manifest or "rop" in headings or any(name.startswith("predicted_") for name in headings)
    columns = {}
    for name in _READERS:
        column = name
        if holds_labels and name in LABELS:
            column = f"predicted_{name}"
        if name == "call" and name not in headings:
            column = "predicted_rop"
        if column in headings:
            columns[name] = column
    if columns.keys() <= _NO_ANSWERS:
        wanted = "predicted_rop, predicted_stage" if holds_labels else "call, stage"
        raise UserError(f"{path} has no column of predictions, such as rop_probability, {wanted}")
    return columns


def _least(grade: Grade[T]) -> T | None:
    """Return the mildest possible value of a grade that was assessed but has no estimate."""
    if grade.assessed and grade.estimate is None:
        return grade.floor
    return None


def _prediction(path: Path, record: TableRow, row: ManifestRow, columns: Mapping[str, str]) -> Prediction:
    # A grader's "none" means no disease, but `None` is what a Python script writes for a prediction that failed.
    filled = {name: column for name, column in columns.items() if record.cells[column] != "None"}
    read = ((name, record.read(path, column, _READERS[name])) for name, column in filled.items())
    given = {name: value for name, value in read if value is not None}
    answered = bool(given.keys() - _NO_ANSWERS) or columns.keys() <= _NO_ANSWERS | _ONLY_WHERE_FOUND
    call = given.pop("call", None)
    gradable = given.pop("gradable", answered) and "refusal" not in given and call != "ungradable"
    dice = {name: given.pop(f"dice_{name}") for name in MASKS if f"dice_{name}" in given}
    if not gradable:
        given = {name: value for name, value in given.items() if name in _NO_ANSWERS}
    flagged = None
    if call and gradable:
        flagged = call == "flagged"
    return Prediction(row.image, row.frame, gradable, flagged=flagged, dice=dice, **given)


def _cells_of(prediction: Prediction, root: str) -> dict[str, str]:
    image = prediction.image.absolute().relative_to(root).as_posix()
    if not image[0].isalnum():  # A spreadsheet would run `=1.jpg`.
        image = f"./{image}"
    frame = str(prediction.frame) if prediction.frame > 1 else ""
    values = vars(prediction) | {
        "call": _CALLS[prediction.flagged],
        "boxes": "; ".join(map(_box_text, prediction.boxes)),
        **{f"dice_{mask}": prediction.dice.get(mask) for mask in MASKS},
    }
    return {"image": image, "frame": frame} | {name: spell(values[name]) for name in _READERS}


def _box_text(box: Box) -> str:
    return " ".join(map(spell, (box.label, box.probability, *box.top_left, *box.bottom_right)))


def _read_share(text: str) -> float | None:
    """Read a number from 0 to 1, or a percentage."""
    number = cells.read_number(text.removesuffix("%"))
    if number is None:
        return None
    if text.endswith("%"):
        number /= 100
    if not 0 <= number <= 1:
        raise ValueError(f"{text[:40]!r} is not between 0 and 1")
    return number


def _read_call(text: str) -> str | None:
    word = text.casefold()
    if word in ("normal", "flagged", "ungradable"):
        return word
    try:
        return _CALLS[cells.read_answer(text)]
    except ValueError:
        raise ValueError(f"{text[:40]!r} is not normal, flagged or ungradable") from None


def _read_refusal(text: str) -> str | None:
    """Read a reason for a refusal. Results are shared, so only a few plain words are kept: more may quote an ID."""
    if cells.is_blank(text) or text.casefold() in ("no", "none", "false", "0"):
        return None
    if re.fullmatch(r"[^\W\d]+([ -][^\W\d]+){0,3}", text):
        return text.casefold()
    return "for another reason"


def _read_priority(text: str) -> Priority | None:
    if cells.is_blank(text):
        return None
    if text.casefold() not in list(Priority):
        raise ValueError(f"{text[:40]!r} is not one of {', '.join(Priority)}")
    return Priority(text.casefold())


def _read_boxes(text: str) -> tuple[Box, ...] | None:
    if cells.is_blank(text) or text.casefold() == "none":
        return None
    return tuple(_read_box(part) for part in text.split(";") if part.strip())


def _read_box(text: str) -> Box:
    malformed = ValueError(f"a box is: class probability left top right bottom; classes: {', '.join(BOX_CLASSES)}")
    words = text.split(maxsplit=2)
    if len(words) < 3:
        raise malformed
    name, share, edges = words
    label = column_name(name).replace("_", "-")
    if label not in BOX_CLASSES:
        raise malformed
    probability = _read_share(share)
    if probability is None:
        raise malformed
    left, top, right, bottom = _read_edges(edges)
    return Box(label, probability, (left, top), (right, bottom))


def _read_edges(text: str) -> Edges:
    """Read a predicted box's edges. Unlike a drawn box, it may reach past the frame."""
    numbers = [number for number in map(cells.read_number, text.split()) if number is not None]
    if len(numbers) == 4:
        left, top, right, bottom = numbers
        if left <= right and top <= bottom:
            return left, top, right, bottom
    raise ValueError(f"{text[:40]!r} is not left top right bottom, in pixels")


_READERS: Mapping[str, Callable[[str], Any]] = {
    "gradable": cells.read_answer,
    "refusal": _read_refusal,
    "call": _read_call,
    "rop_probability": _read_share,
    "stage": cells.read_stage,
    "least_stage": cells.read_stage,
    "plus": cells.read_plus,
    "least_plus": cells.read_plus,
    "plus_probability": _read_share,
    "plus_score": cells.read_plus_score,
    "zone": cells.read_zone,
    "severity": cells.read_severity,
    "aggressive": cells.read_answer,
    "aggressive_probability": _read_share,
    "laser": cells.read_answer,
    "laser_probability": _read_share,
    "quality": _read_share,
    **{f"dice_{name}": _read_share for name in MASKS},
    "boxes": _read_boxes,
    "exam_priority": _read_priority,
}
_NO_ANSWERS = {"gradable", "refusal", "quality", "exam_priority"}
_ONLY_WHERE_FOUND = {"boxes", "zone", *(f"dice_{name}" for name in MASKS)}  # An empty cell of these is no refusal.
_ALIASES: Mapping[str, Sequence[str]] = {
    **dict.fromkeys(_READERS, ()),
    **LABEL_ALIASES,
    **{f"predicted_{name}": (f"pred_{name}", f"{name}_predicted") for name in LABELS},
    "image": ALIASES["image"],
    "rop_probability": ("rop_prob", "probability", "prob"),
}
