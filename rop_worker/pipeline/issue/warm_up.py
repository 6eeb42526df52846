"""A report that goes nowhere, so that the first real one does not wait for libraries, fonts and code tables to load."""

from importlib import import_module
from io import BytesIO

from PIL import Image
from pydicom import Dataset
from pydicom.uid import OphthalmicPhotography8BitImageStorage

from reports import ImageReference, Picture, Rendered, SourceImage, render
from rop_clinical import ImageFindings, Laterality, Refusal
from rop_worker.config.site import Site
from rop_worker.records.results.documents import NO_MODEL, ExamImages, NewRevision, build_document


def warm_up(site: Site) -> Rendered:
    """Render a report of one dark image."""
    import_module("rop_worker.mapping.placing")  # For the first map.
    preview = BytesIO()
    Image.new("RGB", (8, 8)).save(preview, "JPEG")
    reference = ImageReference("2.25.2", OphthalmicPhotography8BitImageStorage, "2.25.3")
    images = ExamImages(
        findings=[ImageFindings("dark", Laterality.RIGHT, Refusal.DARK)],
        sources={"dark": SourceImage(reference, "", "dark")},
    )
    document = build_document(site, NewRevision(exam_id="warm-up", model_version=NO_MODEL), images, header=Dataset())
    return render(document, lambda _: Picture((8, 8), preview.getvalue()), ())
