"""Blocks of known height that draw themselves later. Text is never parsed as markup."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from reportlab.lib.colors import Color, HexColor, white
from reportlab.pdfgen.canvas import Canvas

from reports.pdf import fonts
from reports.subject import one_line

INK = HexColor("#16202A")
MUTED = HexColor("#525E6A")
RULE = HexColor("#C5CCD3")
WASH = HexColor("#EFF2F5")
NAVY = HexColor("#1B3A57")
WHITE = white

_LEADING = 1.32


@dataclass(frozen=True)
class Block:
    height: float
    draw: Callable[[Canvas, float, float], None]  # Given its left and top edges.


@dataclass(frozen=True)
class Style:
    size: float
    colour: Color = INK
    bold: bool = False
    align: float = 0.0  # 0 is left, 0.5 centred and 1 right.


BODY = Style(8.5)
STRONG = Style(9, bold=True)
NOTE = Style(7, MUTED)


def space(height: float) -> Block:
    return Block(height, lambda canvas, x, top: None)


def text(content: str, width: float, style: Style = BODY, max_lines: int = 8) -> Block:
    """Wrapped to `width`, and cut with an ellipsis after `max_lines`."""
    lines: list[str] = []
    for line in _wrap(one_line(content), width, style.size):
        if len(lines) == max_lines:
            lines[-1] = lines[-1][: _fit(lines[-1], width - style.size, style.size)] + "…"
            break
        lines.append(line)

    def draw(canvas: Canvas, x: float, top: float) -> None:
        for number, line in enumerate(lines):
            left = x + style.align * (width - fonts.width(line, style.size))
            _draw_line(canvas, line, left, top - style.size * (1 + number * _LEADING), style)

    return Block(len(lines) * style.size * _LEADING, draw)


def rule(width: float, margin: float = 2, colour: Color = RULE, weight: float = 0.5) -> Block:
    def draw(canvas: Canvas, x: float, top: float) -> None:
        canvas.setStrokeColor(colour)
        canvas.setLineWidth(weight)
        canvas.line(x, top - margin, x + width, top - margin)

    return Block(2 * margin, draw)


def stack(*blocks: Block) -> Block:
    def draw(canvas: Canvas, x: float, top: float) -> None:
        for block in blocks:
            block.draw(canvas, x, top)
            top -= block.height

    return Block(sum(block.height for block in blocks), draw)


def row(*cells: tuple[float, Block]) -> Block:
    """Blocks side by side, each at its distance from the left edge."""

    def draw(canvas: Canvas, x: float, top: float) -> None:
        for offset, block in cells:
            block.draw(canvas, x + offset, top)

    return Block(max(block.height for _, block in cells), draw)


def box(content: Block, width: float, padding: tuple[float, float], fill: Color, edge: Color | None = None) -> Block:
    height = content.height + 2 * padding[1]

    def draw(canvas: Canvas, x: float, top: float) -> None:
        canvas.setFillColor(fill)
        canvas.setStrokeColor(edge or fill)
        canvas.setLineWidth(1)
        canvas.rect(x, top - height, width, height, stroke=edge is not None, fill=True)
        content.draw(canvas, x + padding[0], top - padding[1])

    return Block(height, draw)


def scaled(block: Block, factor: float) -> Block:
    def draw(canvas: Canvas, x: float, top: float) -> None:
        canvas.saveState()
        canvas.translate(x, top)
        canvas.scale(factor, factor)
        block.draw(canvas, 0, 0)
        canvas.restoreState()

    return Block(block.height * factor, draw)


def deferred(make: Callable[[], Block]) -> Block:
    """Laid out again when drawn, so that a long run of such blocks holds little but their heights."""
    return Block(make().height, lambda canvas, x, top: make().draw(canvas, x, top))


def paginate(blocks: Iterable[Block], height: float) -> list[Sequence[Block]]:
    pages: list[list[Block]] = [[]]
    left = height
    for block in blocks:
        if block.height > left and pages[-1]:
            pages.append([])
            left = height
        pages[-1].append(block)
        left -= block.height
    return list(pages)


def _wrap(content: str, width: float, size: float) -> Iterator[str]:
    while content:
        end = _fit(content, width, size)
        if end < len(content) and (gap := content.rfind(" ", 0, end + 1)) > 0:
            end = gap
        yield content[:end]
        content = content[end:].lstrip()


def _fit(content: str, width: float, size: float) -> int:
    """How many characters fit, and at least one."""
    low, high = 1, min(len(content), int(8 * width / size))
    if fonts.width(content[:high], size) <= width:
        return high
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if fonts.width(content[:middle], size) <= width else (low, middle - 1)
    return low


def _draw_line(canvas: Canvas, line: str, x: float, baseline: float, style: Style) -> None:
    canvas.saveState()
    canvas.setFillColor(style.colour)
    pen = canvas.beginText(x, baseline)
    if style.bold:  # Noto comes as a variable font, of which reportlab reads only the regular weight.
        canvas.setStrokeColor(style.colour)
        canvas.setLineWidth(style.size * 0.035)
        canvas.setLineJoin(1)
        pen.setTextRenderMode(2)
    for font, run in fonts.runs(line):
        pen.setFont(font, style.size)
        pen.textOut(run)
    canvas.drawText(pen)
    canvas.restoreState()
