"""The errors that a clinician should look at, by the manifest's line."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from rop_worker.datasets.rows import ManifestRow
from rop_worker.evaluation.columns import ABSENT, CLASSES, COLUMNS, Columns
from rop_worker.evaluation.predictions import Prediction
from rop_worker.evaluation.statistics.agreement import NORMAL, ROP
from rop_worker.evaluation.statistics.intervals import Array, Json
from rop_worker.evaluation.units import Level

_GRADES = ("severity", "stage", "plus")


def worst_errors(
    rows: Sequence[ManifestRow],
    predictions: Sequence[Prediction],
    levels: Mapping[Level, Columns],
    tasks: Collection[str],
    most: int,
) -> list[Json]:
    """List at most `most` of the worst errors of each kind, each with a photograph that no other error shows."""

    def suspicion(index: int) -> tuple[bool, bool, float]:
        prediction = predictions[index]
        return prediction.gradable, bool(prediction.flagged), prediction.rop_probability or 0

    kinds: list[Json] = []
    shown_lines: set[int] = set()
    for task, level in _tasks_to_show(levels, tasks):
        units = levels[level]
        for kind, wrong in _errors(units, task):
            cases: list[Json] = []
            for unit in wrong:
                if len(cases) == most:
                    break
                index = max(units.members[unit], key=suspicion)
                line = rows[index].line
                if line not in shown_lines:
                    cases.append(_case(units, unit, task, line, predictions[index]))
            shown_lines.update(case["line"] for case in cases)
            kinds.append({"kind": kind, "task": task, "level": str(level), "count": len(wrong), "cases": cases})
    return kinds


def _tasks_to_show(levels: Mapping[Level, Columns], tasks: Collection[str]) -> Iterator[tuple[str, Level]]:
    """Yield ROP and the first of the grades that is labelled, each with the lowest level that has labelled disease."""
    for task in ("rop", *_GRADES):
        if task not in tasks:
            continue
        labelled = [level for level, units in levels.items() if (units.truth[task] > 0).any()]
        if labelled:
            yield task, labelled[0]
            if task != "rop":
                return


def _case(units: Columns, unit: int, task: str, line: int, prediction: Prediction) -> Json:
    truth = {}
    for name in (task, *_GRADES):
        label = units.truth[name][unit]
        if label != ABSENT:
            truth[name] = CLASSES[name][label]
    answer = COLUMNS[task][units.answer[task][unit]]
    return {"line": line, "truth": truth, "answer": answer, "rop_probability": prediction.rop_probability}


def _errors(units: Columns, task: str) -> Iterator[tuple[str, Array]]:
    """Yield each kind of error, with the units that have it, worst first."""
    truth = units.truth[task]
    answer = units.answer[task]
    probability = np.nan_to_num(units.scores["rop_probability"])

    def worst_first(wrong: Array, *keys: Array) -> Array:
        order = np.lexsort(keys[::-1])
        return order[wrong[order]]

    if task == "rop":
        is_missed = (truth == ROP) & (answer == NORMAL)
        yield "missed", worst_first(is_missed, -units.truth["severity"], -units.truth["stage"], probability)
        yield "false_alarm", worst_first((truth == NORMAL) & (answer == ROP), -probability)
    else:
        yield "too_low", worst_first(answer < truth, answer - truth, probability)
        is_too_high = (truth != ABSENT) & (answer > truth) & (answer < len(CLASSES[task]))
        yield "too_high", worst_first(is_too_high, truth - answer, -probability)
