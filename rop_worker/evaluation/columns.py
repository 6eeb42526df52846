"""The units of one level as arrays, ready to be counted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Self

import numpy as np

from rop_clinical import Priority, Severity
from rop_worker.datasets.groups import pick
from rop_worker.datasets.labels import SCALES, spell
from rop_worker.datasets.rows import Labels, ManifestRow
from rop_worker.evaluation.predictions import Prediction
from rop_worker.evaluation.statistics.agreement import NO_ANSWER
from rop_worker.evaluation.statistics.intervals import Array
from rop_worker.evaluation.units import Level, answers_of, truth_of, units_of

ABSENT = -1  # No label, or a unit that a reader did not read.
NOT_STATED = "not stated"
# The headings of each task's confusion matrix: CLASSES are its rows, which are the labels, and COLUMNS the answers.
CLASSES: Mapping[str, Sequence[str]] = {name: list(map(spell, scale)) for name, scale in SCALES.items()} | {
    "rop": ("no ROP", "ROP"),
    "gradable": ("gradable", "not gradable"),
    "priority": ("no ROP", "ROP, severity not labelled", "mild", "semi-urgent", "urgent"),
}
COLUMNS: Mapping[str, Sequence[str]] = {name: [*classes, *NO_ANSWER] for name, classes in CLASSES.items()} | {
    "rop": ("normal", "flagged", *NO_ANSWER),
    "gradable": ("graded", "refused"),
    "priority": [str(priority) for priority in Priority],
}
QUALITY_BANDS = {"under 0.7": 0.7, "0.7 to 0.9": 0.9, "0.9 or more": np.inf}
# Each band has the value at which the next begins. Ages are in days.
_GESTATION_BANDS = {"under 28 weeks": 28 * 7, "28 to 31 weeks": 32 * 7, "32 weeks or more": np.inf}
_WEIGHT_BANDS = {"under 1,000 g": 1000, "1,000 to 1,499 g": 1500, "1,500 g or more": np.inf}
_POSTMENSTRUAL_BANDS = {"under 34 weeks": 34 * 7, "34 to 37 weeks": 38 * 7, "38 weeks or more": np.inf}
BANDS = (*QUALITY_BANDS, *_GESTATION_BANDS, *_WEIGHT_BANDS, *_POSTMENSTRUAL_BANDS)  # In the order shown.
_BLINDING = {None: "", True: "blind", False: "model shown"}
_TREATMENT = {None: NOT_STATED, False: "not lasered", True: "lasered"}
_LABELLED_QUALITY = {None: "", False: "not gradable", True: "gradable"}
_SCORES = ("rop_probability", "plus_probability", "aggressive_probability", "laser_probability", "plus_score")


@dataclass(frozen=True)
class Columns:
    """The images, eyes or patients of one level. Every array has one value for each of these units."""

    members: Array  # Of each unit, the list of its photographs' indices among the rows.
    patients: Array
    gradable: Array
    truth: Mapping[str, Array]  # Indices in CLASSES.
    answer: Mapping[str, Array]  # Indices in COLUMNS.
    scores: Mapping[str, Array]  # NaN where there is none.
    true_plus_score: Array
    groups: Mapping[str, Array]

    @classmethod
    def of(cls, rows: Sequence[ManifestRow], predictions: Sequence[Prediction], level: Level) -> Self:
        """Build the columns from predictions that have been through `complete`, in the order of the rows."""
        members = np.fromiter(units_of(rows, level), object)
        units = [pick(rows, unit) for unit in members]
        truths = [truth_of(unit, level) for unit in units]
        answers = [answer for answer in answers_of(rows, predictions, level) if answer]
        gradable = np.array([answer.gradable for answer in answers], bool)

        truth = {name: _indices(_values(truths, name), scale) for name, scale in SCALES.items()}
        answer = {name: answer_indices(answers, name) for name in SCALES}
        if level is Level.IMAGE:
            truth["gradable"] = _indices(_values(truths, "gradable"), (True, False))
            answer["gradable"] = (~gradable).astype(int)
        if level is Level.PATIENT:
            truth["priority"] = np.array([_priority_class(labels) for labels in truths], int)
            answer["priority"] = _indices(_values(answers, "exam_priority"), list(Priority))

        groups: dict[str, list[str]] = {}
        for unit, indices, labels in zip(units, members, truths, strict=True):
            for grouping, name in _subgroups(unit, pick(predictions, indices), labels).items():
                groups.setdefault(grouping, []).append(name)
        return cls(
            members=members,
            patients=np.array([unit[0].patient for unit in units], object),
            gradable=gradable,
            truth=truth,
            answer=answer,
            scores={name: np.array(_values(answers, name), float) for name in _SCORES},
            true_plus_score=np.array(_values(truths, "plus_score"), float),
            groups={grouping: np.array(names, object) for grouping, names in groups.items()},
        )

    def __len__(self) -> int:
        return len(self.members)

    def only(self, keep: Array) -> Self:
        """Return the columns of the units for which `keep` is true."""

        def kept(column: Any) -> Any:
            if isinstance(column, dict):
                return {name: kept(part) for name, part in column.items()}
            return column[keep]

        return type(self)(**kept(vars(self)))


def answer_indices(answers: Sequence[Prediction | None], task: str) -> Array:
    """Return each answer's column in the confusion matrix of one task, or ABSENT where the answer is None."""
    scale = SCALES[task]
    field = "flagged" if task == "rop" else task
    column_of = {value: index for index, value in enumerate(scale)}
    columns = []
    for answer in answers:
        if answer is None:
            columns.append(ABSENT)
            continue
        no_answer = "unsure" if answer.gradable else "ungradable"
        columns.append(column_of.get(getattr(answer, field), COLUMNS[task].index(no_answer)))
    return np.array(columns, int)


def _subgroups(rows: Sequence[ManifestRow], predictions: Sequence[Prediction], truth: Labels) -> dict[str, str]:
    """Name the subgroup that one unit is in, for each way of grouping them."""
    return {
        "site": _shared([row.site for row in rows]),
        "camera": _shared([row.camera for row in rows]),
        "quality": _quality(predictions),
        "labelled_quality": _shared([_LABELLED_QUALITY[row.labels.gradable] for row in rows]),
        "treatment": _TREATMENT[truth.laser],
        "gestation": _band([row.gestation_days for row in rows], _GESTATION_BANDS),
        "birth_weight": _band([row.birth_weight_grams for row in rows], _WEIGHT_BANDS),
        "postmenstrual_age": _band([row.postmenstrual_days for row in rows], _POSTMENSTRUAL_BANDS),
        "blinding": _shared([_BLINDING[row.blind] for row in rows]),
        "reader": _shared([row.reader_code for row in rows]),
    }


def _values(items: Sequence[object], name: str) -> list[Any]:
    return [getattr(item, name) for item in items]


def _indices(values: Sequence[Any], scale: Sequence[Any]) -> Array:
    indices = {value: index for index, value in enumerate(scale)}
    return np.array([indices.get(value, ABSENT) for value in values], int)


def _priority_class(labels: Labels) -> int:
    """Return the labels' index in `CLASSES["priority"]`, against which an exam's priority is judged."""
    if labels.severity not in (None, Severity.NORMAL):
        return CLASSES["priority"].index(str(labels.severity))
    return ABSENT if labels.rop is None else int(labels.rop)


def _shared(names: Sequence[str]) -> str:
    """Return the name that all of a unit's photographs have, or `mixed`."""
    if len(set(names)) != 1:
        return "mixed"
    return names[0] or NOT_STATED


def _band(values: Sequence[int | None], bands: Mapping[str, float]) -> str:
    """Name the band of a unit's value, which need be given for only one of its photographs."""
    names = [_band_of(value, bands) for value in values if value is not None]
    return _shared(names) if names else NOT_STATED


def _band_of(value: float, bands: Mapping[str, float]) -> str:
    return next(name for name, below in bands.items() if value < below)


def _quality(predictions: Sequence[Prediction]) -> str:
    scores = [prediction.quality for prediction in predictions if prediction.quality is not None]
    return _band_of(fmean(scores), QUALITY_BANDS) if scores else NOT_STATED
