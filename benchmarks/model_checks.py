"""Checks of a bundle that cross-validation does not cover. Run `python -m benchmarks.model_checks [CHECK...]`."""

import csv
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from skimage import data as sample_pictures

from dicom_node import ObjectKind, read_frames, read_header
from harness import alterations as alter
from harness.data import data_path
from rop_clinical import ImageFindings, assess_exam, image_severity
from rop_worker.files.photographs import read_photograph
from rop_worker.grading.grader import Grader
from rop_worker.grading.preprocess.view import Array

GradePicture = Callable[[Array], ImageFindings]
Row = dict[str, str]  # Of HVDROPDB's manifest.

SAMPLE_PICTURES = "astronaut", "chelsea", "coffee", "colorwheel", "hubble_deep_field", "immunohistochemistry", "retina"


def verdict(findings: ImageFindings) -> str:
    """Sum up an image's findings as its refusal or its severity."""
    return findings.refusal or image_severity(findings).estimate or "not clear"


def infants(count: int, wanted: Callable[[Row], object]) -> Iterator[Array]:
    """Yield so many of the wanted HVDROPDB photographs. They are evenly spaced, so that both cameras appear."""
    with data_path("hvdropdb", "manifest.csv").open() as file:
        rows = list(filter(wanted, csv.DictReader(file)))
    step = len(rows) // count
    for row in rows[::step][:count]:
        yield read_photograph(data_path("hvdropdb", row["image"]))


def atlas(grade: GradePicture) -> None:
    """Print the grades of each panel of the HVDROPDB paper's Figure 8."""
    for path in sorted(data_path("atlas").glob("*.png")):
        found = grade(read_photograph(path))
        print(
            f"{path.stem:15} {assess_exam([found]).priority:11} {verdict(found):18} p={found.rop_probability}",
            f"stage={found.stage.estimate} zone={found.zone.estimate} plus={found.plus.estimate} {found.vascular}",
        )


def strangers(grade: GradePicture) -> None:
    """Print what becomes of pictures that should be refused: those of no infant's retina, and spoiled ones."""
    verdicts: Counter[str] = Counter()
    for path in sorted(data_path("dicom").glob("*.dcm")):
        if read_header(path).kind is ObjectKind.STILL_IMAGE:
            first_frame = next(read_frames(path))
            verdicts[verdict(grade(first_frame))] += 1
    print("DICOM samples", verdicts)

    samples = {name: getattr(sample_pictures, name)() for name in SAMPLE_PICTURES}
    print("scikit-image", {name: verdict(grade(rgb)) for name, rgb in samples.items()})

    healthy = list(infants(20, lambda row: row["rop"] == "no"))
    spoilers = {
        **alter.WRONG_COLOURS,
        "blurred": alter.blurred,
        "dark": alter.darkened,
        "glare": alter.dazzled,
        "inverted": np.invert,
    }
    for name, spoil in spoilers.items():
        print(name, Counter(verdict(grade(spoil(rgb))) for rgb in healthy))


def framing(grade: GradePicture) -> None:
    """Print whether a border, a caption or enlarging changes the grades of twelve photographs."""
    changes = {
        "border": alter.bordered,
        "grey border": partial(alter.bordered, shade=45),
        "caption": alter.captioned,
        "x2.5": partial(alter.resized, factor=2.5),
    }
    photographs = [(rgb, grade(rgb)) for rgb in infants(12, lambda row: row["rop"])]
    for name, change in changes.items():
        same = 0
        moves = []
        for rgb, before in photographs:
            after = grade(change(rgb))
            moves.append(abs((after.rop_probability or 0) - (before.rop_probability or 0)))
            if verdict(after) == verdict(before) and after.stage == before.stage and after.plus == before.plus:
                same += 1
        print(f"{name}: same grades {same}/{len(photographs)}, largest change of probability {max(moves):.3f}")


def vessels(grade: GradePicture) -> None:
    """Print how changes to healthy photographs move their vascular score. Only warping and widening should."""

    def score(rgb: Array) -> float:
        vascular = grade(rgb).vascular
        return vascular.score if vascular else np.nan

    photographs = [(rgb, score(rgb)) for rgb in infants(8, lambda row: row["rop"] == "no" and row["disc"])]
    changes: dict[str, Callable[[Array], Array]] = {
        **{f"warped {amount}": partial(alter.warped, amount=amount) for amount in (2, 4, 6)},
        **{f"widened {amount}": partial(alter.widened, amount=amount) for amount in (2, 4, 6)},
        "rotated 30": partial(alter.rotated, degrees=30),
        "mirrored": alter.mirrored,
        "x0.75": partial(alter.resized, factor=0.75),
        "JPEG 75": partial(alter.jpeg, quality=75),
    }
    for name, change in changes.items():
        moves = np.array([score(change(rgb)) - before for rgb, before in photographs])
        print(
            f"{name}: median change {np.nanmedian(moves):+.2f}, from {np.nanmin(moves):+.2f} to",
            f"{np.nanmax(moves):+.2f}, measured in {np.isfinite(moves).sum()}",
        )


def main() -> None:
    """Run the checks that the command line names, or all of them, on the shipped model."""
    grader = Grader.load()
    checks = {check.__name__: check for check in (atlas, strangers, framing, vessels)}
    for chosen in sys.argv[1:] or checks:
        print(f"\n{chosen} ({grader.version})")
        checks[chosen](lambda rgb: grader.grade(rgb, "", None).findings)


if __name__ == "__main__":
    main()
