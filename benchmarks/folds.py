"""The model card's checks on the public photographs: `python -m benchmarks.folds FOLDER [CHECK...]`.

If FOLDER is the `screen` folder of a run, each photograph is graded by the bundle of the fold that left its infant out.
If it is a bundle, that grades them all, and may have trained on them.
"""

import argparse
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rich.progress import Progress
from sklearn.metrics import cohen_kappa_score

from harness import alterations as alter
from harness.data import data_path
from rop_clinical import ImageFindings, Laterality, Priority, Stage, assess_exam, is_clear
from rop_worker.datasets.pixels import read_row
from rop_worker.datasets.rows import Labels, ManifestRow
from rop_worker.files.photographs import read_photograph
from rop_worker.grading.grader import Grader
from rop_worker.grading.preprocess.view import Array
from rop_worker.training.photos import read_photos, read_rows

EXAMS = 1000  # Simulated for each camera.
WHOLE_VIEWS = 3  # Of each eye in a simulated exam, as is the next.
CUT_OUTS = 2
CHANGES: Mapping[str, Callable[[Array], Array]] = {
    "JPEG 85": partial(alter.jpeg, quality=85),
    "resized to 0.8": partial(alter.resized, factor=0.8),
    "mirrored": alter.mirrored,
    "turned 15 degrees": partial(alter.rotated, degrees=15),
    "white balance": alter.tinted,
}
SHADOW_AND_GLARE: Mapping[str, Callable[[Array], Array]] = {
    "shadow, left": partial(alter.shaded, side="left"),
    "shadow, right": partial(alter.shaded, side="right"),
    "glare, left": partial(alter.glaring, side="left"),
    "burnt out, right": alter.burnt_out,
}
SPOILED: Mapping[str, Callable[[Array], Array]] = {
    **SHADOW_AND_GLARE,
    "haze": alter.hazy,
    "overexposed": alter.overexposed,
    "noise": alter.noisy,
    "poor light": alter.poorly_lit,
    "JPEG 30": partial(alter.jpeg, quality=30),
}


class Folds:
    """The public photographs, each graded by the bundle of its fold, or all by one bundle."""

    def __init__(self, folder: Path, rows: Sequence[ManifestRow]) -> None:
        self.rows = rows
        self._folder = folder
        self._load = cache(Grader.load)
        self.graded = [(row, self.grade(row.fold, read_row(row))) for row in self.rows]
        self.labelled = [(row, found) for row, found in self.graded if row.labels.rop is not None]
        self.healthy = [(row, found) for row, found in self.graded if row.labels.rop is False]

    def label_by_own_grades(self) -> None:
        """Take the grade of each unaltered photograph as its label."""
        graded = [(row, found) for row, found in self.graded if found.gradable]
        self.labelled = [(replace(row, labels=Labels(rop=not is_clear(found))), found) for row, found in graded]
        self.healthy = [(row, found) for row, found in self.labelled if not row.labels.rop]

    def grade(self, fold: int | None, rgb: Array) -> ImageFindings:
        """Grade a picture with the newest bundle that left this fold out, or with the folder itself if it has none."""
        bundles = self._folder.glob(f"fold-{fold}-*/bundle")
        newest = max(bundles, key=lambda path: path.stat().st_mtime, default=self._folder)
        return self._load(newest).grade(rgb, "", None).findings


def share(outcomes: Sequence[object]) -> str:
    """Say how many of the outcomes are true, as in "3/117 (2.6%)"."""
    count = sum(map(bool, outcomes))
    return f"{count}/{len(outcomes)} ({count / max(1, len(outcomes)):.1%})"


def detection(folds: Folds) -> Iterator[str]:
    """Yield how well ROP is told from normal at each hospital."""
    for site in sorted({row.site for row in folds.rows}):
        of_site = [(row.labels.rop, found) for row, found in folds.graded if row.site == site]
        yield f"{site}: ROP called normal {share([is_clear(found) for rop, found in of_site if rop])}"
        yield f"{site}: normals cleared {share([is_clear(found) for rop, found in of_site if rop is False])}"
    yield f"normals given a stage {share([found.shows_rop for _, found in folds.healthy])}"
    yield f"plus in normals {Counter(str(found.plus.estimate) for _, found in folds.healthy)}"
    yield f"refused {share([found.refusal for _, found in folds.graded])}"


def stages(folds: Folds) -> Iterator[str]:
    """Yield how well the stages agree with those of Shenzhen's experts.

    A flagged photograph with no stage counts as wrong, and in kappa as stage 0.
    """
    staged = [(row.labels.stage, found.stage) for row, found in folds.graded if row.site == "shenzhen"]
    pairs = [(int(truth), int(grade.estimate or 0)) for truth, grade in staged if truth is not None]
    expert, model = np.transpose(pairs)
    has_rop = expert > 0
    yield f"expert, model: {sorted(Counter(pairs).items())}"
    yield f"stage right {share(list(expert[has_rop] == model[has_rop]))}"
    yield f"kappa over ROP: {_kappas(expert[has_rop], model[has_rop])}"
    yield f"kappa over stages 0-3: {_kappas(expert, model)}"
    right_about_each_stage = [(expert == stage) == (model == stage) for stage in range(4)]
    yield f"one against rest {np.mean(right_about_each_stage):.3f}"
    yield f"stage 3 found {share(list(model[expert == 3] == 3))}"
    yield f"stages 1-2 called 3 {share(list(model[has_rop & (expert < 3)] == 3))}"
    ranges = [(truth, grade.possible) for truth, grade in staged if truth]
    yield f"possible holds the expert's {share([truth in possible for truth, possible in ranges])}"
    yield f"its sizes {Counter(len(possible) for _, possible in ranges)}"
    yield f"stage 3 possible in stage 3 {share([Stage.THREE in possible for truth, possible in ranges if truth == 3])}"


def _kappas(expert: Array, model: Array) -> str:
    quadratic = cohen_kappa_score(expert, model, weights="quadratic")
    unweighted = cohen_kappa_score(expert, model)
    return f"quadratic {quadratic:.3f}, unweighted {unweighted:.3f}"


@dataclass
class _Pool:
    """The findings of healthy photographs from one camera, from which the views of one side are drawn."""

    whole_views: list[ImageFindings] = field(default_factory=list)
    cut_outs: list[ImageFindings] = field(default_factory=list)


def healthy_exams(folds: Folds) -> Iterator[str]:
    """Yield the priorities of simulated healthy exams, and their causes, for each camera.

    Each eye has three normal photographs and two cut-outs without the disc. A photograph whose side the model cannot
    tell may be drawn for either eye.
    """
    rng = np.random.default_rng(0)
    pools: dict[str, dict[Laterality, _Pool]] = defaultdict(lambda: {side: _Pool() for side in Laterality})
    cut_outs = []
    for row, found in folds.healthy:
        cut_out = _graded_cut_out(folds, row, found, rng)
        if cut_out:
            cut_outs.append(cut_out)
        for side, pool in pools[row.camera or row.site].items():
            if found.implied_laterality not in (None, side):
                continue
            pool.whole_views.append(replace(found, laterality=side))
            if cut_out:
                pool.cut_outs.append(replace(cut_out, laterality=side))
    yield f"cut-outs cleared {share([is_clear(found) for found in cut_outs])}"

    for camera in sorted(pools):
        priorities: Counter[str] = Counter()
        causes: Counter[str] = Counter()
        for _ in range(EXAMS):
            exam = assess_exam(_draw_exam(pools[camera], rng))
            priorities[str(exam.priority)] += 1
            causes.update({reason.cause.name for reason in exam.reasons})
        yield f"{camera}: {dict(priorities)}; {dict(causes)}"


def _graded_cut_out(
    folds: Folds, row: ManifestRow, whole: ImageFindings, rng: np.random.Generator
) -> ImageFindings | None:
    """Grade a part of the photograph that leaves out the disc, as a peripheral view does. None if no such part fits."""
    disc = whole.disc.centre if whole.disc else None
    rgb = alter.without_disc(read_row(row), disc, rng)
    if rgb is None:
        return None
    return folds.grade(row.fold, rgb)


def _draw_exam(pools: Mapping[Laterality, _Pool], rng: np.random.Generator) -> list[ImageFindings]:
    """Draw the views of both eyes at random."""
    images = []
    for side, pool in pools.items():
        for kind, views, count in (("whole", pool.whole_views, WHOLE_VIEWS), ("cut", pool.cut_outs, CUT_OUTS)):
            for position in rng.permutation(len(views))[:count]:
                images.append(replace(views[position], source=f"{side} {kind} {position}"))
    return images


def altered_rop(folds: Folds) -> Iterator[str]:
    """Yield what becomes of photographs of ROP when each is spoiled in nine ways."""

    def summary(graded: Sequence[tuple[ManifestRow, ImageFindings]]) -> str:
        everything = [found for _, found in graded]
        stage_3 = [found for row, found in graded if row.labels.stage is Stage.THREE]
        return (
            f"called normal {share([is_clear(found) for found in everything])}, "
            f"refused {share([found.refusal for found in everything])}, "
            f"stage 3 found {share([found.stage.estimate is Stage.THREE for found in stage_3])}, "
            f"left possible {share([Stage.THREE in found.stage.not_ruled_out for found in stage_3])}"
        )

    diseased = [row for row, _ in folds.labelled if row.labels.rop]
    together = []
    for name, change in SPOILED.items():
        graded = [(row, folds.grade(row.fold, change(read_row(row)))) for row in diseased]
        together += graded
        yield f"{name}: {summary(graded)}"
    yield f"all: {summary(together)}"


def altered_normals(folds: Folds) -> Iterator[str]:
    """Yield what becomes of healthy photographs when each is spoiled in nine ways, or cut to leave out the disc."""

    def summary(graded: Sequence[ImageFindings]) -> str:
        priorities = [assess_exam([found]).priority for found in graded if found.gradable]
        return (
            f"cleared {share([is_clear(found) for found in graded])}, "
            f"refused {share([found.refusal for found in graded])}, "
            f"false alarms {share([found.gradable and not is_clear(found) for found in graded])}, "
            f"urgent {priorities.count(Priority.URGENT)}"
        )

    rng = np.random.default_rng(1)
    by_change = defaultdict(list)
    for row, whole in folds.healthy:
        rgb = read_row(row)
        for name, change in SPOILED.items():
            by_change[name].append(folds.grade(row.fold, change(rgb)))
        cut_out = _graded_cut_out(folds, row, whole, rng)
        if cut_out:
            by_change["cut"].append(cut_out)
    for name, graded in by_change.items():
        yield f"{name}: {summary(graded)}"
    together = list(chain.from_iterable(by_change[name] for name in ("cut", *SHADOW_AND_GLARE)))
    yield f"cut, shaded or dazzled: {summary(together)}"


def stability(folds: Folds) -> Iterator[str]:
    """Yield how often a harmless change, such as mirroring, changes a photograph's refusal, clearance or stage."""

    def grades(found: ImageFindings) -> tuple[object, ...]:
        return found.refusal, is_clear(found), found.stage.estimate

    for name, change in CHANGES.items():
        pairs = [(found, folds.grade(row.fold, change(read_row(row)))) for row, found in folds.labelled]
        yield f"{name}: grade changes in {share([grades(before) != grades(after) for before, after in pairs])}"


class _Mistakes(NamedTuple):
    """What the model got wrong in a view that was cut from a whole photograph."""

    fovea: bool
    side: bool
    zone_or_ridge: bool


def other_views(folds: Folds) -> Iterator[str]:
    """Yield the mistakes in stand-ins for nasal, superior and inferior views, and in photographs turned on their side.

    They are made from photographs whose disc and fovea were found, and judged against those photographs' own findings.
    """
    by_view: dict[str, list[_Mistakes]] = defaultdict(list)
    for row, whole in folds.labelled:
        if not (whole.disc and whole.fovea and whole.implied_laterality):
            continue
        views = alter.views_beside(read_row(row), whole.disc.centre, whole.fovea)
        for name, (rgb, fovea) in views.items():
            found = folds.grade(row.fold, rgb)
            false_fovea = found.fovea is not None and math.dist(found.fovea, fovea) > 3 * whole.disc.radius
            false_side = found.implied_laterality not in (None, whole.implied_laterality)
            false_zone = found.zone.estimate is not None and found.zone.estimate not in whole.zone.possible
            false_ridge = found.shows_rop and not row.labels.rop
            by_view[name].append(_Mistakes(false_fovea, false_side, false_zone or false_ridge))
    for name, mistakes in by_view.items():
        yield (
            f"{name}: false fovea {share([mistake.fovea for mistake in mistakes])}, "
            f"side {share([mistake.side for mistake in mistakes])}, "
            f"zone or ridge {share([mistake.zone_or_ridge for mistake in mistakes])}"
        )


def guards(folds: Folds) -> Iterator[str]:
    """Yield how often laser scars are noticed, rightly or not, and how often adults' photographs are refused.

    Training dealt the lasered and the adults' photographs to the five folds in the order of their names.
    """
    yield f"false laser notices {share([found.possible_laser for _, found in folds.graded])}"
    for position, path in enumerate(sorted(data_path("laser").iterdir())):
        yield f"{path.name}: notice {folds.grade(position, read_photograph(path)).possible_laser}"
    refusals = []
    for position, path in enumerate(sorted(data_path("adult", "images").iterdir())):
        refusals.append(folds.grade(position % 5, read_photograph(path)).refusal)
    yield f"adults refused {share(refusals)}"


CHECKS = (detection, stages, healthy_exams, altered_rop, altered_normals, guards, other_views, stability)


def main() -> None:
    """Grade the photographs, and run the checks that the command line names, or all of them."""
    checks = {check.__name__: check for check in CHECKS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("checks", nargs="*", help=f"Any of {', '.join(checks)}. The default is all.")
    parser.add_argument("--half", type=int, choices=(0, 1), help="Only every second photograph, from this one on.")
    parser.add_argument("--unlabelled", action="store_true", help="Only those with no ROP label, by their own grades.")
    arguments = parser.parse_args()

    rows = read_rows([data_path("hvdropdb"), data_path("shenzhen")])
    if any(arguments.folder.glob("fold-*")):  # Training moves the photographs of one eye into one fold.
        rows = [photo.row for photo in read_photos(rows, Progress(disable=True))]
    if arguments.half is not None:
        rows = rows[arguments.half :: 2]
    if arguments.unlabelled:
        rows = [row for row in rows if row.labels.rop is None]
    folds = Folds(arguments.folder, rows)
    if arguments.unlabelled:
        folds.label_by_own_grades()
    for chosen in arguments.checks or checks:
        print(f"\n{chosen}", *checks[chosen](folds), sep="\n", flush=True)


if __name__ == "__main__":
    main()
