"""How well the vascular score repeats, and whether it rises with stage: `python -m benchmarks.plus [MEASURE ...]`.

It reads `hvdropdb` and `shenzhen` under ROP_TEST_DATA. The shipped network and its norms were fitted to both, and
neither has an expert's grade of plus. All four measures take about eight minutes on one core.
"""

import argparse
import csv
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np
from scipy.stats import mannwhitneyu, spearmanr

from benchmarks.mapping import graded, grader, joins, pairs_of, photographs, stored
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


def score(path: str) -> float | None:
    vascular = graded(path).findings.vascular
    return vascular.score if vascular else None


def healthy() -> list[str]:
    """List the photographs that are labelled normal and have a score."""
    labelled = [path for dataset in DATASETS for path, row in rows(dataset).items() if row["rop"] == "no"]
    return [path for path in labelled if score(path) is not None]


def tortuous() -> list[str]:
    """List the photographs that measure as pre-plus or plus, and are not labelled normal."""
    labelled = [path for dataset in DATASETS for path, row in rows(dataset).items() if row["rop"] != "no"]
    return [path for path in labelled if graded(path).findings.plus.estimate in _TORTUOUS]


def map_of(images: Sequence[ImageFindings], views: Callable[[str], bytes] = stored) -> EyeMap | None:
    return next(iter(join_views(images, views).maps), None)


def agreement(pairs: Pairs) -> str:
    """Describe the second score less the first. Either may come first at the cot side, so a fall counts as a rise."""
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
            parts = dict(zip("ab", cut_through_disc(rgb, whole, np.random.default_rng(seed)), strict=True))
            images = {part: grader().grade(cut.photograph(rgb), part, None) for part, cut in parts.items()}
            if any(image.findings.vascular for image in images.values()):
                continue
            unmeasured += 1
            patterns = {part: describe_view(image) for part, image in images.items()}
            eye_map = map_of([image.findings for image in images.values()], patterns.__getitem__)
            if eye_map and eye_map.vascular:
                pairs.append((whole.vascular.score, eye_map.vascular.score))
                flagged += eye_map.plus.estimate in _TORTUOUS
        print(f"{unmeasured} of {len(paths)} {name} cuts have no score in either view. On the map: {agreement(pairs)}")
        print(f"  {flagged} are pre-plus or plus on the map")


def alterations() -> None:
    """Compare each photograph with altered copies of it."""
    for name, paths in (("healthy", healthy()), ("tortuous", tortuous())):
        pairs: dict[str, list[tuple[float, float]]] = defaultdict(list)
        flagged: dict[str, list[str]] = defaultdict(list)
        for path in paths:
            rgb = read_photograph(data_path(path))
            before = score(path)
            for alteration, change in ALTERATIONS.items():
                found = grader().grade(change(rgb), path, None).findings
                if before is not None and found.vascular:
                    pairs[alteration].append((before, found.vascular.score))
                if found.plus.estimate in _TORTUOUS:
                    flagged[alteration].append(path)
        print(f"{len(paths)} {name} photographs")
        for alteration in ALTERATIONS:
            print(f"  {alteration}: {agreement(pairs[alteration])}; {len(flagged[alteration])} pre-plus or plus")
        print(f"  all: {agreement([pair for found in pairs.values() for pair in found])}")


def stages() -> None:
    """Compare Shenzhen's infants by stage. Each counts once at a stage, by its map or else by its highest score."""
    infants = defaultdict(list)
    for path, row in rows("shenzhen").items():
        if row["stage"]:
            infants[int(row["stage"]), photographs("shenzhen")[path]].append(graded(path).findings)
    scores = defaultdict(list)
    for (stage, _), images in infants.items():
        eye_map = map_of(images)
        own = [image.vascular.score for image in images if image.vascular]
        if eye_map and eye_map.vascular:
            scores[stage].append(eye_map.vascular.score)
        elif own:
            scores[stage].append(max(own))
    measured = [(stage, value) for stage, values in scores.items() for value in values]
    for stage in range(4):
        quartiles = np.percentile(scores[stage], [25, 50, 75]).round(2) if scores[stage] else "none"
        count = sum(stage == of for of, _ in infants)
        print(f"stage {stage}: {len(scores[stage])} of {count} infants measured, quartiles {quartiles}")
    rank = spearmanr(measured)
    test = mannwhitneyu(scores[3], scores[0])
    print(f"Spearman's correlation with stage {rank.statistic:.2f}, p = {rank.pvalue:.3f}")
    print(f"Stage 3 against normal: AUC {test.statistic / len(scores[3]) / len(scores[0]):.2f}, p = {test.pvalue:.3f}")


def main() -> None:
    measures = {measure.__name__: measure for measure in (views, cuts, alterations, stages)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", help=", ".join(measures))
    for name in parser.parse_args().measures or measures:
        print(f"\n{name} ({grader().version})")
        measures[name]()


if __name__ == "__main__":
    main()
