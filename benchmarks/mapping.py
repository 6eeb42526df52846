"""The map on real photographs: `python -m benchmarks.mapping [pairs] [strangers] [cuts] [time]`.

It reads `hvdropdb` and `shenzhen` under ROP_TEST_DATA. The thresholds and the lens were set on the first alone.
"""

import argparse
import csv
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import combinations, cycle, islice

import numpy as np

from harness.cut_views import cut_in_two, taken_again
from harness.data import data_path
from reports import Picture, SourceImage
from reports.montage import montage_jpeg
from rop_clinical import Grade, ImageFindings, Laterality, Zone, assess_exam
from rop_worker.config.settings import Settings
from rop_worker.config.site import Site
from rop_worker.files.photographs import read_photograph
from rop_worker.grading.grader import Grader
from rop_worker.grading.inference.loading import load_networks
from rop_worker.grading.results import GradedImage
from rop_worker.mapping import MOST_OTHER_VIEWS, describe_view, join_views, matching_exams
from rop_worker.mapping.registration import register
from rop_worker.mapping.vessel_pattern import VesselPattern
from rop_worker.records.results.documents import ExamImages, NewRevision, build_document

# Model-labelled: each entry holds the photographs of one HVDROPDB group that show the same retina.
SAME_RETINA = {
    "neo": "2 4, 5 6 7, 26 27, 36 37, 42 43, 48 49 50, 60 61, 73 74, 77 78, 81 82, 84 85, 106 107, 112 113 114",
    "retcam": "2 3, 8 9 10, 13 14, 21 23, 44 45, 48 49, 62 63, 64 65, 68 71, 69 70, 98 99, 102 103, 105 106, 111 112, "
    "115 116 117 119 120, 121 122, 123 124, 132 133, 134 135",
}
_WAYS = "landmarks carried", "landmarks found again", "no cut, only turned and exposed"
_CUTS = 3  # Of each photograph.


@cache
def grader() -> Grader:
    return Grader(load_networks(None, "auto"))


@cache
def photographs(dataset: str) -> dict[str, str]:
    """The group or infant of each photograph, by its path."""
    with data_path(dataset, "manifest.csv").open() as file:
        return {f"{dataset}/{row['image']}": row.get("group") or row["patient"] for row in csv.DictReader(file)}


@cache
def graded(path: str) -> GradedImage:
    return grader().grade(read_photograph(data_path(path)), path, None)


@cache
def stored(path: str) -> bytes:
    return describe_view(graded(path))


@cache
def pattern(path: str) -> VesselPattern | None:
    return VesselPattern.read(stored(path))


def joins(one: str, other: str) -> bool:
    ours = pattern(one)
    theirs = pattern(other)
    return bool(ours and theirs and register(ours, theirs))


def same_retina() -> Iterator[list[str]]:
    for camera, entries in SAME_RETINA.items():
        for entry in entries.split(","):
            yield [f"hvdropdb/images/{camera}_{int(number):03}.jpg" for number in entry.split()]


def pairs_of(dataset: str, *, within: bool) -> list[tuple[str, str]]:
    groups = photographs(dataset)
    return [(one, other) for one, other in combinations(groups, 2) if (groups[one] == groups[other]) is within]


def pairs() -> None:
    overlapping = {pair for paths in same_retina() for pair in combinations(paths, 2)}
    within = pairs_of("hvdropdb", within=True)
    joined = {pair for pair in within if joins(*pair)}
    print(f"HVDROPDB, {len(within)} pairs in groups: {len(joined & overlapping)} of {len(overlapping)} overlaps joined")
    print(f"  missed {sorted(overlapping - joined)}; joined without overlap {sorted(joined - overlapping)}")
    within = pairs_of("shenzhen", within=True)
    print(f"Shenzhen: {sum(joins(*pair) for pair in within)} of {len(within)} pairs under one infant's ID joined")
    zones: Counter[str] = Counter()
    for paths in same_retina():
        for pair in combinations([graded(path).findings for path in paths], 2):
            if any(image.disc for image in pair):
                eye = assess_exam(pair, joined=join_views(pair, stored)).eyes[0]
                zones.update(str(eye.zone_of(image).estimate) for image in pair if image.ridge and not image.disc)
    print(f"Zones of ridges without the disc, each beside one view of it: {dict(zones)}")


def strangers() -> None:
    for dataset in ("shenzhen", "hvdropdb"):
        between = [pair for pair in pairs_of(dataset, within=False) if all(map(pattern, pair))]
        joined = [pair for pair in between if joins(*pair)]
        print(f"{dataset}: {len(joined)} joins among {len(between)} pairs of different groups or infants")
        for pair in joined:
            print(" ", *pair)


def cuts() -> None:
    for dataset in ("shenzhen", "hvdropdb"):
        wholes = [path for path in photographs(dataset) if graded(path).findings.disc and graded(path).findings.ridge]
        counts: dict[str, Counter[str]] = {way: Counter() for way in _WAYS}
        for number, path in enumerate(wholes * _CUTS):
            truth = graded(path).findings.zone.estimate
            for counted, zone in zip(counts.values(), _cut_zones(path, number), strict=True):
                counted["measured"] += zone is not None
                counted["equal"] += zone is not None and zone.estimate is truth
                counted["in range"] += zone is not None and truth in zone.possible
        print(f"{dataset}: {len(wholes) * _CUTS} cuts of {len(wholes)} photographs")
        for way, counted in counts.items():
            print(f"  {way}: {dict(counted)}")


def _cut_zones(path: str, seed: int) -> Iterator[Grade[Zone] | None]:
    """The zone in each of `_WAYS`. The last needs no map, and shows how far the model agrees with itself."""
    rgb = read_photograph(data_path(path))
    whole = graded(path).findings
    parts = dict(zip("ab", cut_in_two(rgb, whole, np.random.default_rng(seed)), strict=True))
    views = {name: grader().grade(cut.photograph(rgb), name, None) for name, cut in parts.items()}
    patterns = {name: describe_view(view) for name, view in views.items()}
    for images in ([cut.carried(whole, name) for name, cut in parts.items()], [v.findings for v in views.values()]):
        eye = assess_exam(images, joined=join_views(images, patterns.__getitem__)).eyes[0]
        yield eye.zone if eye.map and any(image.ridge for image in images) else None
    again = grader().grade(taken_again(rgb, np.random.default_rng(seed)).photograph(rgb), "", None).findings
    yield again.zone if again.zone.estimate else None


def timing() -> None:
    sets = sorted(same_retina(), key=len)
    eyes = {Laterality.RIGHT: sets[-2] + sets[-3], Laterality.LEFT: [*sets[-1], sets[0][0]]}
    joining = [(path, side) for side, paths in eyes.items() for path in paths]
    unrelated = list(zip(photographs("hvdropdb"), cycle(Laterality)))
    others = {"other": [stored(path) for path in islice(photographs("shenzhen"), MOST_OTHER_VIEWS)]}
    for name, exam in (("overlapping", joining), ("unrelated", unrelated)):
        for count in (12, 60, 240):
            images = {f"{n}": (graded(path), side) for n, (path, side) in enumerate(islice(cycle(exam), count))}
            print(f"{count} {name} images, CPU seconds:", _time_exam(images, others))


def _time_exam(images: dict[str, tuple[GradedImage, Laterality]], others: dict[str, list[bytes]]) -> dict[str, float]:
    findings: list[ImageFindings] = [replace(g.findings, source=n, laterality=side) for n, (g, side) in images.items()]
    pictures = {name: Picture(image.size, image.preview) for name, (image, _) in images.items()}
    site = Site.from_settings(Settings())
    clock = [time.process_time()]
    views = {name: describe_view(image) for name, (image, _) in images.items()}
    clock.append(time.process_time())
    exam_images = ExamImages(findings, {name: SourceImage(picture=name) for name in images}, views.__getitem__)
    document = build_document(site, NewRevision(exam_id="benchmark", model_version=""), exam_images, header=None)
    clock.append(time.process_time())
    for side in Laterality:
        montage_jpeg(document, pictures.get, side, width=640)
    clock.append(time.process_time())
    matching_exams(list(views.values()), others)
    clock.append(time.process_time())
    return dict(zip(("describe", "join", "blend", "other infants"), np.diff(clock).round(2).tolist(), strict=True))


def main() -> None:
    measures = {"pairs": pairs, "strangers": strangers, "cuts": cuts, "time": timing}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", help=", ".join(measures))
    for name in parser.parse_args().measures or measures:
        measures[name]()


if __name__ == "__main__":
    main()
