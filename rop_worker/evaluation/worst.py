"""The errors that a clinician should look at, by the manifest's line."""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from rop_worker.datasets.rows import ManifestRow
from rop_worker.evaluation.columns import ABSENT, CLASSES, COLUMNS, Columns
from rop_worker.evaluation.predictions import Prediction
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
    """The worst errors of each kind, at the lowest level that has labels, each with a photograph to show."""

    def suspicion(at: int) -> tuple[bool, bool, float]:
        return predictions[at].gradable, bool(predictions[at].flagged), predictions[at].rop_probability or 0

    kinds: list[Json] = []
    for task in (task for task in ("rop", *_GRADES) if task in tasks):
        level = next((level for level, units in levels.items() if (units.truth[task] > 0).any()), None)
        if level is None or (task != "rop" and kinds and kinds[-1]["task"] != "rop"):
            continue
        units = levels[level]
        for kind, wrong in _errors(units, task):
            cases: list[Json] = []
            shown = {case["line"] for earlier in kinds for case in earlier["cases"]}
            for unit in wrong:
                at = max(units.members[unit], key=suspicion)
                if len(cases) == most:
                    break
                if rows[at].line in shown:
                    continue
                truth = {
                    name: CLASSES[name][p] for name in (task, *_GRADES) if (p := units.truth[name][unit]) != ABSENT
                }
                answer, probability = COLUMNS[task][units.answer[task][unit]], predictions[at].rop_probability
                cases.append({"line": rows[at].line, "truth": truth, "answer": answer, "rop_probability": probability})
            kinds.append({"kind": kind, "task": task, "level": str(level), "count": len(wrong), "cases": cases})
    return kinds


def _errors(units: Columns, task: str) -> Iterator[tuple[str, Array]]:
    truth, answer, size = units.truth[task], units.answer[task], len(CLASSES[task])
    probability = np.nan_to_num(units.scores["rop_probability"])

    def worst_first(wrong: Array, *keys: Array) -> Array:
        order = np.lexsort(keys[::-1])
        return order[wrong[order]]

    if task == "rop":
        gravity = -units.truth["severity"], -units.truth["stage"]
        yield "missed", worst_first((truth == 1) & (answer == 0), *gravity, probability)
        yield "false_alarm", worst_first((truth == 0) & (answer == 1), -probability)
    else:
        yield "too_low", worst_first(answer < truth, answer - truth, probability)
        yield (
            "too_high",
            worst_first((truth != ABSENT) & (answer > truth) & (answer < size), truth - answer, -probability),
        )
