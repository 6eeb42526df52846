"""The units of one level as arrays, ready to be counted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Self

import numpy as np

from rop_clinical import Priority, Severity
from rop_worker.datasets.labels import SCALES, spell
from rop_worker.datasets.rows import Labels, ManifestRow
from rop_worker.evaluation.predictions import Prediction
from rop_worker.evaluation.statistics.agreement import NO_ANSWER
from rop_worker.evaluation.statistics.intervals import Array
from rop_worker.evaluation.units import Level, answers_of, truth_of, units_of

ABSENT = -1  # No label, or a unit that a reader did not read.
NOT_STATED = "not stated"
CLASSES: Mapping[str, Sequence[str]] = {name: [spell(value) for value in scale] for name, scale in SCALES.items()} | {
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
_SCORES = ("rop_probability", "plus_probability", "aggressive_probability", "laser_probability", "plus_score")


@dataclass(frozen=True)
class Columns:
    """One value for each unit in every array."""

    members: Array  # Of each unit, the list of its photographs' places among the rows.
    patients: Array
    gradable: Array
    truth: Mapping[str, Array]  # Places in CLASSES.
    answer: Mapping[str, Array]  # Places in COLUMNS.
    scores: Mapping[str, Array]  # NaN where there is none.
    true_plus_score: Array
    groups: Mapping[str, Array]

    @classmethod
    def of(cls, rows: Sequence[ManifestRow], predictions: Sequence[Prediction], level: Level) -> Self:
        """Build them from completed predictions, in the order of the rows."""
        members = np.fromiter(units_of(rows, level), object)
        units = [[rows[at] for at in unit] for unit in members]
        said = [[predictions[at] for at in unit] for unit in members]
        truths = [truth_of(unit, level) for unit in units]
        answers = [answer for answer in answers_of(rows, predictions, level) if answer]
        gradable = np.array([answer.gradable for answer in answers], bool)
        truth = {name: _places([getattr(labels, name) for labels in truths], scale) for name, scale in SCALES.items()}
        answer = {name: answer_places(answers, name) for name in SCALES}
        if level is Level.IMAGE:
            truth["gradable"] = _places([labels.gradable for labels in truths], (True, False))
            answer["gradable"] = (~gradable).astype(int)
        if level is Level.PATIENT:
            truth["priority"] = np.array([_need(labels) for labels in truths], int)
            answer["priority"] = _places([answer.exam_priority for answer in answers], list(Priority))
        groups = {
            "site": [_shared([row.site for row in unit]) for unit in units],
            "camera": [_shared([row.camera for row in unit]) for unit in units],
            "quality": [_quality(parts) for parts in said],
            "labelled_quality": [_labelled_quality(unit) for unit in units],
            "treatment": [{None: NOT_STATED, False: "not lasered", True: "lasered"}[t.laser] for t in truths],
            "gestation": [_band([row.gestation_days for row in unit], _GESTATION_BANDS) for unit in units],
            "birth_weight": [_band([row.birth_weight_grams for row in unit], _WEIGHT_BANDS) for unit in units],
            "postmenstrual_age": [
                _band([row.postmenstrual_days for row in unit], _POSTMENSTRUAL_BANDS) for unit in units
            ],
            "blinding": [_shared([_BLINDING[row.blind] for row in unit]) for unit in units],
            "reader": [_shared([row.reader_code for row in unit]) for unit in units],
        }
        return cls(
            members,
            np.array([unit[0].patient for unit in units], object),
            gradable,
            truth,
            answer,
            {name: np.array([getattr(answer, name) for answer in answers], float) for name in _SCORES},
            np.array([labels.plus_score for labels in truths], float),
            {name: np.array(values, object) for name, values in groups.items()},
        )

    def __len__(self) -> int:
        return len(self.members)

    def only(self, keep: Array) -> Self:
        """The units that a mask keeps."""

        def cut(column: Any) -> Any:
            return {name: cut(part) for name, part in column.items()} if isinstance(column, dict) else column[keep]

        return type(self)(**cut(vars(self)))


def answer_places(answers: Sequence[Prediction | None], name: str) -> Array:
    """Each answer's column in the confusion matrix of one task."""
    scale, key = SCALES[name], "flagged" if name == "rop" else name
    places = _places([answer and getattr(answer, key) for answer in answers], scale)
    unanswered = np.array([ABSENT if answer is None else len(scale) + (not answer.gradable) for answer in answers], int)
    return np.where(places == ABSENT, unanswered, places)


def _places(values: Sequence[Any], scale: Sequence[Any]) -> Array:
    places = {value: at for at, value in enumerate(scale)}
    return np.array([places.get(value, ABSENT) for value in values], int)


def _need(labels: Labels) -> int:
    if labels.severity not in (None, Severity.NORMAL):
        return CLASSES["priority"].index(str(labels.severity))
    return ABSENT if labels.rop is None else int(labels.rop)


def _shared(names: Sequence[str]) -> str:
    return (names[0] or NOT_STATED) if len(set(names)) == 1 else "mixed"


def _band(values: Sequence[int | None], bands: Mapping[str, float]) -> str:
    """Name the band of a unit's value, which need be given for only one of its photographs."""
    names = []
    for value in values:
        if value is not None:
            names.append(next(name for name, below in bands.items() if value < below))
    return _shared(names) if names else NOT_STATED


def _quality(predictions: Sequence[Prediction]) -> str:
    scores = [prediction.quality for prediction in predictions if prediction.quality is not None]
    return next(name for name, below in QUALITY_BANDS.items() if fmean(scores) < below) if scores else NOT_STATED


def _labelled_quality(rows: Sequence[ManifestRow]) -> str:
    return _shared([{None: "", False: "not gradable", True: "gradable"}[row.labels.gradable] for row in rows])
