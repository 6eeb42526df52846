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

Grade = Callable[[Array], ImageFindings]


def verdict(findings: ImageFindings) -> str:
    return findings.refusal or image_severity(findings).estimate or "not clear"


def infants(count: int, wanted: Callable[[dict[str, str]], object]) -> Iterator[Array]:
    """Evenly spaced photographs, so both cameras appear."""
    with data_path("hvdropdb", "manifest.csv").open() as file:
        rows = list(filter(wanted, csv.DictReader(file)))
    for row in rows[:: len(rows) // count][:count]:
        yield read_photograph(data_path("hvdropdb", row["image"]))


def atlas(grade: Grade) -> None:
    for path in sorted(data_path("atlas").glob("*.png")):
        found = grade(read_photograph(path))
        print(
            f"{path.stem:15} {assess_exam([found]).priority:11} {verdict(found):18} p={found.rop_probability}",
            f"stage={found.stage.estimate} zone={found.zone.estimate} plus={found.plus.estimate} {found.vascular}",
        )


def strangers(grade: Grade) -> None:
    files = [
        path for path in sorted(data_path("dicom").glob("*.dcm")) if read_header(path).kind is ObjectKind.STILL_IMAGE
    ]
    print("DICOM samples", Counter(verdict(grade(next(read_frames(path)))) for path in files))
    names = ("astronaut", "chelsea", "coffee", "colorwheel", "hubble_deep_field", "immunohistochemistry", "retina")
    print("scikit-image", {name: verdict(grade(getattr(sample_pictures, name)())) for name in names})
    spoilers = alter.WRONG_COLOURS | {"blurred": alter.blurred, "dark": alter.darkened, "glare": alter.dazzled}
    for name, spoil in (spoilers | {"inverted": np.invert}).items():
        print(name, Counter(verdict(grade(spoil(rgb))) for rgb in infants(20, lambda row: row["rop"] == "no")))


def framing(grade: Grade) -> None:
    changes = {
        "border": alter.bordered,
        "grey border": partial(alter.bordered, shade=45),
        "caption": alter.captioned,
        "x2.5": partial(alter.resized, factor=2.5),
    }
    photographs = [(rgb, grade(rgb)) for rgb in infants(12, lambda row: row["rop"])]
    for name, change in changes.items():
        pairs = [(before, grade(change(rgb))) for rgb, before in photographs]
        moves = [abs((a.rop_probability or 0) - (b.rop_probability or 0)) for a, b in pairs]
        same = sum((verdict(a), a.stage, a.plus) == (verdict(b), b.stage, b.plus) for a, b in pairs)
        print(f"{name}: same grades {same}/{len(pairs)}, largest change of probability {max(moves):.3f}")


def vessels(grade: Grade) -> None:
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


if __name__ == "__main__":
    grader = Grader.load()
    checks = {check.__name__: check for check in (atlas, strangers, framing, vessels)}
    for chosen in sys.argv[1:] or checks:
        print(f"\n{chosen} ({grader.version})")
        checks[chosen](lambda rgb: grader.grade(rgb, "", None).findings)
