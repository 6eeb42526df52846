"""The few lines of an evaluation that `rop evaluate` prints."""

from collections.abc import Iterator

from rop_worker.evaluation.page import figure_text
from rop_worker.evaluation.statistics.agreement import ROP
from rop_worker.evaluation.statistics.intervals import Json


def summary(result: Json) -> Iterator[str]:
    """Yield the notes, and the main figures of each level, of the pooled sites, and of whatever was tuned."""
    yield from result["notes"]
    for level, figures in result.get("levels", {}).items():
        yield from _level_summary(level, figures)
    pooled = result.get("pooled", {})
    if "measures" in pooled:
        yield _line(f"Pooled over {len(pooled['sites'])} sites", pooled["measures"], "sensitivity", "specificity")
    if "operating_point" in result:
        yield from _point_summary(result["operating_point"])
    if "plus_cut_offs" in result:
        yield from _plus_summary(result["plus_cut_offs"])


def _level_summary(level: str, figures: Json) -> Iterator[str]:
    yield f"By {level}: {figures['units']}, of which {figures['ungradable']['count']} ungradable"
    if "rop" in figures:
        yield _line("  ROP", figures["rop"], "sensitivity", "specificity", "auc")
        matrix = figures["rop"].get("confusion")
        if matrix:
            _, _, unsure, ungradable = matrix["counts"][ROP]
            unanswered = unsure + ungradable
            if unanswered:
                yield f"    Counted as caught, since a reader sees them: {unanswered} unsure or ungradable with ROP"
    for task in ("severity", "stage", "plus", "zone", "aggressive", "laser"):
        if task in figures:
            yield _line(f"  {task}", figures[task], "accuracy", "quadratic_kappa", "auc")


def _point_summary(point: Json) -> Iterator[str]:
    title = f"Normal below {point['normal_below']:.5g}, by {point['level']}"
    yield _line(title, point["levels"][point["level"]]["rop"], "sensitivity", "specificity")
    before = point.get("raised_from")
    if before:
        yield f"That is above the model's own {before:.3g}: it calls more normal, and may miss more ROP."
    yield "The point was chosen on these infants, so those figures are optimistic. Confirm it on others."


def _plus_summary(fitted: Json) -> Iterator[str]:
    yield f"Vessels measured in {fitted['measured']} labelled eyes or photographs, and not in {fitted['not_measured']}"
    for title, found in (("The model's cut-offs", fitted["before"]), ("Fitted", fitted["after"])):
        yield f"{title}: pre-plus from {found['pre_plus']:+.2f} SD, plus from {found['plus']:+.2f} SD"
        for label, counts in found["counts"].items():
            called = ", ".join(f"{count} {grade}" for grade, count in counts.items())
            yield f"  Labelled {label}, and called: {called}"
    yield "The cut-offs were fitted to these infants, so those counts are optimistic. Confirm them on others."


def _line(title: str, figures: Json, *names: str) -> str:
    """Return a line with those of the named figures that are defined."""
    parts = []
    for name in names:
        if figures.get(name):
            words = name.replace("_", " ").replace("auc", "AUC")
            parts.append(f"{words} {figure_text(figures[name])}")
    return f"{title}: {', '.join(parts)}"
