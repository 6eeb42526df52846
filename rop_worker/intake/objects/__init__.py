"""What is done with a DICOM object, however it came. Success is answered once it is in the spool and in its exam."""

from rop_worker.intake.objects.intake import Intake
from rop_worker.intake.objects.joining import Filed

__all__ = ["Filed", "Intake"]
