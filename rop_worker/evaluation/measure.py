"""Every figure of one set of predictions."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rop_clinical import Basis
from rop_worker import __version__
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
# Truth: 0 no ROP, 1 and 2 ROP, 3 and 4 in need of a bedside examination. Columns: routine, incomplete, review, urgent.
_PRIORITY: Mapping[str, Rule] = {
    "rop_given_routine": lambda truth, given: (truth > 0, given == 0),
    "rop_sent_to_a_reader": lambda truth, given: (truth > 0, given >= 2),
    "severe_given_urgent": lambda truth, given: (truth >= 3, given == 3),
    "normal_given_routine": lambda truth, given: (truth == 0, given == 0),
    "normal_given_urgent": lambda truth, given: (truth == 0, given == 3),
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
    tasks = [task for task, names in _ANSWERS.items() if any(getattr(p, n) is not None for p in given for n in names)]
    tasks = tasks if any(p.gradable for p in given) else ["rop", *tasks]  # Refusing everything is a result too.
    levels = {level: units for level in options.levels if len(units := Columns.of(rows, completed, level))}
    study = _Study(rows, completed, [*tasks, "gradable"], options, any(p.boxes for p in given))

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
        if len(sites := sites_of(result, level)) > 1:
            return result | {"pooled": pool(sites, level)}
    return result


def compact(result: Json) -> Json:
    """For a model's card: the figures overall and by camera, with nothing about any one photograph, reader or site."""
    kept = {name: result[name] for name in ("photographs", "patients", "resamples", "seed", "levels")}
    return _without(kept | {"by_camera": result["subgroups"].get("camera", {})}, {"curves", "bins", "table"})


def in_order(rows: Sequence[ManifestRow], predictions: Sequence[Prediction]) -> list[Prediction]:
    """Each row's prediction. Raises UserError unless it has exactly one."""
    refuse_repeats(rows)
    by_image = {(prediction.image, prediction.frame): prediction for prediction in predictions}
    if len(by_image) < len(predictions):
        raise UserError("a photograph has two predictions")
    if missing := [row.line for row in rows if (row.image, row.frame) not in by_image]:
        raise UserError(
            f"there is no prediction for the manifest's {line_list(missing)}; "
            "give each photograph a row, with gradable set to no if the model refused it"
        )
    return [by_image[row.image, row.frame] for row in rows]


@dataclass(frozen=True)
class _Study:
    rows: Sequence[ManifestRow]
    predictions: Sequence[Prediction]
    tasks: Sequence[str]
    options: Options
    detects: bool

    def figures(self, resampler: Resampler, units: Columns, level: Level, *, full: bool) -> Json:
        who = resampler.index(units.patients.tolist())
        figures: Json = {
            "units": len(units),
            "patients": len(set(units.patients)),
            "ungradable": resampler.share(who, ~units.gradable),
        }
        for task in units.truth:
            if found := self._task(resampler, who, units, task, full=full):
                figures[task] = found
        truth, score = units.true_plus_score, units.scores["plus_score"]
        if (both := ~np.isnan(truth + score)).any():
            figures["plus_score"] = scores.plus_score_figures(resampler, who[both], truth[both], score[both])
            figures["plus_score"]["unscored"] = int((~np.isnan(truth) & ~both).sum())
        if level is Level.IMAGE:
            places = [unit[0] for unit in units.members]
            rows, predictions = [self.rows[at] for at in places], [self.predictions[at] for at in places]
            found = {
                "refusals": dict(Counter(p.refusal or "no reason given" for p in predictions if not p.gradable)),
                "dice": outlines.dice_figures(resampler, who, rows, predictions),
                "boxes": self.detects and outlines.box_figures(resampler, who, rows, predictions),
            }
            figures |= {name: part for name, part in found.items() if part}
        return figures

    def subgroups(self, levels: Mapping[Level, Columns]) -> Json:
        """Each resamples its own patients."""
        subgroups: Json = {}
        for grouping in next(iter(levels.values())).groups:
            names = {name for units in levels.values() for name in units.groups[grouping]}
            if not names - {NOT_STATED} or (grouping not in ("site", "camera") and len(names) == 1):
                continue
            for name in sorted(names, key=lambda n: (n == NOT_STATED, BANDS.index(n) if n in BANDS else 0, n)):
                parts = {level: units.only(units.groups[grouping] == name) for level, units in levels.items()}
                patients = [patient for units in parts.values() for patient in units.patients]
                resampler = Resampler(patients, self.options.resamples, self.options.seed)
                subgroups.setdefault(grouping, {})[name] = {
                    str(level): self.figures(resampler, units, level, full=False)
                    for level, units in parts.items()
                    if len(units)
                }
        return subgroups

    def _task(self, resampler: Resampler, who: Array, units: Columns, task: str, *, full: bool) -> Json:
        labelled = (units.truth[task] != ABSENT) & (units.answer[task] != ABSENT)
        who, truth = who[labelled], units.truth[task][labelled]
        # With only healthy eyes labelled, a high accuracy would pass for skill at staging.
        if not len(truth) or (task in ("gradable", "stage", "severity") and not truth.any()):
            return {}
        figures: Json = {}
        if task in self.tasks:
            confusion = Confusion(resampler, CLASSES[task], COLUMNS[task], who, truth, units.answer[task][labelled])
            if task == "rop":
                figures = agreement.screening_figures(confusion)
            elif task == "priority":
                figures = {name: confusion.share(rule) for name, rule in _PRIORITY.items()}
                figures["confusion"] = confusion.counts()
            else:
                figures = agreement.grading_figures(confusion, per_class=full)
                figures |= agreement.staging_figures(confusion) if task == "stage" else {}

        names = [f"{task}_probability", f"{task}_score"]
        name = next((n for n in names if n in units.scores and not np.isnan(units.scores[n][labelled]).all()), None)
        if name:
            score, worst = units.scores[name][labelled], truth == len(CLASSES[task]) - 1
            figures |= scores.ranking_figures(resampler, who, worst, score, full=full)
            if full and name.endswith("probability"):
                scored = ~np.isnan(score)
                figures["calibration"] = scores.calibration_figures(
                    resampler, who[scored], worst[scored], score[scored]
                )
        return figures and {"labelled": len(truth), "unlabelled": len(units) - len(truth)} | figures


def _notes(rows: Sequence[ManifestRow], predictions: Sequence[Prediction], options: Options) -> list[str]:
    notes = []
    if by_model := sum(row.basis is Basis.MODEL_LABELLED for row in rows):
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
    if not isinstance(value, dict):
        return value
    return {name: _without(part, names) for name, part in value.items() if name not in names}
