"""Human readers beside the model, on the units that each of them read."""

from collections.abc import Collection, Mapping, Sequence

from rop_worker.datasets.labels import SCALES
from rop_worker.datasets.rows import ManifestRow
from rop_worker.evaluation.columns import ABSENT, CLASSES, COLUMNS, Columns, answer_places
from rop_worker.evaluation.statistics.agreement import SCREENING, SIGNED, Confusion, grading_figures, screening_figures
from rop_worker.evaluation.statistics.intervals import Json, Resampler, distinct
from rop_worker.evaluation.units import Level, answers_of, reading


def compare_readers(
    resampler: Resampler, rows: Sequence[ManifestRow], levels: Mapping[Level, Columns], tasks: Collection[str]
) -> Json:
    """Compare each reader with the model. An eye or exam counts if the reader read all its photographs."""
    compared: Json = {}
    for reader in sorted({name for row in rows for name in row.readers}):
        readings = [reading(row, reader) for row in rows]
        for level, units in levels.items():
            answers = answers_of(rows, readings, level)
            who = resampler.index(units.patients.tolist())
            for task in (task for task in SCALES if task in tasks):
                theirs, blank = answer_places(answers, task), len(SCALES[task])
                both = (units.truth[task] != ABSENT) & (theirs != ABSENT) & (theirs != blank)
                if (theirs[both] < blank).any():
                    model, human = (
                        Confusion(
                            resampler, CLASSES[task], COLUMNS[task], who[both], units.truth[task][both], said[both]
                        )
                        for said in (units.answer[task], theirs)
                    )
                    compared.setdefault(reader, {}).setdefault(str(level), {})[task] = _compare(task, model, human)
    return compared


def _compare(task: str, model: Confusion, human: Confusion) -> Json:
    def figures(confusion: Confusion) -> Json:
        return screening_figures(confusion) if task == "rop" else grading_figures(confusion, per_class=False)

    def difference(name: str) -> Json | None:
        rule = SCREENING[name]
        patients = distinct(model.who[rule(model.truth, model.answer)[0]])
        return model.resampler.figure(model.replicates(rule) - human.replicates(rule), patients, SIGNED)

    names = ("sensitivity", "specificity", "accuracy") if task == "rop" else ("accuracy",)
    return {
        "labelled": len(model.who),
        "reader": figures(human),
        "model": figures(model),
        "model_minus_reader": {name: difference(name) for name in names},
    }
