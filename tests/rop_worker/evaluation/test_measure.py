import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks.evaluation import simulated_set
from rop_clinical import Box, Stage
from rop_worker.datasets.labels import settle
from rop_worker.datasets.rows import Labels, ManifestRow
from rop_worker.evaluation.measure import Options, compact, evaluate
from rop_worker.evaluation.page import write_evaluation
from rop_worker.evaluation.predictions import Prediction
from rop_worker.evaluation.sites.site_point import choose_point
from rop_worker.evaluation.units import Level
from rop_worker.grading.bundle.folder import read_card
from rop_worker.text.errors import UserError

QUICK = Options(resamples=100)


def measured(*pairs):
    """From each photograph's changes to a bare row, and to a bare prediction."""
    rows = [ManifestRow(Path(f"{at}.jpg"), str(at), line=at + 2, **row) for at, (row, _) in enumerate(pairs)]
    return evaluate(rows, [Prediction(row.image, **said) for row, (_, said) in zip(rows, pairs, strict=True)], QUICK)


@pytest.fixture(scope="module")
def study():
    rows, predictions = simulated_set(Path("/secret-folder"), 240, 4)
    rows = [replace(row, site=row.site.replace("Hospital A", "<script>$x^$ 北京</script>")) for row in rows]
    return rows, predictions, evaluate(rows, predictions[::-1], QUICK)


def test_every_photograph_is_counted_once_at_each_level_and_in_each_grouping(study):
    rows, predictions, result = study
    for level, units in {"image": 240, "eye": 120, "patient": 60}.items():
        whole = result["levels"][level]["rop"]["confusion"]["counts"]
        assert np.sum(whole) == units
        for groups in result["subgroups"].values():
            parts = [group[level]["rop"]["confusion"]["counts"] for group in groups.values() if level in group]
            assert np.sum(parts, axis=0).tolist() == whole
    assert result["levels"]["image"]["refusals"] == {"blurred": sum(not p.gradable for p in predictions)}
    assert sum(site["tp"] for site in result["pooled"]["sites"]) == result["levels"]["patient"]["rop"]["table"]["tp"]
    with pytest.raises(UserError, match="no prediction for the manifest's line 2;"):
        evaluate(rows, predictions[1:], QUICK)


def test_the_page_stands_alone_and_names_no_patient(study, tmp_path):
    rows, _, result = study
    write_evaluation(tmp_path, result, rows)
    page = (tmp_path / "evaluation.html").read_text()
    text = (tmp_path / "evaluation.json").read_text()
    assert json.loads(text) == result
    assert "&lt;script&gt;$x^$ 北京" in page
    assert page.count("<img") == page.count('src="data:image/svg+xml') > 6
    for unwanted in ("<script", "http:", "https:", "infant-", "secret-folder"):
        assert unwanted not in page
    assert "infant-" not in text and "secret-folder" not in text
    card = json.dumps(compact(result))
    assert "RetCam" in card and not any(word in card for word in ("Hospital", '"line"', "curves", "reader"))


def test_a_model_that_gives_only_stages_is_judged_on_what_they_imply():
    stages = [(0, 0), (0, 1), (2, 2), (3, 0)]
    result = measured(*[({"labels": settle(Labels(stage=Stage(a)))}, {"stage": Stage(b)}) for a, b in stages])
    image = result["levels"]["image"]
    assert image["rop"]["confusion"]["counts"] == [[1, 1, 0, 0], [1, 1, 0, 0]]
    assert "auc" not in image["rop"] and "plus" not in image
    assert [case["line"] for case in result["errors"][0]["cases"]] == [5]


def test_a_model_that_refuses_everything_clears_nobody(tmp_path):
    result = measured(*[({"labels": Labels(rop=rop)}, {"gradable": False}) for rop in (False, True)])
    write_evaluation(tmp_path, result)
    assert result["levels"]["image"]["rop"]["confusion"]["counts"] == [[0, 0, 0, 1], [0, 0, 0, 1]]


def test_a_reader_is_compared_on_what_the_reader_read():
    ill = settle(Labels(rop=True))
    well = settle(Labels(rop=False))
    result = measured(
        ({"labels": ill, "readers": {"a": well}}, {"flagged": True}),
        ({"labels": ill, "readers": {"a": ill}}, {"flagged": True}),
        ({"labels": well, "readers": {"a": Labels(gradable=False)}}, {"flagged": False}),
        ({"labels": ill}, {"flagged": False}),
    )
    compared = result["readers"]["a"]["image"]["rop"]
    assert compared["reader"]["confusion"]["counts"] == [[0, 0, 0, 1], [1, 1, 0, 0]]
    assert compared["model"]["sensitivity"]["value"] == 1
    assert compared["model_minus_reader"]["sensitivity"]["value"] == 0.5


def test_an_ungradable_photograph_loses_its_masks_and_boxes():
    drawn = {"masks": {"disc": Path("m.png")}, "boxes": {"disc": ((0, 0, 10, 10),)}}

    def found(*boxes):
        return {"dice": {"disc": 0.8}, "boxes": tuple(Box("disc", p, (x, 0), (x + 10, 10)) for p, x in boxes)}

    image = measured(
        (drawn, found((0.9, 0), (0.8, 1))),  # A hit, then the same disc again.
        (drawn, found((0.7, 5), (0.6, 3))),  # Overlaps of 0.33 and 0.54.
        (drawn, found((0.5, 0))),
        (drawn, {"gradable": False}),
        ({}, {"boxes": found((0.95, 0))["boxes"]}),  # Nobody looked here.
    )["levels"]["image"]
    assert image["dice"]["disc"]["value"] == 0.6
    # Precisions of 1, 2/4 and 3/5 at the hits; the second is raised to the third.
    assert image["boxes"]["mean"]["value"] == pytest.approx((1 + 0.6 + 0.6) / 4)


def test_a_chosen_point_reaches_its_sensitivity_on_new_patients():
    random = np.random.default_rng(0)
    rows = [ManifestRow(Path(str(at)), str(at), labels=Labels(rop=at > 0)) for at in range(40)]

    def threshold():
        predictions = [Prediction(row.image, rop_probability=random.random()) for row in rows]
        return choose_point(rows, predictions, Level.IMAGE, 0.9).normal_below

    # Scores are uniform, so a threshold is also the share of all cases that it misses.
    assert np.mean([threshold() for _ in range(200)]) == pytest.approx(0.1, abs=0.01)
    with pytest.raises(UserError, match=r"needs at least 99 patients .* has 39"):
        choose_point(rows, [], Level.IMAGE, 0.99)


def test_a_set_of_plain_cases_cannot_make_a_bundle_call_likely_rop_normal():
    rows = [ManifestRow(Path(str(at)), str(at), labels=Labels(rop=at > 0)) for at in range(40)]
    predictions = [Prediction(row.image, rop_probability=0.996) for row in rows]
    assert choose_point(rows, predictions, Level.IMAGE, 0.9, read_card(None)).normal_below == 0.5


def test_ages_weight_blinding_and_reader_are_subgroups_and_a_reading_with_the_model_shown_is_noted(tmp_path):
    smaller = {"gestation_days": 195, "birth_weight_grams": 999, "postmenstrual_days": 237}
    larger = {"gestation_days": 196, "birth_weight_grams": 1500, "postmenstrual_days": 238}
    result = measured(
        ({"labels": Labels(rop=True), "blind": True, "reader_code": "r-1", **smaller}, {"flagged": True}),
        ({"labels": Labels(rop=False), "blind": False, "reader_code": "r-2", **larger}, {"flagged": False}),
        ({"labels": Labels(rop=False)}, {"flagged": False}),
    )
    assert {grouping: list(groups) for grouping, groups in result["subgroups"].items()} == {
        "gestation": ["under 28 weeks", "28 to 31 weeks", "not stated"],
        "birth_weight": ["under 1,000 g", "1,500 g or more", "not stated"],
        "postmenstrual_age": ["under 34 weeks", "34 to 37 weeks", "not stated"],
        "blinding": ["blind", "model shown", "not stated"],
        "reader": ["r-1", "r-2", "not stated"],
    }
    assert result["notes"][0].startswith("1 of the 3 photographs were labelled by a reader who could see")
    write_evaluation(tmp_path, result)
    page = (tmp_path / "evaluation.html").read_text()
    for heading in ("Gestation at birth", "Birth weight", "Postmenstrual age", "Reading", "Reader who signed"):
        assert f">{heading}</th>" in page
