"""Real photographs, through the shipped model."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from harness.cut_views import cut_in_two, cut_through_disc
from harness.data import data_path
from rop_clinical import Plus, Zone, assess_exam, not_assessed
from rop_worker.files.photographs import read_photograph
from rop_worker.grading.grader import Grader
from rop_worker.mapping import describe_view, join_views


@cache
def grader():
    return Grader.load()


def pixels(name):
    return read_photograph(data_path("hvdropdb", "images", f"{name}.jpg"))


def eye_of(graded, findings=None):
    findings = findings or [image.findings for image in graded]
    views = {image.findings.source: describe_view(image) for image in graded}
    return assess_exam(findings, joined=join_views(findings, views.get)).eyes[0]


def test_a_ridge_without_the_disc_gets_its_zone_and_a_look_alike_is_left_out():
    graded = [grader().grade(pixels(name), name, None) for name in ("retcam_018", "retcam_019", "retcam_023")]
    ridge = graded[1].findings
    assert ridge.zone.estimate is None
    eye = eye_of(graded)
    assert [image.source for image in eye.left_out] == ["retcam_023"]
    assert eye.zone_of(ridge).estimate is Zone.TWO
    assert Zone.ONE not in eye.zone_of(ridge).possible


@pytest.mark.parametrize("name", ["neo_077", "retcam_134"])
def test_a_photograph_cut_in_two_keeps_its_zone(name):
    whole = grader().grade(pixels(name), name, None).findings
    cuts = dict(zip("ab", cut_in_two(pixels(name), whole, np.random.default_rng(0)), strict=True))
    graded = [grader().grade(cut.photograph(pixels(name)), part, None) for part, cut in cuts.items()]
    eye = eye_of(graded, [cut.carried(whole, part) for part, cut in cuts.items()])
    assert eye.zone.estimate is whole.zone.estimate is not None


def test_plus_is_found_on_the_map_of_two_views_that_cut_through_the_disc():
    rgb = pixels("retcam_122")
    cuts = cut_through_disc(rgb, grader().grade(rgb, "", None).findings, np.random.default_rng(0))
    graded = [grader().grade(cut.photograph(rgb), part, None) for part, cut in zip("ab", cuts, strict=True)]
    unmeasured = [replace(image.findings, plus=not_assessed(Plus), vascular=None) for image in graded]
    assert eye_of(graded, unmeasured).plus.estimate is Plus.PLUS
