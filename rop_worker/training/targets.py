"""What labels tell the experts' heads: a target for each output, None where they are silent."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from rop_clinical import Plus, Stage, rank
from rop_worker.datasets.rows import Labels
from rop_worker.grading.experts import HEADS, MIDDLE_SCORE, OUTPUTS, PLUS_SCORE, SCORE_UNIT
from rop_worker.training.learner import Example
from rop_worker.training.photos import Photo

Targets = dict[str, float]


def targets_of(labels: Labels) -> Targets:
    if labels.gradable is False:
        return {"poor": 1.0}
    answers: dict[str, float | None] = {"rop": labels.rop, "aggressive": labels.aggressive, "laser": labels.laser}
    if labels.stage is not None and (not labels.laser or labels.stage >= Stage.FOUR):
        answers |= {name: labels.stage >= stage for name, stage in zip(HEADS["stage"], list(Stage)[1:], strict=True)}
    if labels.plus is not None:
        answers |= {"pre-plus": rank(labels.plus) >= rank(Plus.PRE_PLUS), "plus": labels.plus is Plus.PLUS}
    if labels.plus_score is not None:
        answers[PLUS_SCORE] = (labels.plus_score - MIDDLE_SCORE) / SCORE_UNIT
    targets = {name: float(answer) for name, answer in answers.items() if answer is not None}
    return targets | {"poor": 0.0} if targets or labels.gradable else {}  # Whoever graded it could read it.


def with_presumptions(targets: Mapping[str, float]) -> Targets:
    """For learning, never for counting or calibrating. Left free, these outputs would raise false alarms.

    Nobody saw a finding in an ungradable photograph, and a detachment under laser scars would have been staged.
    """
    unseen = OUTPUTS[:-1] if targets.get("poor") else ("stage-4", "stage-5") if targets.get("laser") else ()
    return dict.fromkeys(unseen, 0.0) | dict(targets)


def _example(photos: Sequence[Photo], targets: Targets) -> Example:
    return Example(tuple(photos), tuple(targets.get(name) for name in OUTPUTS if name != PLUS_SCORE), targets)


def examples_of(photos: Sequence[Photo]) -> list[Example]:
    """One for each labelled photograph, eye and exam."""
    examples = [_example([photo], targets) for photo in photos if (targets := targets_of(photo.labels))]
    groups: dict[tuple[Hashable, Labels], list[Photo]] = defaultdict(list)
    for photo in photos:
        row = photo.row
        if row.labels.gradable is not False:
            groups[(row.patient, row.exam, row.eye), row.eye_labels].append(photo)
            groups[(row.patient, row.exam), row.exam_labels].append(photo)
    for (_, labels), group in groups.items():
        targets = {name: value for name, value in targets_of(replace(labels, gradable=None)).items() if name != "poor"}
        if targets:
            examples.append(_example(group, targets))
    return examples
