import json

import pytest
from scipy import stats

from rop_worker.evaluation.sites.site_files import pool_files
from rop_worker.evaluation.statistics.pooling import SiteTable, pool
from rop_worker.text.errors import UserError

# TP, FP, FN and TN of the AUDIT-C studies (Kriston et al., 2008), the worked example of the R package mada.
AUDIT_C = [
    *[(47, 101, 9, 738), (126, 272, 51, 1543), (19, 12, 10, 192), (36, 78, 3, 276), (130, 211, 19, 959)],
    *[(84, 68, 2, 89), (68, 112, 0, 423), (752, 3226, 0, 2977), (59, 55, 5, 136), (142, 571, 50, 2788)],
    *[(137, 107, 24, 358), (57, 103, 3, 437), (34, 21, 1, 56), (152, 88, 51, 264)],
]


def sites(tables, added=0):
    return [SiteTable(str(at), *(count + added for count in table)) for at, table in enumerate(tables)]


def ends(figure):
    return [figure["value"], *figure["interval"]]


def test_the_worked_example():
    pooled = pool(sites(AUDIT_C, added=0.5))  # mada corrects every study when one has an empty cell.
    odds = pooled["measures"]["diagnostic_odds_ratio"]
    first = pooled["sites"][0]
    assert [*ends(odds), odds["tau_squared"]] == pytest.approx([26.337, 17.971, 38.596, 0.311], abs=1e-3)
    assert ends(first["sensitivity"]) == pytest.approx([0.833, 0.716, 0.908], abs=1e-3)
    assert ends(first["specificity"]) == pytest.approx([0.879, 0.855, 0.899], abs=1e-3)
    assert ends(first["positive_likelihood_ratio"]) == pytest.approx([6.897, 5.556, 8.561], abs=1e-3)
    assert ends(first["negative_likelihood_ratio"]) == pytest.approx([0.190, 0.106, 0.339], abs=1e-3)
    line = pooled["summary_roc"]
    assert [line["intercept"], line["slope"]] == pytest.approx([3.179, 0.502], abs=1e-3)
    rates = [[site[name]["value"] for site in pooled["sites"]] for name in ("sensitivity", "specificity")]
    assert pooled["threshold_effect"]["spearman"] == pytest.approx(-stats.spearmanr(*rates).statistic, abs=1e-3)


def test_only_a_site_with_an_empty_cell_is_corrected():
    odds = pool(sites(AUDIT_C))["measures"]["diagnostic_odds_ratio"]
    assert [odds["value"], odds["q"], odds["i_squared"]] == pytest.approx([27.944, 54.583, 0.762], abs=1e-3)


def test_sites_that_agree_pool_as_one_large_site():
    pooled = pool(sites([(90, 20, 10, 80)] * 3))
    sensitivity = pooled["measures"]["sensitivity"]
    # logit 0.9, give or take 1.96 times the root of 1/270 + 1/30.
    assert ends(sensitivity) == pytest.approx([0.9, 0.8606, 0.9292], abs=1e-4)
    assert (sensitivity["tau_squared"], sensitivity["i_squared"], sensitivity["p"]) == (0, 0, 1)
    # At a constant odds ratio D, the area is D (D - 1 - ln D) / (D - 1)^2.
    assert pooled["summary_roc"]["auc"] == pytest.approx(0.92326, abs=1e-3)


def test_three_sites_in_a_row_prove_no_threshold_effect():
    pooled = pool(sites([(70, 5, 30, 95), (80, 10, 20, 90), (90, 20, 10, 80)]))
    assert pooled["threshold_effect"] == {"spearman": 1, "p": pytest.approx(1 / 3)}


def test_repeated_patients_weigh_as_patients():
    repeated = [SiteTable(name, 900, 200, 100, 800, 100, 100) for name in "ab"]
    assert pool(repeated)["measures"] == pool(sites([(90, 20, 10, 80)] * 2))["measures"]


def test_files_of_both_kinds_pool_and_a_site_without_disease_is_named(tmp_path):
    (tmp_path / "counts.csv").write_text("Study;True positives;FP;FN;TN\nNorth;45;10;5;90\nEast;0;3;0;40\n")
    table = {"tp": 18, "fp": 4, "fn": 2, "tn": 30}
    result = {"format": 1, "model": "m", "subgroups": {}, "levels": {"eye": {"rop": {"table": table}}}}
    (tmp_path / "south.json").write_text(json.dumps(result))

    pooled = pool_files([tmp_path / "counts.csv", tmp_path / "south.json"], None)["pooled"]

    assert [(site["name"], site["tp"]) for site in pooled["sites"]] == [("North", 45), ("south", 18)]
    assert (pooled["level"], pooled["left_out"]) == ("eye", ["East"])
    with pytest.raises(UserError, match="south are given twice"):
        pool_files([tmp_path / "south.json"] * 2, None)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "site,tp,fp,fn,tn\nA,1,2,-3,4\n", "line 2, column fn"),
        ("a.csv", "site,tp,fp,fn,tn\nA,1,2,3,4\nTotal,1,2,3,4\n", "line 3, column site"),
        ("a.csv", "site,tp,fp,fn,tn\nA,1,2,3,4\n", "two or more sites"),
        ("a.json", "[1]", "not the evaluation"),
        ("a.json", '{"format": 2}', "newer rop-worker"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=message):
        pool_files([tmp_path / name], None)
