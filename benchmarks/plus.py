"""How well the vascular score repeats, and whether it rises with stage: `python -m benchmarks.plus [MEASURE ...]`.

It reads `hvdropdb` and `shenzhen` under ROP_TEST_DATA. The shipped network and its norms were fitted to both, and
neither has an expert's grade of plus. All four measures take about eight minutes on one core.
"""

import argparse
import csv
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import chain

import numpy as np
from scipy.stats import mannwhitneyu, spearmanr

from benchmarks.mapping import graded, graded_views, grader, joins, pairs_of, stored
from harness import alterations as alter
from harness.cut_views import cut_through_disc
from harness.data import data_path
from rop_clinical import EyeMap, ImageFindings, Plus
from rop_clinical.follow_up.history import VASCULAR_RISE
from rop_worker.files.photographs import read_photograph
from rop_worker.grading.preprocess.view import Array
from rop_worker.mapping import describe_view, join_views

DATASETS = "hvdropdb", "shenzhen"
ALTERATIONS: dict[str, Callable[[Array], Array]] = {
    "shadow": alter.shaded,
    "glare, left": alter.glaring,
    "glare, right": partial(alter.glaring, side="right"),
    "haze": alter.hazy,
    "noise": alter.noisy,
    "poor light": alter.poorly_lit,
    "JPEG 30": partial(alter.jpeg, quality=30),
    "mirror": alter.mirrored,
    "turn": partial(alter.rotated, degrees=15),
}
_TORTUOUS = Plus.PRE_PLUS, Plus.PLUS

Pairs = Sequence[tuple[float, float]]  # Two scores of one eye.


@cache
def rows(dataset: str) -> dict[str, dict[str, str]]:
    """Return each photograph's row of the manifest, by its path."""
    with data_path(dataset, "manifest.csv").open() as file:
        return {f"{dataset}/{row['image']}": row for row in csv.DictReader(file)}


def all_rows() -> dict[str, dict[str, str]]:
    """Return the rows of both sets, by their photographs' paths."""
    return rows("hvdropdb") | rows("shenzhen")


def score(path: str) -> float | None:
    """Return a photograph's own vascular score, if its vessels could be measured."""
    vascular = graded(path).findings.vascular
    return vascular.score if vascular else None


def healthy() -> list[str]:
    """List the photographs that are labelled normal and have a score."""
    labelled = [path for path, row in all_rows().items() if row["rop"] == "no"]
    return [path for path in labelled if score(path) is not None]


def tortuous() -> list[str]:
    """List the photographs that measure as pre-plus or plus, and are not labelled normal."""
    labelled = [path for path, row in all_rows().items() if row["rop"] != "no"]
    return [path for path in labelled if graded(path).findings.plus.estimate in _TORTUOUS]


def map_of(images: Sequence[ImageFindings], views: Callable[[str], bytes] = stored) -> EyeMap | None:
    """Return the map that these images of one eye make, if they join."""
    maps = join_views(images, views).maps
    return maps[0] if maps else None


def agreement(pairs: Pairs) -> str:
    """Describe how much the second score of each pair differs from the first.

    Either photograph could have been taken first, so a fall counts towards WORSE's limit as a rise does.
    """
    if not pairs:
        return "none measured"
    changes = np.array([after - before for before, after in pairs])
    return (
        f"{len(changes)} measured, mean change {changes.mean():+.2f}, SD {changes.std():.2f}, "
        f"95% within {np.percentile(np.abs(changes), 95):.2f}, largest {np.abs(changes).max():.2f}, "
        f"{(np.abs(changes) >= VASCULAR_RISE).sum()} differ by WORSE's {VASCULAR_RISE}"
    )


def views() -> None:
    """Compare real photographs of one infant whose vessels join, with each other and with their map."""
    for dataset in DATASETS:
        between = []
        with_map = []
        only_on_map = 0
        for pair in pairs_of(dataset, within=True):
            if not joins(*pair):
                continue
            scores = [found for found in map(score, pair) if found is not None]
            if len(scores) == 2:
                between.append((scores[0], scores[1]))
            eye_map = map_of([graded(path).findings for path in pair])
            if eye_map and eye_map.vascular and scores:
                with_map.append((float(np.mean(scores)), eye_map.vascular.score))
            elif eye_map and eye_map.vascular:
                only_on_map += 1
        print(f"{dataset}, one view against another: {agreement(between)}")
        print(f"{dataset}, their mean against their map: {agreement(with_map)}")
        print(f"{dataset}: {only_on_map} more pairs have a score on the map alone")


def cuts() -> None:
    """Cut photographs into two views with the disc on the rim of each, and compare their map with the whole."""
    for name, paths in (("healthy", healthy()[::2]), ("tortuous", tortuous())):
        pairs = []
        unmeasured = 0
        flagged = 0
        for seed, path in enumerate(paths):
            rgb = read_photograph(data_path(path))
            whole = graded(path).findings
            assert whole.vascular is not None
            images = graded_views(rgb, cut_through_disc(rgb, whole, np.random.default_rng(seed)))
            if any(image.findings.vascular for image in images.values()):
                continue
            unmeasured += 1
            patterns = {part: describe_view(image) for part, image in images.items()}
            eye_map = map_of([image.findings for image in images.values()], patterns.__getitem__)
            if eye_map and eye_map.vascular:
                pairs.append((whole.vascular.score, eye_map.vascular.score))
                if eye_map.plus.estimate in _TORTUOUS:
                    flagged += 1
        print(f"{unmeasured} of {len(paths)} {name} cuts have no score in either view. On the map: {agreement(pairs)}")
        print(f"  {flagged} are pre-plus or plus on the map")


def alterations() -> None:
    """Compare each photograph with altered copies of it."""
    for name, paths in (("healthy", healthy()), ("tortuous", tortuous())):
        pairs: dict[str, list[tuple[float, float]]] = defaultdict(list)
        flagged: Counter[str] = Counter()
        for path in paths:
            rgb = read_photograph(data_path(path))
            before = score(path)
            for alteration, change in ALTERATIONS.items():
                found = grader().grade(change(rgb), path, None).findings
                if before is not None and found.vascular:
                    pairs[alteration].append((before, found.vascular.score))
                if found.plus.estimate in _TORTUOUS:
                    flagged[alteration] += 1
        print(f"{len(paths)} {name} photographs")
        for alteration in ALTERATIONS:
            print(f"  {alteration}: {agreement(pairs[alteration])}; {flagged[alteration]} pre-plus or plus")
        all_pairs = list(chain.from_iterable(pairs.values()))
        print(f"  all: {agreement(all_pairs)}")


def infant_score(images: Sequence[ImageFindings]) -> float | None:
    """Return the score of the map that an infant's images make, or else the highest of their own scores."""
    eye_map = map_of(images)
    if eye_map and eye_map.vascular:
        return eye_map.vascular.score
    return max((image.vascular.score for image in images if image.vascular), default=None)


def stages() -> None:
    """Compare the scores of Shenzhen's infants by stage. An infant counts once at each stage that it had."""
    by_stage_and_infant = defaultdict(list)
    for path, row in rows("shenzhen").items():
        if row["stage"]:
            by_stage_and_infant[int(row["stage"]), row["patient"]].append(graded(path).findings)
    infants: Counter[int] = Counter()
    scores = defaultdict(list)
    stages_with_scores = []
    for (stage, _), images in by_stage_and_infant.items():
        infants[stage] += 1
        found = infant_score(images)
        if found is not None:
            scores[stage].append(found)
            stages_with_scores.append((stage, found))

    for stage in range(4):
        quartiles = "none"
        if scores[stage]:
            quartiles = str(np.percentile(scores[stage], [25, 50, 75]).round(2))
        print(f"stage {stage}: {len(scores[stage])} of {infants[stage]} infants measured, quartiles {quartiles}")
    correlation = spearmanr(stages_with_scores)
    print(f"Spearman's correlation with stage {correlation.statistic:.2f}, p = {correlation.pvalue:.3f}")
    test = mannwhitneyu(scores[3], scores[0])
    auc = test.statistic / len(scores[3]) / len(scores[0])
    print(f"Stage 3 against normal: AUC {auc:.2f}, p = {test.pvalue:.3f}")


def main() -> None:
    """Run the measures that the command line names, or all of them."""
    measures = {measure.__name__: measure for measure in (views, cuts, alterations, stages)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", help=", ".join(measures))
    for name in parser.parse_args().measures or measures:
        print(f"\n{name} ({grader().version})")
        measures[name]()


if __name__ == "__main__":
    main()
