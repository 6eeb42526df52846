"""The heat map on a key image. It has no unmarked copy beside it, so the map is outlined and hides nothing."""

from io import BytesIO
from typing import cast

from PIL import Image, ImageFilter

from reports.report import Picture
from rop_clinical import ImageFindings, is_clear

CAPTION = "Outlined: where the model looked"


def heat_outline(picture: Picture, findings: ImageFindings) -> Image.Image | None:
    """A mask of the line at half the greatest heat. None if there is no map, nothing amiss, or a better mark."""
    if not picture.masks or not findings.gradable or findings.ridge or findings.boxes or is_clear(findings):
        return None
    with Image.open(BytesIO(picture.masks)) as masks:
        if masks.mode != "RGBA":
            return None
        heat = masks.getchannel("A")
    greatest = cast(int, heat.getextrema()[1])
    hot = heat.point(lambda value: 255 * (2 * value > greatest))
    return hot.filter(ImageFilter.FIND_EDGES).filter(ImageFilter.MaxFilter(3)) if greatest else None
