"""A card's figures: what `rop evaluate` makes of the out-of-fold predictions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rop_worker.datasets.rows import Row
from rop_worker.errors import UserError
from rop_worker.evaluation.measure import Options, compact, evaluate
from rop_worker.evaluation.page import write_evaluation
from rop_worker.evaluation.predictions import Prediction, write_predictions
from rop_worker.evaluation.units import Level

OUT_OF_FOLD = "out-of-fold.csv"


def report(rows: Sequence[Row], predictions: Sequence[Prediction], folder: Path) -> dict[str, Any]:
    """Leaves the predictions and their page in `folder`."""
    folder.mkdir(exist_ok=True)
    write_predictions(folder / OUT_OF_FOLD, predictions)
    note = "Each photograph was graded by a network that had neither trained nor been calibrated on its fold."
    try:
        result = evaluate(rows, predictions, Options(model="the out-of-fold predictions", notes=[note]))
    except UserError as error:  # The tested folds may lack labels. That must not cost the trained network.
        return {"none": str(error)}
    write_evaluation(folder, result, rows)
    return compact(result)


def image_figures(rows: Sequence[Row], predictions: Sequence[Prediction], task: str) -> dict[str, Any]:
    """Those of one task, over single photographs."""
    if not any(getattr(row.labels, task) is not None for row in rows):
        return {}
    return compact(evaluate(rows, predictions, Options(levels=[Level.IMAGE], pictures=0)))["levels"]["image"].get(
        task, {}
    )
