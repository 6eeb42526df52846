"""Reports without a PDF or an SR, for the tests that read neither. Those two are the slowest part of a revision.

`not_drawn` marks a test or a whole file, and `drawn` exempts a test of such a file.
"""

import pytest

from reports import DicomObject, OutputKind, Rendered, instance_uid, render
from reports.dicom.filing import SOP_CLASSES

not_drawn = pytest.mark.not_drawn
drawn = pytest.mark.drawn

PLACEHOLDER = b"This report was not drawn. A test that reads it needs the mark `drawn`."
_USUAL_KINDS = OutputKind.PDF, OutputKind.SR
_shapes_seen = set()


def render_placeholders(document, pictures, kinds=()):
    """Stands in for `render`. The first report of each shape is still drawn, to show that it can be, and dropped."""
    if document.study is None or set(kinds) - set(_USUAL_KINDS):
        return render(document, pictures, kinds)
    shape = _shape_of(document)
    if shape not in _shapes_seen:
        render(document, pictures, kinds)
        _shapes_seen.add(shape)
    objects = []
    for kind in _USUAL_KINDS:
        uid = instance_uid(document.id, document.revision, kind)
        objects.append(DicomObject(kind, SOP_CLASSES[kind], uid, PLACEHOLDER))
    return Rendered(PLACEHOLDER, tuple(objects))


def _shape_of(document):
    """What decides which parts a report has."""
    parts = document.history, document.opinions, document.treatments, document.still_owed
    return (
        document.status,
        document.priority,
        document.at_bedside,
        document.historical,
        frozenset(flag.kind for flag in document.flags),
        *map(bool, parts),
    )
