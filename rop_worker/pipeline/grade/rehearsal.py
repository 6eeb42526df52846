"""A report that goes nowhere, so that the first real one does not wait for libraries, fonts and code tables to load."""

from io import BytesIO

from PIL import Image
from pydicom import Dataset
from pydicom.uid import OphthalmicPhotography8BitImageStorage

from reports import ImageReference, Picture, Rendered, Report, SourceImage, render
from rop_clinical import ImageFindings, Laterality, Refusal, assess_exam
from rop_worker import __version__
from rop_worker.ledger import now


def rehearse_report() -> Rendered:
    preview = BytesIO()
    Image.new("RGB", (8, 8)).save(preview, "JPEG")
    reference = ImageReference("2.25.2", OphthalmicPhotography8BitImageStorage, "2.25.3")
    images = {"dark": SourceImage(reference, lambda: Picture((8, 8), preview.getvalue(), None))}
    header = Dataset()
    header.StudyInstanceUID = "2.25.1"
    exam = assess_exam([ImageFindings("dark", Laterality.RIGHT, Refusal.DARK)])
    return render(Report("rehearsal", 1, now(), __version__, "none", exam, header, images))
