"""The project's model-labelled landmarks and stages for HVDROPDB, found by file name. No expert has checked them."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from rop_clinical import Point
from rop_worker.spreadsheets import read_table

_FOLDER = Path(__file__).parent / "labels"


@dataclass(frozen=True)
class Landmark:
    in_view: bool | None = None  # None: unsure, or not labelled.
    position: Point | None = None  # In the source frame.


def landmark(image: Path, name: str) -> Landmark:
    """The label for "disc" or "fovea"."""
    cells = _table("landmarks.csv").get(image.name)
    if cells is None or cells[name] == "unsure":
        return Landmark()
    if cells[name] == "no":
        return Landmark(in_view=False)
    return Landmark(True, (float(cells[f"{name}_x"]), float(cells[f"{name}_y"])))


def stages(image: Path) -> tuple[int, ...]:
    """The stage given in each of two independent passes; empty for an image that was not staged."""
    passes = (_table(name).get(image.name) for name in ("stages_a.csv", "stages_b.csv"))
    return tuple(int(cells["stage"]) for cells in passes if cells)


@cache
def _table(name: str) -> dict[str, dict[str, str]]:
    return {cells["image"]: cells for _, cells in read_table(_FOLDER / name, required=("image",))}
