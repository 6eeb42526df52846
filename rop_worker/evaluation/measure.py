"""Every figure of one set of predictions."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from rop_clinical import Basis
from rop_worker import __version__
from rop_worker.datasets.groups import pick
from rop_worker.datasets.rows import ManifestRow
from rop_worker.evaluation.columns import ABSENT, BANDS, CLASSES, COLUMNS, NOT_STATED, Columns
from rop_worker.evaluation.matching import line_list, refuse_repeats
from rop_worker.evaluation.predictions import Prediction
from rop_worker.evaluation.readers import compare_readers
from rop_worker.evaluation.statistics import agreement, outlines, scores
from rop_worker.evaluation.statistics.agreement import Confusion, Rule
from rop_worker.evaluation.statistics.intervals import RESAMPLES, Array, Json, Resampler
from rop_worker.evaluation.statistics.pooling import pool, sites_of
from rop_worker.evaluation.units import Level, complete
from rop_worker.evaluation.worst import worst_errors
from rop_worker.text.errors import UserError

FORMAT = 1
# What a model must give for each task to be judged.
_ANSWERS = {
    "rop": ("flagged", "rop_probability", "stage", "severity"),
    "severity": ("severity", "stage"),
    "stage": ("stage",),
    "plus": ("plus",),
    "zone": ("zone",),
    "aggressive": ("aggressive", "aggressive_probability"),
    "laser": ("laser", "laser_probability"),
    "priority": ("exam_priority",),
}
_NO_ROP = CLASSES["priority"].index("no ROP")
_SEMI_URGENT = CLASSES["priority"].index("semi-urgent")  # From here on, the infant needs a bedside examination.
_ROUTINE = COLUMNS["priority"].index("routine")
_REVIEW = COLUMNS["priority"].index("review")
_URGENT = COLUMNS["priority"].index("urgent")
_PRIORITY: Mapping[str, Rule] = {
    "rop_given_routine": lambda truth, given: (truth > _NO_ROP, given == _ROUTINE),
    "rop_sent_to_a_reader": lambda truth, given: (truth > _NO_ROP, given >= _REVIEW),
    "severe_given_urgent": lambda truth, given: (truth >= _SEMI_URGENT, given == _URGENT),
    "normal_given_routine": lambda truth, given: (truth == _NO_ROP, given == _ROUTINE),
    "normal_given_urgent": lambda truth, given: (truth == _NO_ROP, given == _URGENT),
}


@dataclass(frozen=True)
class Options:
    """How an evaluation is made."""

    model: str = ""  # Its name, for the page.
    threshold: float = 0.5  # The ROP probability that flags a prediction which makes no call of its own.
    levels: Collection[Level] = tuple(Level)
    resamples: int = RESAMPLES
    seed: int = 0
    pictures: int = 6  # Of each kind of error.
    notes: Sequence[str] = ()


def evaluate(rows: Sequence[ManifestRow], predictions: Sequence[Prediction], options: Options | None = None) -> Json:
    """Compute every figure, as plain values for JSON. Every row needs a prediction. Raises UserError."""
    options = options or Options()
    given = in_order(rows, predictions)
    completed = [complete(prediction, options.threshold) for prediction in given]
    tasks = _answered_tasks(given)
    levels = {}
    for level in options.levels:
        units = Columns.of(rows, completed, level)
        if len(units):
            levels[level] = units
    has_boxes = any(prediction.boxes for prediction in given)
    study = _Study(rows, completed, [*tasks, "gradable"], options, has_boxes)

    resampler = Resampler([row.patient for row in rows], options.resamples, options.seed)
    overall = {str(level): study.figures(resampler, units, level, full=True) for level, units in levels.items()}
    if not any(figures.keys() - {"units", "patients", "ungradable", "refusals"} for figures in overall.values()):
        raise UserError("nothing can be compared: the manifest labels nothing that the model predicts")
    result: Json = {
        "format": FORMAT,
        "software": __version__,
        "model": options.model,
        "photographs": len(rows),
        "patients": len({row.patient for row in rows}),
        "resamples": options.resamples,
        "seed": options.seed,
        "notes": [*options.notes, *_notes(rows, given, options)],
        "levels": overall,
        "subgroups": study.subgroups(levels),
        "readers": compare_readers(resampler, rows, levels, tasks),
        "errors": worst_errors(rows, completed, levels, tasks, options.pictures),
    }
    for level in reversed(Level):
        sites = sites_of(result, level)
        if len(sites) > 1:
            return result | {"pooled": pool(sites, level)}
    return result


def compact(result: Json) -> Json:
    """Return the figures for a model's card: overall and by camera, and nothing of one photograph, reader or site."""
    kept = {name: result[name] for name in ("photographs", "patients", "resamples", "seed", "levels")}
    return _without(kept | {"by_camera": result["subgroups"].get("camera", {})}, {"curves", "bins", "table"})


def in_order(rows: Sequence[ManifestRow], predictions: Sequence[Prediction]) -> list[Prediction]:
    """Return each row's prediction. Raises UserError unless every row has exactly one."""
    refuse_repeats(rows)
    by_image = {(prediction.image, prediction.frame): prediction for prediction in predictions}
    if len(by_image) < len(predictions):
        raise UserError("a photograph has two predictions")
    missing = [row.line for row in rows if (row.image, row.frame) not in by_image]
    if missing:
        raise UserError(
            f"there is no prediction for the manifest's {line_list(missing)}; "
            "give each photograph a row, with gradable set to no if the model refused it"
        )
    return [by_image[row.image, row.frame] for row in rows]


def _answered_tasks(predictions: Sequence[Prediction]) -> list[str]:
    """List the tasks that the model answers for at least one photograph."""
    tasks = []
    if not any(prediction.gradable for prediction in predictions):
        tasks.append("rop")  # Refusing everything is a result too.
    for task, fields in _ANSWERS.items():
        if any(getattr(prediction, field) is not None for prediction, field in product(predictions, fields)):
            tasks.append(task)
    return tasks


@dataclass(frozen=True)
class _Study:
    """A test set and its predictions, from which the figures of any level or subgroup are computed."""

    rows: Sequence[ManifestRow]
    predictions: Sequence[Prediction]
    tasks: Sequence[str]
    options: Options
    has_boxes: bool

    def figures(self, resampler: Resampler, units: Columns, level: Level, *, full: bool) -> Json:
        """Return the figures of these units. Only `full` figures have curves, calibration and single classes."""
        patient_ids = resampler.index(units.patients.tolist())
        figures: Json = {
            "units": len(units),
            "patients": len(set(units.patients)),
            "ungradable": resampler.share(patient_ids, ~units.gradable),
        }
        parts = {task: self._task_figures(resampler, patient_ids, units, task, full=full) for task in units.truth}
        parts["plus_score"] = _plus_score_figures(resampler, patient_ids, units)
        if level is Level.IMAGE:
            parts |= self._image_figures(resampler, patient_ids, units)
        return figures | {name: part for name, part in parts.items() if part}

    def subgroups(self, levels: Mapping[Level, Columns]) -> Json:
        """Return the figures of each subgroup, for every grouping that tells the units apart."""
        subgroups: Json = {}
        for grouping in next(iter(levels.values())).groups:
            names: set[str] = set()
            for units in levels.values():
                names.update(units.groups[grouping])
            if names == {NOT_STATED} or (len(names) == 1 and grouping not in ("site", "camera")):
                continue
            subgroups[grouping] = {name: self._subgroup(levels, grouping, name) for name in sorted(names, key=_order)}
        return subgroups

    def _subgroup(self, levels: Mapping[Level, Columns], grouping: str, name: str) -> Json:
        """Return one subgroup's figures at each level. It resamples its own patients."""
        parts = {level: units.only(units.groups[grouping] == name) for level, units in levels.items()}
        patients: list[str] = []
        for units in parts.values():
            patients.extend(units.patients)
        resampler = Resampler(patients, self.options.resamples, self.options.seed)
        figures = {}
        for level, units in parts.items():
            if len(units):
                figures[str(level)] = self.figures(resampler, units, level, full=False)
        return figures

    def _image_figures(self, resampler: Resampler, patient_ids: Array, units: Columns) -> Json:
        """Return the figures that only single photographs have: refusals, masks and boxes."""
        indices = [index for (index,) in units.members]
        rows = pick(self.rows, indices)
        predictions = pick(self.predictions, indices)
        refusals = Counter(one.refusal or "no reason given" for one in predictions if not one.gradable)
        figures = {"refusals": dict(refusals), "dice": outlines.dice_figures(resampler, patient_ids, rows, predictions)}
        if self.has_boxes:
            figures["boxes"] = outlines.box_figures(resampler, patient_ids, rows, predictions)
        return figures

    def _task_figures(self, resampler: Resampler, patient_ids: Array, units: Columns, task: str, *, full: bool) -> Json:
        labelled = (units.truth[task] != ABSENT) & (units.answer[task] != ABSENT)
        patient_ids = patient_ids[labelled]
        truth = units.truth[task][labelled]
        # With only healthy eyes labelled, a high accuracy would pass for skill at staging.
        if not len(truth) or (task in ("gradable", "stage", "severity") and not truth.any()):
            return {}

        figures: Json = {}
        if task in self.tasks:
            answer = units.answer[task][labelled]
            confusion = Confusion(resampler, CLASSES[task], COLUMNS[task], patient_ids, truth, answer)
            figures = _confusion_figures(confusion, task, full=full)

        score_name = _score_of(task, units, labelled)
        if score_name:
            score = units.scores[score_name][labelled]
            is_worst = truth == len(CLASSES[task]) - 1
            figures |= scores.ranking_figures(resampler, patient_ids, is_worst, score, full=full)
            if full and score_name.endswith("probability"):
                scored = ~np.isnan(score)
                figures["calibration"] = scores.calibration_figures(
                    resampler, patient_ids[scored], is_worst[scored], score[scored]
                )
        if not figures:
            return {}
        return {"labelled": len(truth), "unlabelled": len(units) - len(truth)} | figures


def _confusion_figures(confusion: Confusion, task: str, *, full: bool) -> Json:
    if task == "rop":
        return agreement.screening_figures(confusion)
    if task == "priority":
        shares = {name: confusion.share(rule) for name, rule in _PRIORITY.items()}
        return shares | {"confusion": confusion.counts()}
    figures = agreement.grading_figures(confusion, per_class=full)
    if task == "stage":
        figures |= agreement.staging_figures(confusion)
    return figures


def _score_of(task: str, units: Columns, labelled: Array) -> str | None:
    """Name the continuous score that the model gives for a task, if it gives one for any labelled unit."""
    for name in (f"{task}_probability", f"{task}_score"):
        if name in units.scores and not np.isnan(units.scores[name][labelled]).all():
            return name
    return None


def _plus_score_figures(resampler: Resampler, patient_ids: Array, units: Columns) -> Json:
    truth = units.true_plus_score
    score = units.scores["plus_score"]
    is_labelled = ~np.isnan(truth)
    has_both = is_labelled & ~np.isnan(score)
    if not has_both.any():
        return {}
    figures = scores.plus_score_figures(resampler, patient_ids[has_both], truth[has_both], score[has_both])
    return figures | {"unscored": int((is_labelled & ~has_both).sum())}


def _order(subgroup: str) -> tuple[bool, int, str]:
    """Sort bands in their own order and other subgroups by name, with the one that is not stated last."""
    band = BANDS.index(subgroup) if subgroup in BANDS else 0
    return subgroup == NOT_STATED, band, subgroup


def _notes(rows: Sequence[ManifestRow], predictions: Sequence[Prediction], options: Options) -> list[str]:
    notes = []
    by_model = sum(row.basis is Basis.MODEL_LABELLED for row in rows)
    if by_model:
        notes.append(f"{by_model} of the {len(rows)} photographs are model-labelled, not labelled by experts.")
    unblinded = sum(row.blind is False for row in rows)
    if unblinded:
        notes.append(
            f"{unblinded} of the {len(rows)} photographs were labelled by a reader who could see the model's result, "
            "so the figures are too good. `rop data import readings --blind` exports only blind readings."
        )
    if any(p.flagged is None and p.rop_probability is not None for p in predictions):
        notes.append(f"Without a call, a grade of disease or an ROP probability of {options.threshold} or more flags.")
    if len({row.patient for row in rows}) == len(rows) > 1:
        notes.append(
            "Every photograph has a patient of its own. If some show one infant, the intervals are too narrow."
        )
    elif len(rows) > 1 and not any(row.exam for row in rows):
        notes.append("The manifest names no exams, so all of a patient's photographs count as one visit.")
    return notes


def _without(value: Any, names: Collection[str]) -> Any:
    """Remove the keys with these names, at any depth."""
    if not isinstance(value, dict):
        return value
    return {name: _without(part, names) for name, part in value.items() if name not in names}
