import json

from rop_worker.datasets.manifest import read_manifest
from rop_worker.evaluation.measure import Options, compact, evaluate
from rop_worker.evaluation.predictions import read_predictions
from rop_worker.evaluation.units import Level
from rop_worker.grading.bundle.folder import read_card
from tests.support.data import REPOSITORY


def test_the_cards_figures_come_from_the_published_predictions(data_dir):
    rows = read_manifest(data_dir / "hvdropdb")
    predictions, _ = read_predictions(REPOSITORY / "docs/figures/out-of-fold.csv", rows)
    found = json.loads(json.dumps(compact(evaluate(rows, predictions, Options(levels=[Level.IMAGE])))))
    card = read_card(None)
    for part in ("rop", "dice"):
        assert found["levels"]["image"][part] == card.figures["screen"]["levels"]["image"][part]
    assert "stage" not in found["levels"]["image"]  # Only the normal photographs have one.
    page = (REPOSITORY / "docs/model.md").read_text()
    auc = found["levels"]["image"]["rop"]["auc"]
    assert "{:.3f} ({:.3f}-{:.3f})".format(auc["value"], *auc["interval"]) in page
    assert card.version in page
