import pytest

from harness.findings import reading_of
from reports import wording
from rop_clinical import Decision, EyeReading, Plus, Stage, Zone
from rop_clinical.follow_up.reading import Substage


@pytest.mark.parametrize(
    ("eye", "words"),
    [
        (EyeReading(stage=Stage.FOUR, substage=Substage.B), "Stage 4B"),
        (
            EyeReading(stage=Stage.TWO, zone=Zone.ONE, notch=True, plus=Plus.PRE_PLUS),
            "Stage 2, zone I secondary to notch, pre-plus",
        ),
        (
            EyeReading(stage=Stage.NONE, plus=Plus.NORMAL, persistent_avascular_retina=True),
            "No ROP seen, no plus, persistent avascular retina",
        ),
        (
            EyeReading(assessable=False, aggressive=True, zone=Zone.ONE, plus=Plus.PLUS),
            "Not assessable; seen: aggressive ROP, zone I, plus",
        ),
        (
            EyeReading(assessable=False, other_findings="Dense\nCataract"),
            "Not assessable; other findings: Dense Cataract",
        ),
    ],
)
def test_an_eye_as_read_leaves_out_nothing_that_the_reader_found(eye, words):
    assert wording.eye_as_read(eye) == words


def test_screening_continues_in_words_and_keeps_its_value():
    assert wording.decision(reading_of(decision=Decision("re-image"))) == "Decision: continue screening"
