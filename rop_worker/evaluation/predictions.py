"""What a model said of each photograph, and the CSV that holds it."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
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
from rop_worker.datasets.rows import ManifestRow
from rop_worker.datasets.writing import write_table
from rop_worker.evaluation.matching import line_list, match_names
from rop_worker.files.spreadsheets import TableRow, column_name, read_table
from rop_worker.grading.results import BOX_CLASSES, MASKS
from rop_worker.text.errors import UserError


@dataclass(frozen=True)
class Prediction:
    """The answers on one photograph, eye or exam. None is no answer."""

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
        """The grader's findings on a row."""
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
    """The predictions for `rows`, and notes on what was left aside. Raises UserError."""
    records = read_table(path, ("image",), _ALIASES)
    if not records:
        raise UserError(f"{path} lists no images")
    names = records[0].cells.keys()
    holds_labels = is_manifest or "rop" in names or any(name.startswith("predicted_") for name in names)
    columns = {name: f"predicted_{name}" if holds_labels and name in LABELS else name for name in _READERS}
    columns |= {"call": "predicted_rop"} if "call" not in names else {}
    columns = {name: column for name, column in columns.items() if column in names}
    if columns.keys() <= _NO_ANSWERS:
        wanted = "predicted_rop, predicted_stage" if holds_labels else "call, stage"
        raise UserError(f"{path} has no column of predictions, such as rop_probability, {wanted}")

    matched, unknown = match_names(path, records, rows)
    predictions = [_prediction(path, record, row, columns) for record, row in matched]
    notes = [f"Left aside, as the manifest does not list them: the predictions on {line_list(unknown)}."] * bool(
        unknown
    )
    for name in sorted(set(columns.values()) & {"stage", "plus", "severity"}):
        labels = [getattr(row.labels, name) for _, row in matched]
        if any(labels) and labels == [getattr(prediction, name) for prediction in predictions]:
            notes.append(f"The predicted {name} equals the label in every row. Check that it is not the label's copy.")
    return predictions, notes


def _least(grade: Grade[T]) -> T | None:
    return grade.floor if grade.assessed and grade.estimate is None else None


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
    flagged = call == "flagged" if call and gradable else None
    return Prediction(row.image, row.frame, gradable, flagged=flagged, dice=dice, **given)


def _cells_of(prediction: Prediction, root: str) -> dict[str, str]:
    name = prediction.image.absolute().relative_to(root).as_posix()
    special = {
        "call": {None: None, False: "normal", True: "flagged"}[prediction.flagged],
        "boxes": "; ".join(
            " ".join(map(spell, (box.label, box.probability, *box.top_left, *box.bottom_right)))
            for box in prediction.boxes
        ),
        **{f"dice_{mask}": prediction.dice.get(mask) for mask in MASKS},
    }
    return {
        "image": name if name[0].isalnum() else f"./{name}",  # A spreadsheet would run `=1.jpg`.
        "frame": str(prediction.frame) if prediction.frame > 1 else "",
    } | {name: spell(special[name] if name in special else getattr(prediction, name)) for name in _READERS}


def _read_share(text: str) -> float | None:
    number = cells.read_number(text.removesuffix("%"))
    if number is not None and not 0 <= (number := number / 100 if text.endswith("%") else number) <= 1:
        raise ValueError(f"{text[:40]!r} is not between 0 and 1")
    return number


def _read_call(text: str) -> str | None:
    if (word := text.casefold()) in ("normal", "flagged", "ungradable"):
        return word
    try:
        return {None: None, False: "normal", True: "flagged"}[cells.read_answer(text)]
    except ValueError:
        raise ValueError(f"{text[:40]!r} is not normal, flagged or ungradable") from None


def _read_refusal(text: str) -> str | None:
    """Reasons go into a result that is shared. One that is more than a few plain words may quote a file or an ID."""
    if cells.is_blank(text) or text.casefold() in ("no", "none", "false", "0"):
        return None
    return text.casefold() if re.fullmatch(r"[^\W\d]+([ -][^\W\d]+){0,3}", text) else "for another reason"


def _read_priority(text: str) -> Priority | None:
    if not cells.is_blank(text) and text.casefold() not in list(Priority):
        raise ValueError(f"{text[:40]!r} is not one of {', '.join(Priority)}")
    return None if cells.is_blank(text) else Priority(text.casefold())


def _read_boxes(text: str) -> tuple[Box, ...] | None:
    if cells.is_blank(text) or text.casefold() == "none":
        return None
    boxes = []
    for part in filter(str.strip, text.split(";")):
        label, share, edges, *_ = *part.split(maxsplit=2), "", ""
        label = column_name(label).replace("_", "-")
        if label not in BOX_CLASSES or not edges or (probability := _read_share(share)) is None:
            raise ValueError(f"a box is: class probability left top right bottom; classes: {', '.join(BOX_CLASSES)}")
        left, top, right, bottom = _read_edges(edges)
        boxes.append(Box(label, probability, (left, top), (right, bottom)))
    return tuple(boxes)


def _read_edges(text: str) -> list[float]:
    """Unlike a drawn box, a predicted one may reach past the frame."""
    edges = [number for part in text.split() if (number := cells.read_number(part)) is not None]
    if len(edges) != 4 or edges[0] > edges[2] or edges[1] > edges[3]:
        raise ValueError(f"{text[:40]!r} is not left top right bottom, in pixels")
    return edges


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
