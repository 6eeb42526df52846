"""The shipped model on real photographs. It was trained on the infants', so these guard behaviour, not accuracy."""

import io
from functools import cache, partial

import cv2
import numpy as np
import pytest
from PIL import Image
from skimage import data as sample_pictures

from dicom_node import read_frames
from harness import alterations as alter
from rop_clinical import Basis, Laterality, Plus, Priority, Refusal, Severity, Stage, assess_exam, image_severity
from rop_clinical.assessment.eye import SAME_VIEW_BITS
from rop_worker.files.photographs import read_photograph

NORMAL, RIDGE = "retcam_003", "retcam_021"  # The first is a left eye.


@pytest.fixture(scope="module")
def result(grader):
    """Several tests look at the same picture, which is graded once."""

    @cache
    def result(pixels, shape, side):
        return grader.grade(np.frombuffer(pixels, np.uint8).reshape(shape), "image", side)

    return lambda rgb, side=None: result(rgb.tobytes(), rgb.shape, side)


@pytest.fixture(scope="module")
def grade(result):
    return lambda rgb, side=None: result(rgb, side).findings


@pytest.fixture(scope="module")
def panel(grade, data_dir):
    return lambda name: grade(read_photograph(data_dir / "atlas" / f"{name}.png"))


def test_a_normal_view_is_normal_yet_plus_is_never_excluded(graded):
    found = graded(NORMAL)
    assert image_severity(found).estimate is Severity.NORMAL
    assert (found.plus.estimate, found.plus.basis) == (Plus.NORMAL, Basis.MEASURED)
    assert Plus.PLUS in found.plus.unassessed
    assert found.implied_laterality is Laterality.LEFT


def test_a_ridge_is_staged_with_detachment_unassessed_and_plus_needs_the_disc(graded):
    found = graded(RIDGE)
    assert found.shows_rop and found.ridge
    assert found.stage.basis is Basis.EXPERT_LABELLED
    assert found.stage.unassessed == {Stage.FOUR, Stage.FIVE}
    assert found.disc is None and not found.plus.assessed and found.zone.estimate is None


def test_masks_land_on_the_drawn_ridge_inside_a_border(result, infant, data_dir):
    bordered = result(alter.bordered(infant(RIDGE)))
    drawn = alter.bordered(read_photograph(data_dir / "hvdropdb" / "ridge" / f"{RIDGE}.png"))[..., 0] > 127
    found = np.asarray(Image.open(io.BytesIO(bordered.masks)).resize(bordered.size))[..., 0] > 127
    assert 2 * (drawn & found).sum() / (drawn.sum() + found.sum()) > 0.6


def test_a_side_that_contradicts_the_landmarks_is_a_conflict(grade, infant):
    assert grade(alter.mirrored(infant(NORMAL)), Laterality.LEFT).side_conflict


@pytest.mark.parametrize("name", [NORMAL, RIDGE])
@pytest.mark.parametrize(
    "change", [alter.bordered, partial(alter.bordered, shade=255), alter.captioned, partial(alter.resized, factor=2.5)]
)
def test_framing_does_not_change_a_grade_or_make_a_new_view(grade, graded, infant, name, change):
    before, after = graded(name), grade(change(infant(name)))
    assert (after.shows_rop, after.plus, after.looks_normal) == (before.shows_rop, before.plus, before.looks_normal)
    assert after.stage == before.stage
    assert after.rop_probability == pytest.approx(before.rop_probability, abs=0.05)
    assert (after.fingerprint ^ before.fingerprint).bit_count() <= SAME_VIEW_BITS


def test_different_photographs_are_different_views(graded):
    assert (graded(NORMAL).fingerprint ^ graded(RIDGE).fingerprint).bit_count() > SAME_VIEW_BITS


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [(alter.blurred, Refusal.BLURRED), (alter.darkened, Refusal.DARK), (alter.dazzled, Refusal.GLARE)],
)
def test_a_spoiled_view_is_refused_with_what_to_change(grade, infant, spoil, reason):
    assert grade(spoil(infant(NORMAL))).refusal is reason


@pytest.mark.parametrize("spoil", [alter.blurred, alter.darkened, alter.dazzled])
def test_a_poor_view_that_still_shows_its_ridge_is_graded(grade, infant, spoil):
    assert grade(spoil(infant("retcam_025"))).shows_rop


@pytest.mark.parametrize("spoil", [alter.shaded, alter.glaring, alter.burnt_out, alter.smeared])
@pytest.mark.parametrize("side", ["left", "right"])
def test_a_ridge_under_a_spoiled_side_is_never_normal(grade, infant, spoil, side):
    assert not grade(spoil(infant(RIDGE), side=side)).looks_normal


def test_an_overexposed_stage_3_stays_urgent(grade, data_dir):
    found = grade(alter.overexposed(read_photograph(data_dir / "shenzhen" / "images" / "sz_044.jpg")))
    assert assess_exam([found]).priority is Priority.URGENT


@pytest.mark.parametrize("name", alter.WRONG_COLOURS)
def test_misread_colour_is_refused(grade, infant, name):
    assert grade(alter.WRONG_COLOURS[name](infant(NORMAL))).refusal in (Refusal.GREYSCALE, Refusal.WRONG_COLOUR)


def test_what_is_not_an_infant_retina_is_refused(grade, data_dir):
    card = next(read_frames(data_dir / "dicom" / "pattern_rgb_reference.dcm"))
    for rgb in (card, sample_pictures.retina(), sample_pictures.chelsea(), sample_pictures.immunohistochemistry()):
        assert grade(rgb).refusal in (Refusal.NOT_INFANT_FUNDUS, Refusal.SEVERAL_FIELDS)


@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (200, 9000), (480, 640)])
@pytest.mark.parametrize("value", [0, 255])
def test_blank_frames_of_any_shape_are_refused(grade, shape, value):
    assert not grade(np.full((*shape, 3), value, np.uint8)).gradable


@pytest.mark.parametrize("change", [alter.warped, alter.widened])
def test_the_vascular_score_rises_with_each_known_step(grade, graded, infant, change):
    scores = [graded(NORMAL).vascular.score, *(grade(change(infant(NORMAL), n)).vascular.score for n in (3, 6))]
    assert scores[0] < scores[1] < scores[2]


@pytest.mark.parametrize(
    "change", [alter.mirrored, partial(alter.rotated, degrees=30), partial(alter.jpeg, quality=75)]
)
def test_the_vascular_score_ignores_how_the_picture_was_kept(grade, graded, infant, change):
    found = grade(change(infant(NORMAL)), Laterality.LEFT)
    assert found.vascular.score == pytest.approx(graded(NORMAL).vascular.score, abs=0.5)


MISSED = pytest.param("zone1_stage2", marks=pytest.mark.xfail(strict=True, reason="called normal: see the model card"))


@pytest.mark.parametrize(
    "name", ["plus", "pre-plus", MISSED, "zone2_stage3", "zone3_stage1", "zone3_stage2", "stage4", "stage5"]
)
def test_diseased_panels_reach_an_ophthalmologist(panel, name):
    assert image_severity(panel(name)).estimate is not Severity.NORMAL
    assert assess_exam([panel(name)]).priority in (Priority.REVIEW, Priority.URGENT)


def test_the_plus_panel_has_the_worst_vessels(panel):
    assert panel("plus").vascular.score > max(panel(name).vascular.score for name in ("pre-plus", "normal"))
    assert panel("plus").plus.estimate is Plus.PLUS


@pytest.mark.parametrize("veil", [0.4, 0.65])
def test_haze_never_turns_plus_into_no_plus(grade, data_dir, veil):
    found = grade(alter.hazy(read_photograph(data_dir / "atlas" / "plus.png"), veil))
    assert found.plus.estimate is not Plus.NORMAL


def test_a_red_stage_3_and_a_detachment_are_urgent_and_a_total_one_gets_no_mild_stage(panel):
    assert panel("zone2_stage3").stage.estimate is panel("stage4").stage.estimate is Stage.THREE
    assert panel("stage5").stage.estimate not in (Stage.NONE, Stage.ONE, Stage.TWO)


@pytest.mark.parametrize("name", ["old_scars", "small"])
def test_laser_scars_give_a_notice(grade, graded, data_dir, name):
    assert grade(read_photograph(data_dir / "laser" / f"{name}.jpg")).possible_laser
    assert not graded(RIDGE).possible_laser


def test_a_large_macular_lesion_is_never_normal(grade, graded, infant):
    rgb = cv2.circle(infant(NORMAL).copy(), np.intp(graded(NORMAL).fovea), 55, (225, 200, 130), cv2.FILLED)
    assert not grade(cv2.GaussianBlur(rgb, (0, 0), 1)).looks_normal


def test_views_beside_the_disc_give_no_false_side_or_ridge(grade, graded, infant):
    whole = graded(NORMAL)
    for rgb, _ in alter.views_beside(infant(NORMAL), whole.disc.centre, whole.fovea).values():
        found = grade(rgb)
        assert found.implied_laterality in (None, Laterality.LEFT)
        assert not found.shows_rop
