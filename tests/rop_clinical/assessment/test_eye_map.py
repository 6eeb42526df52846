import random
from dataclasses import replace

import pytest

from harness.findings import L, R, healthy_eye, normal, one_of, refused, ridge
from rop_clinical import (
    Etrop,
    EyeMap,
    Gap,
    JoinedViews,
    Lens,
    PlacedView,
    Plus,
    PlusCutOffs,
    Priority,
    Severity,
    Stage,
    Vascular,
    VesselScale,
    Zone,
    assess_exam,
    measured_zone,
    not_assessed,
    not_assessed_notice,
    priority_of_some,
    rank,
    side_flags,
    summarise,
)

HEALTHY = healthy_eye(R) + healthy_eye(L)


def zone_at(distance, error=0.0):
    return measured_zone(distance, distance - error, distance + error, fovea_seen=True)


def placed(source, distance=None, hours=()):
    zone = zone_at(distance) if distance else None
    return PlacedView(source, (0, 0), 1, (), ((1, 0), (0, 0), (0, 0)), 0.0, distance, zone, frozenset(hours))


def joined(*views):
    return JoinedViews((EyeMap((placed("R-0"), *views), Lens(), 0.5, 0.15, (-1, 0)),))


def peripheral(source, stage=Stage.TWO, **changes):
    return replace(ridge(source, R, stage, disc=None), **({"zone": not_assessed(Zone)} | changes))


@pytest.mark.parametrize(
    ("distance", "zone", "etrop", "priority"),
    [(1.7, Zone.ONE, Etrop.TYPE_2, Priority.URGENT), (3.3, Zone.TWO, Etrop.NEITHER, Priority.REVIEW)],
)
def test_zone_type_and_priority_follow_the_map(distance, zone, etrop, priority):
    images = [*HEALTHY, peripheral("far")]
    assert assess_exam(images).eye(R).zone.estimate is None
    exam = assess_exam(images, joined=joined(placed("far", distance)))
    assert (exam.eye(R).zone.estimate, exam.eye(R).etrop.estimate, exam.priority) == (zone, etrop, priority)
    assert exam.eye(R).images[0] == images[-1]
    assert priority_of_some(exam, images[-1:]) is priority


def test_the_range_widens_with_the_error_of_the_join():
    assert zone_at(3.3).possible == {Zone.TWO, Zone.THREE}
    assert zone_at(3.3, 0.3).possible == {Zone.POSTERIOR_TWO, Zone.TWO, Zone.THREE}
    assert zone_at(3.3, 0.9).possible == set(Zone)


def test_a_ridge_that_is_left_out_keeps_zone_one_possible():
    images = [*HEALTHY, peripheral("far"), peripheral("lost"), refused("blurred", R)]
    exam = assess_exam(images, joined=joined(placed("far", 3.3)))
    assert Zone.ONE in exam.eye(R).zone.possible
    right, left = (eye["map"] for eye in summarise(exam)["eyes"])
    assert right["placed"] == ["R-0", "far"]
    assert sorted(right["left_out"]) == ["R-1", "R-2", "blurred", "lost"]
    assert (left["placed"], len(left["left_out"])) == ([], 3)


def test_a_ridge_in_two_views_counts_once():
    images = [*HEALTHY, peripheral("a", clock_hours=frozenset({7, 8})), peripheral("b", clock_hours=frozenset({9, 10}))]
    assert assess_exam(images).eye(R).clock_hours_approximate
    eye = assess_exam(images, joined=joined(placed("a", 3, {8, 9}), placed("b", 3, {8, 9}))).eye(R)
    assert eye.clock_hours == {8, 9}
    assert not eye.clock_hours_approximate


def test_repeats_are_one_view():
    exam = assess_exam(HEALTHY, joined=JoinedViews(repeats=frozenset({"R-1"})))
    assert (exam.eye(R).distinct_views, exam.eye(R).gaps) == (2, (Gap.TOO_FEW_VIEWS,))
    assert exam.priority is Priority.INCOMPLETE


def test_the_same_vessels_in_both_eyes_put_the_sides_in_doubt():
    exam = assess_exam(HEALTHY, joined=JoinedViews(in_both_eyes=frozenset({"R-1", "L-0"})))
    assert exam.priority is Priority.INCOMPLETE
    assert "show the same vessels" in side_flags(exam)[0]
    exam = assess_exam([*HEALTHY, peripheral("far")], joined=JoinedViews(in_both_eyes=frozenset({"far", "L-0"})))
    assert Stage.TWO in exam.eye(L).stage.possible and exam.eye(L).side_disputed


def test_a_map_never_lowers_a_priority_nor_moves_a_zone_outwards():
    chance = random.Random(0)
    for _ in range(300):
        images = list(HEALTHY)
        views = []
        for source in "abc"[: chance.randint(1, 3)]:
            first = chance.randrange(4)
            zones = list(Zone)[first : chance.randint(first + 1, 4)]
            zone = one_of(*zones, estimate=chance.choice([None, *zones]))
            images.append(peripheral(source, Stage(chance.randint(1, 3)), zone=zone))
            view = placed(source, chance.choice([None, chance.uniform(1, 4)]))
            if chance.random() < 0.8:
                views.append(view)
        alone = assess_exam(images)
        mapped = assess_exam(images, joined=joined(*views))
        assert rank(mapped.priority) >= rank(alone.priority)
        assert rank(mapped.eye(R).zone.floor) >= rank(alone.eye(R).zone.floor)
        assert mapped.eye(R).stage == alone.eye(R).stage
        assert {reason.cause for reason in mapped.reasons} >= {reason.cause for reason in alone.reasons}


SCALE = VesselScale(1, 1, 0, 3, PlusCutOffs(3, 4))


def measured(score):
    """The fields of an image or a map that has this vascular score, or none."""
    if score is None:
        return {"vascular": None, "plus": not_assessed(Plus)}
    return {"vascular": Vascular(score, 50), "plus": SCALE.grade(Vascular(score, 50))}


def exam_with_scores(on_map, in_views, side=R):
    views = [normal(f"view-{number}", side, **measured(score)) for number, score in enumerate(in_views)]
    eye_map = EyeMap(tuple(placed(view.source) for view in views), Lens(), 0.5, 0.15, None, **measured(on_map))
    others = healthy_eye(L) if side else HEALTHY
    return assess_exam(views + others, joined=JoinedViews((eye_map,)))


@pytest.mark.parametrize(
    ("on_map", "in_views", "plus", "score", "priority"),
    [
        (None, [None, None, None], None, None, Priority.INCOMPLETE),
        (None, [1, 2, None], Plus.NORMAL, 2, Priority.ROUTINE),
        (0.5, [None, None, None], Plus.NORMAL, 0.5, Priority.ROUTINE),
        (0.5, [0, 2, None], Plus.NORMAL, 0.5, Priority.ROUTINE),
        (3.5, [None, 2, None], Plus.PRE_PLUS, 3.5, Priority.REVIEW),
        (5, [None, None, None], Plus.PLUS, 5, Priority.URGENT),
        (2, [0, 4.5, None], Plus.PLUS, 4.5, Priority.URGENT),
    ],
)
def test_an_eye_takes_its_maps_plus_unless_a_view_shows_worse(on_map, in_views, plus, score, priority):
    exam = exam_with_scores(on_map, in_views)
    eye = exam.eye(R)
    assert (eye.plus.estimate, eye.vascular and eye.vascular.score, exam.priority) == (plus, score, priority)
    assert (eye.severity.estimate is Severity.NORMAL) is (priority is Priority.ROUTINE)


def test_plus_on_a_map_of_unknown_side_stays_possible_in_both_eyes():
    exam = exam_with_scores(5, [None, None], side=None)
    assert exam.priority is Priority.URGENT
    for side in (R, L):
        assert Plus.PLUS in exam.eye(side).plus.possible and exam.eye(side).severity.estimate is None


def test_plus_from_the_map_alone_is_said_to_be_measured():
    exam = exam_with_scores(0, [None, None])
    assert "judged by measuring" in not_assessed_notice(exam.of_some(exam.eye(R).images))


@pytest.mark.parametrize(("read", "priority"), [(5, Priority.ROUTINE), (1, Priority.URGENT), (None, Priority.URGENT)])
def test_a_late_view_brings_a_maps_plus_to_a_reader_only_if_no_read_view_showed_it(read, priority):
    exam = exam_with_scores(5, [read, None, None])
    late = [image for image in exam.eye(R).images if not image.vascular][-1:]
    assert priority_of_some(exam, late) is priority


def test_tortuous_vessels_in_any_view_or_on_the_map_are_never_routine():
    chance = random.Random(0)
    for _ in range(300):
        scores = [chance.choice([None, chance.uniform(-2, 5)]) for _ in range(4)]
        on_map, *in_views = scores
        exam = exam_with_scores(on_map, in_views)
        highest = max((score for score in scores if score is not None), default=None)
        assert exam.eye(R).plus.estimate is measured(highest)["plus"].estimate
        assert (exam.priority is Priority.ROUTINE) is (highest is not None and highest < 3)
