"""`evaluation.json`, and `evaluation.html`: one file that needs no network."""

import base64
import io
import json
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader
from PIL import Image

from rop_worker.datasets.pixels import read_row
from rop_worker.datasets.rows import ManifestRow
from rop_worker.datasets.writing import write_whole
from rop_worker.evaluation import plots
from rop_worker.evaluation.statistics.intervals import Json
from rop_worker.grading.preprocess.view import find_view
from rop_worker.text.errors import UserError

RESULT = "evaluation.json"
PAGE = "evaluation.html"


def write_evaluation(folder: Path, result: Json, rows: Sequence[ManifestRow] = ()) -> None:
    """Write the JSON and the page, which shows the worst errors' photographs if `rows` leads to them."""
    by_line = {row.line: row for row in rows}

    def picture_at(line: int) -> str | None:
        return _picture(by_line[line]) if line in by_line else None

    environment = Environment(
        loader=PackageLoader("rop_worker.evaluation"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "extract": lambda name, mapping: mapping.get(name),
        "number": _number,
        "svg": lambda svg: _inline(svg, "svg+xml"),
    }
    page = environment.get_template(PAGE).render(result, plots=plots, picture=picture_at)
    write_whole(folder / RESULT, json.dumps(result, indent=1, allow_nan=False) + "\n")
    write_whole(folder / PAGE, page, errors="replace")


def figure_text(figure: Json) -> str:
    """Return a figure and its interval as text, such as `0.984 (0.946 to 0.995)`."""
    low, high = figure["interval"]
    return f"{_number(figure['value'])} ({_number(low)} to {_number(high)})"


def _number(value: float) -> str:
    if abs(value) < 10:
        return f"{value:.3f}"
    if abs(value) < 1000:
        return f"{value:.1f}"
    return f"{value:.0f}"


def _picture(row: ManifestRow) -> str | None:
    """Return the camera's field as a data URL. Burned-in captions, which may name the infant, are not in it."""
    try:
        view = find_view(read_row(row))
    except UserError:
        return None
    if view is None:
        return None
    buffer = io.BytesIO()
    Image.fromarray(view.rgb).save(buffer, "JPEG", quality=88)
    return _inline(buffer.getvalue(), "jpeg")


def _inline(picture: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(picture).decode()}"
