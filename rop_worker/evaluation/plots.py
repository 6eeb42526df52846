"""The page's plots, as SVG."""

import io
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from rop_worker.evaluation.statistics.intervals import Json

Forest = Sequence[tuple[str, Mapping[str, Json | None]]]  # Each line's name, and its figure in each panel.

_BLUE, _ORANGE, _GREY = "#1f5f9e", "#c2570c", "#777777"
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
    """ROC, precision against recall, and calibration."""
    curves, calibration = figures["curves"], figures.get("calibration")
    with _canvas(10, 3.4) as (canvas, svg):
        roc, recall, reliability = canvas.subplots(1, 3)
        canvas.subplots_adjust(0.06, 0.14, 0.99, 0.92, wspace=0.26)
        _square(roc, f"ROC, area {figures['auc']['value']:.3f}", "1 - specificity", "Sensitivity")
        roc.plot([0, 1], [0, 1], ":", color=_GREY, linewidth=0.8)
        roc.plot(*curves["roc"], color=_BLUE)
        points = [
            ("The model's call", figures),
            *((f"Reader {_short(name)}", found) for name, found in readers.items()),
        ]
        for at, (name, found) in enumerate(points):
            caught, cleared = found.get("sensitivity_if_answered"), found.get("specificity_if_answered")
            if caught and cleared:
                marker, colour = (_MARKERS[(at - 1) % len(_MARKERS)], _ORANGE) if at else ("o", "black")
                roc.plot(1 - cleared["value"], caught["value"], marker, color=colour, markersize=5, label=name)
        if roc.get_legend_handles_labels()[0]:
            roc.legend(loc="lower right")

        title = f"Precision and recall, average {figures['average_precision']['value']:.3f}"
        _square(recall, title, "Recall (sensitivity)", "Precision (positive predictive value)")
        recall.axhline(curves["prevalence"], linestyle=":", color=_GREY, linewidth=0.8)
        recall.plot(*curves["precision_recall"], color=_BLUE, drawstyle="steps-post")

        if calibration:
            _square(reliability, "Calibration", "Predicted probability", "Observed share")
            reliability.plot([0, 1], [0, 1], ":", color=_GREY, linewidth=0.8)
            predicted = [part["predicted"] for part in calibration["bins"]]
            reliability.vlines(
                predicted, *np.transpose([b["observed"]["interval"] for b in calibration["bins"]]), _BLUE
            )
            reliability.plot(predicted, [b["observed"]["value"] for b in calibration["bins"]], "o", color=_BLUE, ms=4)
        else:
            reliability.remove()
        return svg()


def forest_plots(lines: Forest, titles: Mapping[str, str], *, ratios: bool) -> bytes:
    """Draw each site's figures, with the pooled one last."""
    height = 0.85 + 0.26 * len(lines)
    with _canvas(10, height) as (canvas, svg):
        panels = canvas.subplots(1, len(titles))
        margin = 0.02 + 0.0078 * max(len(_short(name)) for name, _ in lines)
        canvas.subplots_adjust(
            margin, 0.4 / height, 0.98 if ratios else 0.83, 1 - 0.35 / height, 0.14 if ratios else 0.75
        )
        for panel, (measure, title) in zip(panels, titles.items(), strict=True):
            _forest(panel, [figures[measure] or {} for _, figures in lines], ratios=ratios)
            panel.set_title(title)
        panels[0].set_yticks(range(len(lines)), [_short(name) for name, _ in lines])
        return svg()


def summary_roc_plot(pooled: Json) -> bytes:
    """Draw the sites and their summary ROC curve."""
    sites, measures, summary = pooled["sites"], pooled["measures"], pooled["summary_roc"]
    sizes = np.array([site["tp"] + site["fp"] + site["fn"] + site["tn"] for site in sites])
    alarms = np.array([1 - site["specificity"]["value"] for site in sites])
    with _canvas(5, 4.6) as (canvas, svg):
        panel = canvas.subplots()
        canvas.subplots_adjust(0.13, 0.11, 0.97, 0.93)
        _square(panel, f"Summary ROC, area {summary['auc']:.3f}", "1 - specificity", "Sensitivity")
        panel.plot([0, 1], [0, 1], ":", color=_GREY, linewidth=0.8)
        x, y = np.array(summary["curve"])
        seen = np.linspace(alarms.min(), alarms.max())
        panel.plot(x, y, "--", color=_BLUE, linewidth=0.8, label="Curve, beyond the sites")
        panel.plot(seen, np.interp(seen, x, y), color=_BLUE, label="Curve, between the sites")
        caught = [site["sensitivity"]["value"] for site in sites]
        panel.scatter(alarms, caught, 15 + 130 * sizes / sizes.max(), "none", edgecolors="black", label="Site, by size")
        sensitivity, specificity = measures["sensitivity"], measures["specificity"]
        panel.vlines(1 - specificity["value"], *sensitivity["interval"], color=_ORANGE)
        panel.hlines(sensitivity["value"], *(1 - end for end in specificity["interval"]), color=_ORANGE)
        panel.plot(
            1 - specificity["value"], sensitivity["value"], "D", color=_ORANGE, ms=5, label="Pooled, 95% interval"
        )
        panel.legend(loc="lower right")
        return svg()


def _forest(panel: Axes, figures: Sequence[Json], *, ratios: bool) -> None:
    *sites, pooled = figures
    last, (low, high) = len(sites), pooled["interval"]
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
        panel.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if decades < 2 else (1,), numticks=6))
        panel.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        panel.xaxis.set_minor_locator(NullLocator())
        return
    panel.set_xlim(max(0, min(figure["interval"][0] for figure in figures) - 0.03), 1)
    for at, figure in enumerate(figures):
        text = "{:.2f} ({:.2f} to {:.2f})".format(figure["value"], *figure["interval"])
        panel.text(1.05, at, text, transform=panel.get_yaxis_transform(), va="center")


def _square(panel: Axes, title: str, across: str, up: str) -> None:
    panel.set(title=title, xlabel=across, ylabel=up, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))


def _short(name: str) -> str:
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"


@contextmanager
def _canvas(width: float, height: float) -> Iterator[tuple[Figure, Callable[[], bytes]]]:
    def svg() -> bytes:
        buffer = io.BytesIO()
        canvas.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
        return buffer.getvalue()

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        canvas = Figure((width, height))
        yield canvas, svg
