"""Human readers beside the model, on the units that each of them read."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from rop_worker.datasets.labels import SCALES
from rop_worker.datasets.rows import ManifestRow
from rop_worker.evaluation.columns import ABSENT, CLASSES, COLUMNS, Columns, answer_indices
from rop_worker.evaluation.predictions import Prediction
from rop_worker.evaluation.statistics.agreement import (
    SCREENING,
    SIGNED_RANGE,
    Confusion,
    grading_figures,
    screening_figures,
)
from rop_worker.evaluation.statistics.intervals import Json, Resampler, count_patients
from rop_worker.evaluation.units import Level, answers_of, reader_prediction


def compare_readers(
    resampler: Resampler, rows: Sequence[ManifestRow], levels: Mapping[Level, Columns], tasks: Collection[str]
) -> Json:
    """Compare each reader with the model. An eye or exam counts if the reader read all its photographs."""
    readers: set[str] = set()
    for row in rows:
        readers.update(row.readers)
    compared: Json = {}
    for reader in sorted(readers):
        predictions = [reader_prediction(row, reader) for row in rows]
        for level, units in levels.items():
            by_task = _compare_tasks(resampler, units, answers_of(rows, predictions, level), tasks)
            if by_task:
                compared.setdefault(reader, {})[str(level)] = by_task
    return compared


def _compare_tasks(
    resampler: Resampler, units: Columns, answers: Sequence[Prediction | None], tasks: Collection[str]
) -> Json:
    """Compare one reader's answers with the model's, on the labelled units that the reader did not leave blank."""
    patient_ids = resampler.index(units.patients.tolist())
    by_task = {}
    for task in SCALES:
        if task not in tasks:
            continue
        theirs = answer_indices(answers, task)
        blank = COLUMNS[task].index("unsure")
        shared = (units.truth[task] != ABSENT) & (theirs != ABSENT) & (theirs != blank)
        if (theirs[shared] < blank).any():
            truth = units.truth[task][shared]
            human = Confusion(resampler, CLASSES[task], COLUMNS[task], patient_ids[shared], truth, theirs[shared])
            model = replace(human, answer=units.answer[task][shared])
            by_task[task] = _compare(task, model, human)
    return by_task


def _compare(task: str, model: Confusion, human: Confusion) -> Json:
    def figures(confusion: Confusion) -> Json:
        if task == "rop":
            return screening_figures(confusion)
        return grading_figures(confusion, per_class=False)

    def difference(name: str) -> Json | None:
        rule = SCREENING[name]
        counted, _ = rule(model.truth, model.answer)
        patients = count_patients(model.patient_ids[counted])
        return model.resampler.figure(model.replicates(rule) - human.replicates(rule), patients, SIGNED_RANGE)

    names = ("sensitivity", "specificity", "accuracy") if task == "rop" else ("accuracy",)
    return {
        "labelled": len(model.patient_ids),
        "reader": figures(human),
        "model": figures(model),
        "model_minus_reader": {name: difference(name) for name in names},
    }
