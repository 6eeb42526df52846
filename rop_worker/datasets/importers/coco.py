"""Boxes in COCO's JSON format."""

import json
import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from PIL import ExifTags, Image

from rop_clinical import Plus, Stage
from rop_worker.datasets.importers.classes import class_labels
from rop_worker.datasets.importers.patients import UNNAMED, patient_by_pattern
from rop_worker.datasets.importers.source import ImportSource
from rop_worker.datasets.labels import settle
from rop_worker.datasets.notes import Notes
from rop_worker.datasets.rows import Edges, Labels, ManifestRow
from rop_worker.files.spreadsheets import MAX_MEGABYTES, letters
from rop_worker.grading.results import BOX_CLASSES
from rop_worker.text.errors import UserError

_NAMES = {letters(name): name for name in BOX_CLASSES} | {"opticdisc": "disc", "opticdisk": "disc", "disk": "disc"}


def read_coco(source: ImportSource, notes: Notes, patient_pattern: str | None = None) -> list[ManifestRow]:
    """Read COCO annotations. Every category counts as looked for in every image of its file."""
    by_name: dict[str, list[Path]] = {}
    for file in source.pictures.values():
        by_name.setdefault(file.name, []).append(file)
    rows: list[ManifestRow] = []
    for file in source.files.values():
        if file.suffix.lower() == ".json" and (document := _document(file)):
            try:
                rows += _rows(file, document, by_name, source.title, patient_pattern, notes)
            except (KeyError, TypeError, ValueError, AttributeError) as error:
                raise UserError(f"{file} is not in COCO's format: {type(error).__name__} {error}") from None
    if not rows:
        raise UserError(f"{source.path} has no JSON file with COCO's images, annotations and categories")
    return rows


def _document(file: Path) -> Any:
    if file.stat().st_size > MAX_MEGABYTES * 10**6:
        raise UserError(f"{file} is larger than {MAX_MEGABYTES} MB")
    try:
        document = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file} is not JSON: {error}") from None
    return document if isinstance(document, dict) and {"images", "annotations"} <= document.keys() else None


def _rows(
    file: Path, document: Any, by_name: dict[str, list[Path]], title: str, pattern: str | None, notes: Notes
) -> Iterator[ManifestRow]:
    classes = {category["id"]: _box_class(category["name"]) for category in document["categories"]}
    if not any(classes.values()):
        raise UserError(f"{file}: no category is one of {', '.join(BOX_CLASSES)}")
    for category in document["categories"]:
        if classes[category["id"]] is None:
            notes.add(f"The category {category['name']!r} is no box class, and was left out")
    drawn: dict[Any, list[tuple[int, Any]]] = {image["id"]: [] for image in document["images"]}
    if len(drawn) < len(document["images"]):
        raise UserError(f"{file}: two images have the same id")
    for number, annotation in enumerate(document["annotations"], 1):
        if annotation["image_id"] not in drawn or annotation["category_id"] not in classes:
            raise UserError(f"{file}, annotation {number}: its image_id or category_id is not listed")
        drawn[annotation["image_id"]].append((number, annotation))
    for image in document["images"]:
        name = PurePosixPath(image["file_name"].replace("\\", "/"))
        path = _locate(file, name, by_name)
        size = _size(file, image, path)
        boxes: dict[str, tuple[Edges, ...]] = dict.fromkeys(filter(None, classes.values()), ())
        for number, annotation in drawn[image["id"]]:
            if kind := classes[annotation["category_id"]]:
                boxes[kind] += (_edges(annotation["bbox"], size, f"{file}, annotation {number}"),)
        patient = patient_by_pattern(pattern, name) if pattern else image.get("patient_id", image.get("patient"))
        if patient in (None, ""):
            notes.add(UNNAMED, path)
            patient = f"{path.parent.name}/{path.name}"
        yield ManifestRow(path, f"{title}:{patient}", labels=_labels(boxes), boxes=boxes)


def _box_class(name: str) -> str | None:
    labels = class_labels(name) or Labels()
    if labels.stage:
        return f"stage-{labels.stage}"
    return "laser" if labels.laser else "plus" if labels.plus is Plus.PLUS else _NAMES.get(letters(name))


def _locate(file: Path, name: PurePosixPath, by_name: dict[str, list[Path]]) -> Path:
    here, part = file.parent, file.stem.removeprefix("instances_")
    above = here.resolve().parent
    folders = (here, here / "images", here / "data", above / "images" / part, above / part, above / "images", above)
    if found := next((folder / name for folder in folders if (folder / name).is_file()), None):
        return found
    if len(by_name.get(name.name, ())) != 1:
        raise UserError(f"{file}: there is no image {name}, or more than one")
    return by_name[name.name][0]


def _size(file: Path, image: Any, path: Path) -> tuple[int, int]:
    try:
        with Image.open(path) as picture:
            size, turned = picture.size, picture.getexif().get(ExifTags.Base.Orientation, 1) > 1
    except (OSError, Image.DecompressionBombError):
        raise UserError(f"{file}, image {image['id']}: the picture is damaged, or is not JPEG or PNG") from None
    if turned:
        raise UserError(f"{file}, image {image['id']}: EXIF turns it, and tools differ on where its boxes then lie")
    if (image.get("width") or size[0], image.get("height") or size[1]) != size:
        raise UserError(f"{file}, image {image['id']}: it is {size[0]} x {size[1]}, not the size it was drawn on")
    return size


def _edges(bbox: Any, size: tuple[int, int], where: str) -> Edges:
    x, y, width, height = map(float, bbox)
    left, top, right, bottom = (
        round(float(edge), 2) for edge in (max(x, 0), max(y, 0), min(x + width, size[0]), min(y + height, size[1]))
    )
    if not math.isfinite(x + y + width + height) or left >= right or top >= bottom:
        raise UserError(f"{where}: its bbox is empty or outside the image")
    return left, top, right, bottom


def _labels(boxes: dict[str, tuple[Edges, ...]]) -> Labels:
    """A box is a finding. No box is not a grade of normal."""
    stage = max((stage for stage in Stage if boxes.get(f"stage-{stage}")), default=None)
    rop, laser = (True if boxes.get(name) else None for name in ("ridge", "laser"))
    return settle(Labels(rop=rop, stage=stage, plus=Plus.PLUS if boxes.get("plus") else None, laser=laser))
