"""The map on real photographs: `python -m benchmarks.mapping [pairs] [strangers] [cuts] [time]`.

It reads `hvdropdb` and `shenzhen` under ROP_TEST_DATA. The shipped model, which draws the vessels and landmarks, was
trained on both. The map's own thresholds and its usual lens were set on the first alone.
"""

import argparse
import csv
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, lru_cache
from itertools import combinations, cycle, islice

import numpy as np

from harness.cut_views import Cut, cut_in_two, taken_again
from harness.data import data_path
from reports import Picture, SourceImage
from reports.montage import montage_jpeg
from rop_clinical import Grade, ImageFindings, Laterality, Zone, assess_exam
from rop_worker.config.settings import Settings
from rop_worker.config.site import Site
from rop_worker.files.photographs import read_photograph
from rop_worker.grading.grader import Grader
from rop_worker.grading.inference.loading import load_networks
from rop_worker.grading.preprocess.view import Array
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
_CUTS_OF_EACH = 3

Pair = tuple[str, str]  # The paths of two photographs.


@cache
def grader() -> Grader:
    """Load the shipped model, once."""
    return Grader(load_networks(None, "auto"))


@cache
def photographs(dataset: str) -> dict[str, str]:
    """Return the group or infant of each photograph, by its path."""
    with data_path(dataset, "manifest.csv").open() as file:
        return {f"{dataset}/{row['image']}": row.get("group") or row["patient"] for row in csv.DictReader(file)}


@cache
def graded(path: str) -> GradedImage:
    """Grade a photograph with the shipped model, once."""
    return grader().grade(read_photograph(data_path(path)), path, None)


@cache
def stored(path: str) -> bytes:
    """Return what the service stores of a photograph for the map."""
    return describe_view(graded(path))


@cache
def pattern(path: str) -> VesselPattern | None:
    """Return a photograph's vessel pattern, or None if it was refused or shows next to no vessel."""
    return VesselPattern.read(stored(path))


def joins(one: str, other: str) -> bool:
    """Whether the vessels of two photographs match, so that a map would join them."""
    ours = pattern(one)
    theirs = pattern(other)
    return bool(ours and theirs and register(ours, theirs))


def same_retina() -> Iterator[list[str]]:
    """Yield the paths of each set of photographs in `SAME_RETINA`."""
    for camera, entries in SAME_RETINA.items():
        for entry in entries.split(","):
            yield [f"hvdropdb/images/{camera}_{int(number):03}.jpg" for number in entry.split()]


def pairs_of(dataset: str, *, within: bool) -> list[Pair]:
    """List the pairs of photographs that are within one group or infant, or else those that are not."""
    groups = photographs(dataset)
    return [(one, other) for one, other in combinations(groups, 2) if (groups[one] == groups[other]) is within]


def graded_views(rgb: Array, parts: Sequence[Cut]) -> dict[str, GradedImage]:
    """Grade the two views that are cut from a photograph, and name them "a" and "b"."""
    return {name: grader().grade(part.photograph(rgb), name, None) for name, part in zip("ab", parts, strict=True)}


def pairs() -> None:
    """Print how many pairs of photographs within a group or an infant join, and the zones that joining gives."""
    overlapping: set[Pair] = set()
    for paths in same_retina():
        overlapping.update(combinations(paths, 2))
    within = pairs_of("hvdropdb", within=True)
    joined = {pair for pair in within if joins(*pair)}
    print(f"HVDROPDB, {len(within)} pairs in groups: {len(joined & overlapping)} of {len(overlapping)} overlaps joined")
    print(f"  missed {sorted(overlapping - joined)}; joined without overlap {sorted(joined - overlapping)}")

    within = pairs_of("shenzhen", within=True)
    print(f"Shenzhen: {sum(joins(*pair) for pair in within)} of {len(within)} pairs under one infant's ID joined")
    print(f"Zones of ridges without the disc, each beside one view of it: {dict(_zones_beside_a_disc())}")


def _zones_beside_a_disc() -> Counter[str]:
    """Count the zones that a ridge without the disc gets, when it is paired with a view that shows the disc."""
    zones: Counter[str] = Counter()
    for paths in same_retina():
        images = [graded(path).findings for path in paths]
        for pair in combinations(images, 2):
            if not any(image.disc for image in pair):
                continue
            eye = assess_exam(pair, joined=join_views(pair, stored)).eyes[0]
            zones.update(str(eye.zone_of(image).estimate) for image in pair if image.ridge and not image.disc)
    return zones


def strangers() -> None:
    """Print each pair of photographs that joins though the set files them under different groups or infants."""
    for dataset in ("shenzhen", "hvdropdb"):
        between = [(one, other) for one, other in pairs_of(dataset, within=False) if pattern(one) and pattern(other)]
        joined = [pair for pair in between if joins(*pair)]
        print(f"{dataset}: {len(joined)} joins among {len(between)} pairs of different groups or infants")
        for pair in joined:
            print(" ", *pair)


def cuts() -> None:
    """Cut each photograph that shows the disc and a ridge in two, and compare the map's zone with the whole's."""
    ways = {
        "landmarks carried": _zone_with_landmarks_carried,
        "landmarks found again": _zone_with_landmarks_found_again,
        "no cut, only turned and exposed": _zone_without_a_cut,
    }
    for dataset in ("shenzhen", "hvdropdb"):
        wholes = [path for path in photographs(dataset) if graded(path).findings.disc and graded(path).findings.ridge]
        counts = {way: Counter({"measured": 0, "equal": 0, "in range": 0}) for way in ways}
        for seed, path in enumerate(wholes * _CUTS_OF_EACH):
            truth = graded(path).findings.zone.estimate
            for way, zone_of in ways.items():
                zone = zone_of(path, seed)
                if zone is None:
                    continue
                counts[way]["measured"] += 1
                if zone.estimate is truth:
                    counts[way]["equal"] += 1
                if truth in zone.possible:
                    counts[way]["in range"] += 1
        print(f"{dataset}: {len(wholes) * _CUTS_OF_EACH} cuts of {len(wholes)} photographs")
        for way, counted in counts.items():
            print(f"  {way}: {dict(counted)}")


@lru_cache(maxsize=1)
def _cut(path: str, seed: int) -> tuple[list[Cut], dict[str, GradedImage], dict[str, bytes]]:
    """Cut a photograph in two. Return the cuts, their graded views and those views' vessel patterns."""
    rgb = read_photograph(data_path(path))
    parts = cut_in_two(rgb, graded(path).findings, np.random.default_rng(seed))
    views = graded_views(rgb, parts)
    patterns = {name: describe_view(view) for name, view in views.items()}
    return parts, views, patterns


def _zone_with_landmarks_carried(path: str, seed: int) -> Grade[Zone] | None:
    """Give the two views the whole photograph's disc, fovea and ridge, which tests the map alone."""
    parts, views, patterns = _cut(path, seed)
    whole = graded(path).findings
    images = [part.carried(whole, name) for name, part in zip(views, parts, strict=True)]
    return _zone_on_map(images, patterns.__getitem__)


def _zone_with_landmarks_found_again(path: str, seed: int) -> Grade[Zone] | None:
    """Use what the model finds in each of the two views, as the service would."""
    _, views, patterns = _cut(path, seed)
    return _zone_on_map([view.findings for view in views.values()], patterns.__getitem__)


def _zone_without_a_cut(path: str, seed: int) -> Grade[Zone] | None:
    """Grade the whole photograph again. That needs no map, and shows how far the model agrees with itself."""
    rgb = read_photograph(data_path(path))
    again = taken_again(rgb, np.random.default_rng(seed)).photograph(rgb)
    zone = grader().grade(again, "", None).findings.zone
    return zone if zone.estimate else None


def _zone_on_map(images: Sequence[ImageFindings], patterns: Callable[[str], bytes]) -> Grade[Zone] | None:
    """Return the zone of an eye with these images, or None if they make no map or show no ridge."""
    eye = assess_exam(images, joined=join_views(images, patterns)).eyes[0]
    if eye.map and any(image.ridge for image in images):
        return eye.zone
    return None


def timing() -> None:
    """Print the CPU time of mapping exams of three sizes, whose images either overlap or are of unrelated eyes."""
    sets = sorted(same_retina(), key=len)
    smallest = sets[0]
    third_largest, second_largest, largest = sets[-3:]
    right_eye = [(path, Laterality.RIGHT) for path in second_largest + third_largest]
    left_eye = [(path, Laterality.LEFT) for path in (*largest, smallest[0])]
    exams = {
        "overlapping": right_eye + left_eye,
        "unrelated": list(zip(photographs("hvdropdb"), cycle(Laterality))),
    }
    other_infants = {"other": [stored(path) for path in islice(photographs("shenzhen"), MOST_OTHER_VIEWS)]}
    for name, exam in exams.items():
        for count in (12, 60, 240):
            repeated = islice(cycle(exam), count)
            images = {str(number): (graded(path), side) for number, (path, side) in enumerate(repeated)}
            print(f"{count} {name} images, CPU seconds:", _time_exam(images, other_infants))


def _time_exam(
    images: Mapping[str, tuple[GradedImage, Laterality]], other_infants: Mapping[str, list[bytes]]
) -> dict[str, float]:
    """Return the CPU seconds of each step of mapping one exam."""
    findings = [replace(image.findings, source=name, laterality=side) for name, (image, side) in images.items()]
    pictures = {name: Picture(image.size, image.preview) for name, (image, _) in images.items()}
    sources = {name: SourceImage(picture=name) for name in images}
    site = Site.from_settings(Settings())
    seconds: dict[str, float] = {}

    @contextmanager
    def timed(step: str) -> Iterator[None]:
        started = time.process_time()
        yield
        seconds[step] = round(time.process_time() - started, 2)

    with timed("describe"):
        views = {name: describe_view(image) for name, (image, _) in images.items()}
    with timed("join"):
        exam_images = ExamImages(findings, sources, views.__getitem__)
        document = build_document(site, NewRevision(exam_id="benchmark", model_version=""), exam_images, header=None)
    with timed("blend"):
        for side in Laterality:
            montage_jpeg(document, pictures.get, side, width=640)
    with timed("other infants"):
        matching_exams(list(views.values()), other_infants)
    return seconds


def main() -> None:
    """Run the measures that the command line names, or all of them."""
    measures = {"pairs": pairs, "strangers": strangers, "cuts": cuts, "time": timing}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", help=", ".join(measures))
    for name in parser.parse_args().measures or measures:
        measures[name]()


if __name__ == "__main__":
    main()
