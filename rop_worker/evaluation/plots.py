"""The page's plots, as SVG."""

import io
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from rop_worker.evaluation.statistics.intervals import Json

Forest = Sequence[tuple[str, Mapping[str, Json | None]]]  # Each line's name, and its figure in each panel.

_BLUE = "#1f5f9e"
_ORANGE = "#c2570c"
_GREY = "#777777"
_MARKERS = "s^DvP<>X"
_STYLE: Any = {
    "font.size": 9,
    "font.family": ["sans-serif"],
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "svg.fonttype": "none",  # The browser draws the text, so a site's name may be in any script.
    "svg.hashsalt": "rop",
    "text.parse_math": False,
}
_LONGEST_NAME = 30


def score_plots(figures: Json, readers: Mapping[str, Json]) -> bytes:
    """Draw the ROC curve, precision against recall, and calibration, side by side."""
    with _canvas(10, 3.4) as (canvas, svg):
        roc, precision_recall, calibration = canvas.subplots(1, 3)
        canvas.subplots_adjust(0.06, 0.14, 0.99, 0.92, wspace=0.26)
        _draw_roc(roc, figures, readers)
        _draw_precision_recall(precision_recall, figures)
        if figures.get("calibration"):
            _draw_calibration(calibration, figures["calibration"]["bins"])
        else:
            calibration.remove()
        return svg()


def _draw_roc(panel: Axes, figures: Json, readers: Mapping[str, Json]) -> None:
    _square(panel, f"ROC, area {figures['auc']['value']:.3f}", "1 - specificity", "Sensitivity")
    panel.plot([0, 1], [0, 1], ":", color=_GREY, linewidth=0.8)
    panel.plot(*figures["curves"]["roc"], color=_BLUE)
    _draw_operating_point(panel, figures, "The model's call", "o", "black")
    for (name, of_reader), marker in zip(readers.items(), cycle(_MARKERS)):
        _draw_operating_point(panel, of_reader, f"Reader {_short(name)}", marker, _ORANGE)
    handles, _ = panel.get_legend_handles_labels()
    if handles:
        panel.legend(loc="lower right")


def _draw_operating_point(panel: Axes, figures: Json, label: str, marker: str, colour: str) -> None:
    sensitivity = figures.get("sensitivity_if_answered")
    specificity = figures.get("specificity_if_answered")
    if sensitivity and specificity:
        panel.plot(1 - specificity["value"], sensitivity["value"], marker, color=colour, markersize=5, label=label)


def _draw_precision_recall(panel: Axes, figures: Json) -> None:
    title = f"Precision and recall, average {figures['average_precision']['value']:.3f}"
    _square(panel, title, "Recall (sensitivity)", "Precision (positive predictive value)")
    panel.axhline(figures["curves"]["prevalence"], linestyle=":", color=_GREY, linewidth=0.8)
    panel.plot(*figures["curves"]["precision_recall"], color=_BLUE, drawstyle="steps-post")


def _draw_calibration(panel: Axes, bins: Sequence[Json]) -> None:
    _square(panel, "Calibration", "Predicted probability", "Observed share")
    panel.plot([0, 1], [0, 1], ":", color=_GREY, linewidth=0.8)
    predicted = [one["predicted"] for one in bins]
    observed = [one["observed"]["value"] for one in bins]
    lows, highs = np.transpose([one["observed"]["interval"] for one in bins])
    panel.vlines(predicted, lows, highs, _BLUE)
    panel.plot(predicted, observed, "o", color=_BLUE, ms=4)


def forest_plots(lines: Forest, titles: Mapping[str, str], *, ratios: bool) -> bytes:
    """Draw each site's figures, with the pooled one last."""
    height = 0.85 + 0.26 * len(lines)
    with _canvas(10, height) as (canvas, svg):
        panels = canvas.subplots(1, len(titles))
        margin = 0.02 + 0.0078 * max(len(_short(name)) for name, _ in lines)
        canvas.subplots_adjust(left=margin, bottom=0.4 / height, top=1 - 0.35 / height)
        if ratios:
            canvas.subplots_adjust(right=0.98, wspace=0.14)
        else:  # Each panel has its numbers written on its right.
            canvas.subplots_adjust(right=0.83, wspace=0.75)
        for panel, (measure, title) in zip(panels, titles.items(), strict=True):
            _forest(panel, [figures[measure] or {} for _, figures in lines], ratios=ratios)
            panel.set_title(title)
        panels[0].set_yticks(range(len(lines)), [_short(name) for name, _ in lines])
        return svg()


def summary_roc_plot(pooled: Json) -> bytes:
    """Draw the sites and their summary ROC curve."""
    sites = pooled["sites"]
    summary = pooled["summary_roc"]
    sizes = np.array([site["tp"] + site["fp"] + site["fn"] + site["tn"] for site in sites])
    false_rates = np.array([1 - site["specificity"]["value"] for site in sites])
    with _canvas(5, 4.6) as (canvas, svg):
        panel = canvas.subplots()
        canvas.subplots_adjust(0.13, 0.11, 0.97, 0.93)
        _square(panel, f"Summary ROC, area {summary['auc']:.3f}", "1 - specificity", "Sensitivity")
        panel.plot([0, 1], [0, 1], ":", color=_GREY, linewidth=0.8)
        x, y = np.array(summary["curve"])
        seen = np.linspace(false_rates.min(), false_rates.max())
        panel.plot(x, y, "--", color=_BLUE, linewidth=0.8, label="Curve, beyond the sites")
        panel.plot(seen, np.interp(seen, x, y), color=_BLUE, label="Curve, between the sites")
        true_rates = [site["sensitivity"]["value"] for site in sites]
        panel.scatter(
            false_rates, true_rates, 15 + 130 * sizes / sizes.max(), "none", edgecolors="black", label="Site, by size"
        )
        sensitivity = pooled["measures"]["sensitivity"]
        specificity = pooled["measures"]["specificity"]
        panel.vlines(1 - specificity["value"], *sensitivity["interval"], color=_ORANGE)
        panel.hlines(sensitivity["value"], *(1 - end for end in specificity["interval"]), color=_ORANGE)
        panel.plot(
            1 - specificity["value"], sensitivity["value"], "D", color=_ORANGE, ms=5, label="Pooled, 95% interval"
        )
        panel.legend(loc="lower right")
        return svg()


def _forest(panel: Axes, figures: Sequence[Json], *, ratios: bool) -> None:
    *sites, pooled = figures
    last = len(sites)
    low, high = pooled["interval"]
    panel.hlines(range(last), *np.transpose([site["interval"] for site in sites]), color=_BLUE)
    panel.plot([site["value"] for site in sites], range(last), "s", color=_BLUE, markersize=4, clip_on=False)
    panel.fill([low, pooled["value"], high, pooled["value"]], [last, last - 0.3, last, last + 0.3], color=_ORANGE)
    panel.axvline(pooled["value"], linestyle=":", color=_GREY, linewidth=0.8)
    panel.set(ylim=(last + 0.7, -0.7), yticks=[])
    panel.spines["left"].set_visible(False)
    panel.tick_params(axis="y", length=0)
    if ratios:
        panel.set_xscale("log")
        decades = np.ptp(np.log10(panel.get_xlim()))
        ticks_in_a_decade = (1, 2, 5) if decades < 2 else (1,)
        panel.xaxis.set_major_locator(LogLocator(subs=ticks_in_a_decade, numticks=6))
        panel.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        panel.xaxis.set_minor_locator(NullLocator())
        return
    panel.set_xlim(max(0, min(figure["interval"][0] for figure in figures) - 0.03), 1)
    for line, figure in enumerate(figures):
        text = "{:.2f} ({:.2f} to {:.2f})".format(figure["value"], *figure["interval"])
        panel.text(1.05, line, text, transform=panel.get_yaxis_transform(), va="center")


def _square(panel: Axes, title: str, across: str, up: str) -> None:
    panel.set(title=title, xlabel=across, ylabel=up, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))


def _short(name: str) -> str:
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"


@contextmanager
def _canvas(width: float, height: float) -> Iterator[tuple[Figure, Callable[[], bytes]]]:
    """Yield a figure in the page's style, and a function that renders it as SVG."""

    def svg() -> bytes:
        buffer = io.BytesIO()
        canvas.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
        return buffer.getvalue()

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        canvas = Figure((width, height))
        yield canvas, svg
