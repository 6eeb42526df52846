"""A view's trace of its vessels as bytes, from which an eye's map measures plus without reading any pixels."""

import io
from dataclasses import replace

import numpy as np

from rop_clinical import ImageFindings
from rop_worker.grading.measure.vessels import Trace, disc_diameter, trace_vessels
from rop_worker.grading.preprocess.view import SIZE, Array, View

_USUAL_DIAMETER = 40.0  # Of an infant's disc, in the pixels of a view.
_SQUARE = 16  # The pieces in each square of so many pixels are stored as one.


def store_trace(view: View, mask: Array, findings: ImageFindings) -> bytes:
    """Trace the vessels under a mask, whether or not the disc is in view. A poor view has no trace."""
    if findings.vessel_scale is None:
        return b""
    diameter = _USUAL_DIAMETER
    if findings.disc and findings.vascular:
        diameter = disc_diameter(findings.disc.radius / view.scale)
    trace = _in_squares(trace_vessels(view, mask, diameter, findings.unseen))
    in_source = np.array([complex(*view.to_source((place.real, place.imag))) for place in trace.places])
    buffer = io.BytesIO()
    np.savez(buffer, **vars(replace(trace, places=in_source.astype(np.complex64))))
    return buffer.getvalue()


def read_trace(stored: bytes) -> Trace:
    """Read what `store_trace` gave. Its places are in the pixels of the source frame."""
    with np.load(io.BytesIO(stored), allow_pickle=False) as parts:
        return Trace(**{**parts, "diameter": float(parts["diameter"])})


def _in_squares(trace: Trace) -> Trace:
    """Return a shorter trace, with one piece for all those in each square of the view."""
    rows = trace.places.imag // _SQUARE
    columns = trace.places.real // _SQUARE
    squares, square_of_piece = np.unique(rows * SIZE + columns, return_inverse=True)

    def added(values: Array) -> Array:
        totals = np.zeros((len(squares), *values.shape[1:]), np.float32)
        np.add.at(totals, square_of_piece, values)
        return totals

    lengths = added(trace.lengths)
    return Trace(
        diameter=trace.diameter,
        places=(added(trace.places.real) + 1j * added(trace.places.imag)) / lengths,
        lengths=lengths,
        weights=added(trace.weights),
        turns=added(trace.turns),
        noises=added(trace.noises),
        profiles=added(trace.profiles),
    )
