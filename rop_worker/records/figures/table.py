"""The figures as lines for a spreadsheet. They hold all that the page shows."""

from collections.abc import Iterator
from datetime import timedelta

from rop_clinical import Priority
from rop_worker.records.figures.counts import Figures

HEADINGS = "measure", "group", "kind", "count", "unit", "from", "to"
_SHARES = {"median": 0.5, "95th percentile": 0.95}


def lines_of(figures: Figures, unit: str) -> Iterator[tuple[object, ...]]:
    """Yield each figure as a line under `HEADINGS`, with the unit's name as it is given."""
    for volume in figures.volumes:
        measures = {"exams": volume.standing, "exams by model": volume.by_model, "exams as signed": volume.as_signed}
        for measure, counts in measures.items():
            for priority in Priority:
                yield measure, volume.first, priority, counts[priority], unit, volume.first, volume.last
        for measure, lacking in (("exams by model", "not graded"), ("exams as signed", "unsigned")):
            yield measure, volume.first, lacking, measures[measure][None], unit, volume.first, volume.last
    for line in _of_whole_period(figures):
        yield *line, unit, figures.whole.first, figures.whole.last
    day_before = figures.whole.first - timedelta(days=1)
    for tally in figures.tallies:
        yield "backlog", tally.measure.title.lower(), None, tally.backlog, unit, None, day_before


def _of_whole_period(figures: Figures) -> Iterator[tuple[object, ...]]:
    yield "exams awaiting a blind reading", None, None, figures.hidden
    yield "damaged records", None, None, figures.damaged
    for tally in figures.tallies:
        title = tally.measure.title.lower()
        for line in tally.measure.lines:
            yield title, line.label, None, tally.of(line)
        yield "audit", title, "numerator", tally.numerator
        yield "audit", title, "denominator", tally.denominator
    for band, count in figures.waits_by_band.items():
        yield "time to reading", band, None, count
    if figures.waits:
        for name, share in _SHARES.items():
            yield "minutes to reading", name, None, figures.wait_at(share) // timedelta(minutes=1)
    for measure, qualities in (("images", figures.cameras), ("images by photographer", figures.photographers)):
        for quality in qualities:
            yield measure, quality.name, "all", quality.images
            yield measure, quality.name, "not gradable", quality.ungradable
    for scale, pairs in figures.agreement.items():
        for (model, reader), count in pairs.items():
            by_model = "undecided" if model is None else model
            yield scale, f"model: {by_model}", f"reader: {reader}", count
    yield "readings", None, None, figures.waits.total()
    yield "suggestions accepted", None, None, figures.accepted
