"""The model card's checks on the public photographs: `python -m benchmarks.folds FOLDER [CHECK...]`.

If FOLDER is the `screen` folder of a run, each photograph is graded by the bundle of the fold that left its infant out.
If it is a bundle, that grades them all, and may have trained on them.
"""

import argparse
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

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

EXAMS = 1000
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
    def __init__(self, folder: Path, rows: Sequence[ManifestRow]) -> None:
        self.rows = rows
        self._folder = folder
        self._load = cache(Grader.load)
        self.graded = [(row, self.grade(row.fold, read_row(row))) for row in self.rows]
        self.labelled = [(row, found) for row, found in self.graded if row.labels.rop is not None]
        self.healthy = [(row, found) for row, found in self.graded if row.labels.rop is False]

    def label_by_own_grades(self) -> None:
        """Take each photograph's grade, as it is, for its label."""
        graded = [(row, found) for row, found in self.graded if found.gradable]
        self.labelled = [(replace(row, labels=Labels(rop=not is_clear(found))), found) for row, found in graded]
        self.healthy = [(row, found) for row, found in self.labelled if not row.labels.rop]

    def grade(self, fold: int | None, rgb: Array) -> ImageFindings:
        bundle = max(self._folder.glob(f"fold-{fold}-*/bundle"), key=lambda path: path.stat().st_mtime, default=None)
        return self._load(bundle or self._folder).grade(rgb, "", None).findings


def share(outcomes: Sequence[object]) -> str:
    count = sum(map(bool, outcomes))
    return f"{count}/{len(outcomes)} ({count / max(1, len(outcomes)):.1%})"


def detection(folds: Folds) -> Iterator[str]:
    for site in sorted({row.site for row in folds.rows}):
        ours = [(row.labels.rop, found) for row, found in folds.graded if row.site == site]
        yield f"{site}: ROP called normal {share([is_clear(found) for rop, found in ours if rop])}"
        yield f"{site}: normals cleared {share([is_clear(found) for rop, found in ours if rop is False])}"
    yield f"normals given a stage {share([found.shows_rop for _, found in folds.healthy])}"
    yield f"plus in normals {Counter(str(found.plus.estimate) for _, found in folds.healthy)}"
    yield f"refused {share([found.refusal for _, found in folds.graded])}"


def stages(folds: Folds) -> Iterator[str]:
    """A flagged photograph with no stage counts as wrong, and in kappa as stage 0."""
    staged = [(row.labels.stage, found.stage) for row, found in folds.graded if row.site == "shenzhen"]
    table = np.array([(truth, grade.estimate or 0) for truth, grade in staged if truth is not None])
    rop = table[table[:, 0] > 0]
    yield f"expert, model: {sorted(Counter(map(tuple, table.tolist())).items())}"
    yield f"stage right {share(list(rop[:, 0] == rop[:, 1]))}"
    for name, pairs in (("ROP", rop), ("stages 0-3", table)):
        kappas = [cohen_kappa_score(*pairs.T, weights=weights) for weights in ("quadratic", None)]
        yield "kappa over {}: quadratic {:.3f}, unweighted {:.3f}".format(name, *kappas)
    yield f"one against rest {np.mean([(table[:, 0] == n) == (table[:, 1] == n) for n in range(4)]):.3f}"
    yield f"stage 3 found {share(list(rop[rop[:, 0] == 3, 1] == 3))}"
    yield f"stages 1-2 called 3 {share(list(rop[rop[:, 0] < 3, 1] == 3))}"
    ranges = [(truth, grade.possible) for truth, grade in staged if truth]
    yield f"possible holds the expert's {share([truth in possible for truth, possible in ranges])}"
    yield f"its sizes {Counter(len(possible) for _, possible in ranges)}"
    yield f"stage 3 possible in stage 3 {share([Stage.THREE in possible for truth, possible in ranges if truth == 3])}"


def healthy_exams(folds: Folds) -> Iterator[str]:
    """An eye has three normal photographs and two cut-outs without the disc, drawn from one camera and that side."""
    rng = np.random.default_rng(0)
    pools: dict[tuple[str, Laterality, bool], list[ImageFindings]] = defaultdict(list)
    cut_outs = []
    for row, found in folds.healthy:
        rgb = alter.without_disc(read_row(row), found.disc and found.disc.centre, rng)
        cut = None if rgb is None else folds.grade(row.fold, rgb)
        cut_outs += [cut] if cut else []
        for side in [found.implied_laterality] if found.implied_laterality else Laterality:
            pools[row.camera or row.site, side, False].append(replace(found, laterality=side))
            pools[row.camera or row.site, side, True] += [replace(cut, laterality=side)] if cut else []
    yield f"cut-outs cleared {share(list(map(is_clear, cut_outs)))}"
    for camera in sorted({camera for camera, _, _ in pools}):
        drawn = [(pools[camera, side, cut], 2 if cut else 3) for side in Laterality for cut in (False, True)]
        exams = [
            assess_exam(
                replace(pool[at], source=f"{part} {at}")
                for part, (pool, count) in enumerate(drawn)
                for at in rng.permutation(len(pool))[:count]
            )
            for _ in range(EXAMS)
        ]
        causes = Counter(cause for exam in exams for cause in {reason.cause.name for reason in exam.reasons})
        yield f"{camera}: {dict(Counter(str(exam.priority) for exam in exams))}; {dict(causes)}"


def altered_rop(folds: Folds) -> Iterator[str]:
    def summary(graded: Sequence[tuple[ManifestRow, ImageFindings]]) -> str:
        everything = [found for _, found in graded]
        third = [found for row, found in graded if row.labels.stage is Stage.THREE]
        return (
            f"called normal {share([is_clear(found) for found in everything])}, "
            f"refused {share([found.refusal for found in everything])}, "
            f"stage 3 found {share([found.stage.estimate is Stage.THREE for found in third])}, "
            f"left possible {share([Stage.THREE in found.stage.not_ruled_out for found in third])}"
        )

    diseased = [row for row, _ in folds.labelled if row.labels.rop]
    together = []
    for name, change in SPOILED.items():
        graded = [(row, folds.grade(row.fold, change(read_row(row)))) for row in diseased]
        together += graded
        yield f"{name}: {summary(graded)}"
    yield f"all: {summary(together)}"


def altered_normals(folds: Folds) -> Iterator[str]:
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
        cut = alter.without_disc(rgb, whole.disc and whole.disc.centre, rng)
        if cut is not None:
            by_change["cut"].append(folds.grade(row.fold, cut))
    for name, graded in by_change.items():
        yield f"{name}: {summary(graded)}"
    together = [found for name in ("cut", *SHADOW_AND_GLARE) for found in by_change[name]]
    yield f"cut, shaded or dazzled: {summary(together)}"


def stability(folds: Folds) -> Iterator[str]:
    def grades(found: ImageFindings) -> tuple[object, ...]:
        return found.refusal, is_clear(found), found.stage.estimate

    for name, change in CHANGES.items():
        pairs = [(found, folds.grade(row.fold, change(read_row(row)))) for row, found in folds.labelled]
        yield f"{name}: grade changes in {share([grades(before) != grades(after) for before, after in pairs])}"


def other_views(folds: Folds) -> Iterator[str]:
    """Photographs whose disc and fovea were found, cut to fields that lie away from the fovea, and turned."""
    outcomes: dict[str, list[tuple[bool, bool, bool]]] = defaultdict(list)
    for row, whole in folds.labelled:
        if not (whole.disc and whole.fovea and whole.implied_laterality):
            continue
        views = alter.views_beside(read_row(row), whole.disc.centre, whole.fovea)
        for name, (rgb, fovea) in views.items():
            found = folds.grade(row.fold, rgb)
            false_fovea = bool(found.fovea) and np.hypot(*np.subtract(found.fovea or 0, fovea)) > 3 * whole.disc.radius
            false_side = found.implied_laterality not in (None, whole.implied_laterality)
            false_zone = found.zone.estimate is not None and found.zone.estimate not in whole.zone.possible
            outcomes[name].append((false_fovea, false_side, false_zone or (found.shows_rop and not row.labels.rop)))
    for name, faults in outcomes.items():
        yield "{}: false fovea {}, side {}, zone or ridge {}".format(name, *map(share, zip(*faults, strict=True)))


def guards(folds: Folds) -> Iterator[str]:
    """These photographs were dealt to the folds in the order of their names."""
    yield f"false laser notices {share([found.possible_laser for _, found in folds.graded])}"
    for at, path in enumerate(sorted(data_path("laser").iterdir())):
        yield f"{path.name}: notice {folds.grade(at, read_photograph(path)).possible_laser}"
    adults = enumerate(sorted(data_path("adult", "images").iterdir()))
    yield f"adults refused {share([folds.grade(at % 5, read_photograph(path)).refusal for at, path in adults])}"


CHECKS = (detection, stages, healthy_exams, altered_rop, altered_normals, guards, other_views, stability)


def main() -> None:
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
