import json
from dataclasses import replace

from harness.data import REPOSITORY
from rop_worker.evaluation.measure import Options, compact, evaluate
from rop_worker.evaluation.predictions import read_predictions
from rop_worker.evaluation.units import Level
from rop_worker.grading.bundle.folder import read_card
from rop_worker.training.photos import read_rows


def test_the_cards_figures_come_from_the_published_predictions(data_dir):
    rows = read_rows([data_dir / "hvdropdb", data_dir / "shenzhen"])
    rows = [replace(row, line=line) for line, row in enumerate(rows, 2)]
    predictions, _ = read_predictions(REPOSITORY / "docs/figures/out-of-fold.csv", rows)
    found = json.loads(json.dumps(compact(evaluate(rows, predictions, Options(levels=[Level.IMAGE])))))
    card = read_card(None)
    for part in ("rop", "stage", "dice"):
        assert found["levels"]["image"][part] == card.figures["screen"]["levels"]["image"][part]
    page = (REPOSITORY / "docs/model.md").read_text()
    auc = found["levels"]["image"]["rop"]["auc"]
    assert "{:.3f} ({:.3f}-{:.3f})".format(auc["value"], *auc["interval"]) in page
    assert card.version in page
