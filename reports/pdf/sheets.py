"""Numbered sheets with a head and a foot, on which reports and transfer summaries are printed."""

import math
from collections.abc import Callable
from datetime import datetime
from functools import partial
from io import BytesIO

from reportlab import rl_config
from reportlab.lib.enums import TA_RIGHT
from reportlab.lib.pagesizes import A4, LETTER
from reportlab.pdfgen.canvas import Canvas
from reportlab.platypus import BaseDocTemplate, Flowable, Frame, Image, KeepInFrame, PageTemplate, Table

from reports import wording
from reports.document import Paper
from reports.identity import PRODUCT
from reports.pdf.styles import ALL, INK, MUTED, NAVY, RULE, grid, note, text
from reports.pdf.top import NOT_PROVIDED
from reports.pdf.typefaces import FONT

rl_config.useA85 = 0  # It would make every picture a quarter larger, slowly.

SIZES = {Paper.A4: A4, Paper.LETTER: LETTER}
_SIDE_MARGIN = 38
_END_MARGIN = 24
_HEAD = 36
_FOOT = 36
_BOTTOM = _END_MARGIN + _FOOT + 4
_LOGO = (96, 23)


def body_size(paper: Paper) -> tuple[float, float]:
    """Return the width and the height between the margins, the head and the foot."""
    page_width, page_height = SIZES[paper]
    return page_width - 2 * _SIDE_MARGIN, page_height - _END_MARGIN - _HEAD - _BOTTOM


def write_sheets(
    story: list[Flowable],
    paper: Paper,
    created: datetime,
    *,
    make_head: Callable[[], Table],
    make_foot: Callable[[], list[Flowable]],
    **metadata: str,
) -> bytes:
    """Return the PDF of these flowables. Call it within `fonts`."""
    width, height = body_size(paper)

    def frame(y: float, height: float) -> Frame:
        return Frame(_SIDE_MARGIN, y, width, height, leftPadding=0, rightPadding=0, topPadding=0, bottomPadding=0)

    def draw_margins(canvas: Canvas, _: BaseDocTemplate) -> None:
        if canvas.getPageNumber() == 1:
            canvas.beginForm("margins")
            frame(_BOTTOM + height, _HEAD).addFromList([fitted(lambda _: [make_head()], width, _HEAD - 3)], canvas)
            frame(_END_MARGIN, _FOOT).addFromList([fitted(lambda _: make_foot(), width, _FOOT)], canvas)
            canvas.endForm()
        canvas.doForm("margins")
        canvas.doForm(f"page{canvas.getPageNumber()}")

    file = BytesIO()
    template = BaseDocTemplate(
        file,
        pagesize=SIZES[paper],
        pageTemplates=[PageTemplate(frames=[frame(_BOTTOM, height)], onPage=draw_margins)],
        author=PRODUCT,
        lang="en",
        invariant=True,
        initialFontName=FONT,
        **metadata,
    )
    template.build(story, canvasmaker=partial(_NumberedCanvas, paper, created))
    return file.getvalue()


def fitted(make: Callable[[float], list[Flowable]], width: float, height: float) -> KeepInFrame:
    """Fit the flowables that `make` gives for a width into one frame, leaving nothing out.

    What is too tall is laid out wider, so that it fills the width once it is reduced.
    """
    content = grid([[make(width)]], [width])
    _, needed = content.wrap(width, math.inf)
    excess = needed / height
    if excess > 1:
        content = grid([[make(width * excess)]], [width * excess])
    return KeepInFrame(width, height, [content], mode="shrink", fakeWidth=False)


def head(title: str, site_name: str, state: str, logo: bytes | None) -> Table:
    """Return a sheet's head: the title at the left, and at the right the site's name over the document's state."""
    site = text(site_name, 9, align=TA_RIGHT, limit=80)
    cells = [text(title, 16, NAVY, bold=True), [site, text(state, 8, MUTED, align=TA_RIGHT)]]
    widths: list[float | str] = [210, "*"]
    if logo:
        picture = printed_logo(logo)
        cells.append(picture)
        widths.append(picture.drawWidth + 8)
    placing = ("VALIGN", *ALL, "BOTTOM"), ("ALIGN", (-1, 0), (-1, 0), "RIGHT"), ("BOTTOMPADDING", *ALL, 4)
    return grid([cells], widths, ("LINEBELOW", *ALL, 1.2, NAVY), *placing)


def printed_logo(logo: bytes) -> Image:
    """Return the site's logo at the size that it has on every page."""
    return Image(BytesIO(logo), *_LOGO, kind="proportional")


def foot(name: str, patient_id: str, origin: str, standing: str) -> list[Flowable]:
    """Return a sheet's foot, which says enough to put a loose sheet back in the right notes."""
    names = wording.person_names(name) or [f"Name {NOT_PROVIDED}"]
    patient = [text(names[0], 7.5, limit=48), text(f"ID {patient_id or NOT_PROVIDED}", 7.5, limit=70), ""]
    line = grid([patient], ["40%", "45%", "15%"], ("LINEABOVE", *ALL, 0.5, RULE), ("TOPPADDING", *ALL, 2))
    return [line, note(origin, limit=200), note(standing)]


class _NumberedCanvas(Canvas):
    """Fills in each page's number at the end, when the count is known."""

    def __init__(self, paper: Paper, created: datetime, *arguments: object, **options: object) -> None:
        super().__init__(*arguments, **options)
        self.right = SIZES[paper][0] - _SIDE_MARGIN
        self.setDateFormatter(lambda *_: f"D:{created:%Y%m%d%H%M%S}")

    def save(self) -> None:
        pages = self.getPageNumber() - 1
        for number in range(1, pages + 1):
            self.beginForm(f"page{number}")
            self.setFont(FONT, 7.5)
            self.setFillColor(INK)
            self.drawRightString(self.right, _END_MARGIN + _FOOT - 9.5, f"Page {number} of {pages}")
            self.endForm()
        super().save()
