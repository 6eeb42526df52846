"""Boxes in COCO's JSON format."""

import json
import math
from collections.abc import Container, Iterator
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
        document = _document(file)
        if document:
            try:
                rows += _rows(file, document, by_name, source.title, patient_pattern, notes)
            except (KeyError, TypeError, ValueError, AttributeError) as error:
                raise UserError(f"{file} is not in COCO's format: {type(error).__name__} {error}") from None
    if not rows:
        raise UserError(f"{source.path} has no JSON file with COCO's images, annotations and categories")
    return rows


def _document(file: Path) -> Any:
    """Read a file of COCO annotations. Return None for any other file."""
    if file.suffix.lower() != ".json":
        return None
    if file.stat().st_size > MAX_MEGABYTES * 10**6:
        raise UserError(f"{file} is larger than {MAX_MEGABYTES} MB")
    try:
        document = json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file} is not JSON: {error}") from None
    if isinstance(document, dict) and {"images", "annotations"} <= document.keys():
        return document
    return None


def _rows(
    file: Path, document: Any, by_name: dict[str, list[Path]], title: str, pattern: str | None, notes: Notes
) -> Iterator[ManifestRow]:
    classes = _box_classes(file, document, notes)
    annotations = _annotations_by_image(file, document, classes)
    for image in document["images"]:
        name = PurePosixPath(image["file_name"].replace("\\", "/"))
        path = _locate(file, name, by_name)
        size = _size(file, image, path)
        boxes: dict[str, tuple[Edges, ...]] = dict.fromkeys(filter(None, classes.values()), ())
        for number, annotation in annotations[image["id"]]:
            box_class = classes[annotation["category_id"]]
            if box_class:
                boxes[box_class] += (_edges(annotation["bbox"], size, f"{file}, annotation {number}"),)
        patient = image.get("patient_id", image.get("patient"))
        if pattern:
            patient = patient_by_pattern(pattern, name)
        if patient in (None, ""):
            notes.add(UNNAMED, path)
            patient = f"{path.parent.name}/{path.name}"
        yield ManifestRow(path, f"{title}:{patient}", labels=_labels(boxes), boxes=boxes)


def _box_classes(file: Path, document: Any, notes: Notes) -> dict[Any, str | None]:
    """Return the box class of each category's id. It is None for a category that is left out."""
    classes = {category["id"]: _box_class(category["name"]) for category in document["categories"]}
    if not any(classes.values()):
        raise UserError(f"{file}: no category is one of {', '.join(BOX_CLASSES)}")
    for category in document["categories"]:
        if classes[category["id"]] is None:
            notes.add(f"The category {category['name']!r} is no box class, and was left out")
    return classes


def _annotations_by_image(file: Path, document: Any, categories: Container[Any]) -> dict[Any, list[tuple[int, Any]]]:
    """Return the annotations of each image's id, each with its number in the file."""
    by_image: dict[Any, list[tuple[int, Any]]] = {image["id"]: [] for image in document["images"]}
    if len(by_image) < len(document["images"]):
        raise UserError(f"{file}: two images have the same id")
    for number, annotation in enumerate(document["annotations"], 1):
        if annotation["image_id"] not in by_image or annotation["category_id"] not in categories:
            raise UserError(f"{file}, annotation {number}: its image_id or category_id is not listed")
        by_image[annotation["image_id"]].append((number, annotation))
    return by_image


def _box_class(name: str) -> str | None:
    labels = class_labels(name) or Labels()
    if labels.stage:
        return f"stage-{labels.stage}"
    if labels.laser:
        return "laser"
    if labels.plus is Plus.PLUS:
        return "plus"
    return _NAMES.get(letters(name))


def _locate(file: Path, name: PurePosixPath, by_name: dict[str, list[Path]]) -> Path:
    """Find an image in the folders where annotation tools put them, or else by its name anywhere in the set."""
    here = file.parent
    part = file.stem.removeprefix("instances_")
    above = here.resolve().parent
    folders = (here, here / "images", here / "data", above / "images" / part, above / part, above / "images", above)
    for folder in folders:
        if (folder / name).is_file():
            return folder / name
    if len(by_name.get(name.name, ())) != 1:
        raise UserError(f"{file}: there is no image {name}, or more than one")
    return by_name[name.name][0]


def _size(file: Path, image: Any, path: Path) -> tuple[int, int]:
    """Return the picture's width and height, once it is certain that its boxes were drawn on it as it is."""
    try:
        with Image.open(path) as picture:
            width, height = picture.size
            turned = picture.getexif().get(ExifTags.Base.Orientation, 1) > 1
    except (OSError, Image.DecompressionBombError):
        raise UserError(f"{file}, image {image['id']}: the picture is damaged, or is not JPEG or PNG") from None
    if turned:
        raise UserError(f"{file}, image {image['id']}: EXIF turns it, and tools differ on where its boxes then lie")
    if (image.get("width") or width, image.get("height") or height) != (width, height):
        raise UserError(f"{file}, image {image['id']}: it is {width} x {height}, not the size it was drawn on")
    return width, height


def _edges(bbox: Any, size: tuple[int, int], where: str) -> Edges:
    x, y, width, height = map(float, bbox)
    columns, rows = size
    inside = (max(x, 0), max(y, 0), min(x + width, columns), min(y + height, rows))
    left, top, right, bottom = (round(float(edge), 2) for edge in inside)
    if not math.isfinite(x + y + width + height) or left >= right or top >= bottom:
        raise UserError(f"{where}: its bbox is empty or outside the image")
    return left, top, right, bottom


def _labels(boxes: dict[str, tuple[Edges, ...]]) -> Labels:
    """Return the findings that the boxes show. An image without boxes is unlabelled, and not normal."""
    stage = max((stage for stage in Stage if boxes.get(f"stage-{stage}")), default=None)
    rop = True if boxes.get("ridge") else None
    laser = True if boxes.get("laser") else None
    plus = Plus.PLUS if boxes.get("plus") else None
    return settle(Labels(rop=rop, stage=stage, plus=plus, laser=laser))
