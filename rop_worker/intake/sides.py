"""A person gives an image its side. A corrected copy goes through the intake, as one from a camera would."""

from collections.abc import Mapping
from functools import partial

from pydicom import Dataset

from dicom_node import DicomError, Received, Side, read_header
from dicom_node.objects.dataset import parse_received
from dicom_node.objects.rewriting import rewritten
from rop_clinical.plurals import count
from rop_worker.intake.importing import ImportChannel, Importer
from rop_worker.ledger import Action, Exam, Image, Infant, now
from rop_worker.ledger.work import exam_states
from rop_worker.records.units import is_imported
from rop_worker.records.writer import Actor, locked_exams
from rop_worker.text.errors import UserError


def may_be_given_a_side(image: Image) -> bool:
    """Whether it was imported or came with no side. A side that a camera gave is corrected there."""
    sides = set(image.labels["sides"])
    return sides == {"?"} or (len(sides) == 1 and is_imported(image.sender))


def give_sides(importer: Importer, exam_id: str, sides: Mapping[int, Side], actor: Actor) -> int:
    """Give images of an exam these sides, by image id, and return how many changed. It is safe to repeat.

    Raises UserError before anything is changed, or CannotStoreError.
    """
    with importer.ledger.read() as session:
        exam = session.get_one(Exam, exam_id)
        infant = session.get_one(Infant, exam.sent_infant_id)
        wanted = {_counted_copy(exam, image_id): side for image_id, side in sides.items()}
    changing = {image: side for image, side in wanted.items() if set(image.labels["sides"]) != {side}}
    # Every copy is made once to check that it can be, and again to store it. So they need not all be in memory.
    for image, side in changing.items():
        _corrected_copy(importer, image, side)
    if not changing:
        return 0
    was_quiet = exam.due_at is None or exam.due_at <= now()
    with importer.connection(ImportChannel.ROUND) as association:
        for image, side in changing.items():
            copy = _corrected_copy(importer, image, side)
            importer.intake.take(Received(association, "", image.sop_instance_uid, "", copy), infant)
    with importer.ledger.write() as session:
        for locked in locked_exams(session, [exam_id]):
            actor.audit(session, Action.UPDATED, f"the side of {count(len(changing), 'image')}", locked)
            if was_quiet:
                exam_states.wait_ended(locked)
    return len(changing)


def _counted_copy(exam: Exam, image_id: int) -> Image:
    """Return the copy of an image that counts now.

    A corrected copy has a new id, and a page or a repeated request may still name the old one.
    """
    photographs = {image.photograph_number for image in exam.images if image.id == image_id}
    for image in exam.counted_images:
        if image.photograph_number in photographs:
            return image
    raise UserError(f"this exam has no image {image_id}")


def _corrected_copy(importer: Importer, image: Image, side: Side) -> bytes:
    if not may_be_given_a_side(image):
        raise UserError(f"the camera gave image {image.id} its side; correct it there, and send it again")
    try:
        original = importer.spool.image(image.exam_id, image.digest).read_bytes()
        copy = rewritten(original, partial(_set_side, side, with_codes=False))
        if set(read_header(copy).lateralities) != {side}:
            copy = rewritten(original, partial(_set_side, side, with_codes=True))
    except (OSError, DicomError):
        raise UserError(f"the file of image {image.id} cannot be read") from None
    _, before = parse_received(original)
    _, after = parse_received(copy)
    has_same_pixels = before and after and before.value == after.value and image.coding != "unreadable"
    if not has_same_pixels or set(read_header(copy).lateralities) != {side}:
        raise UserError(f"image {image.id} is of a kind whose side cannot be changed here")
    return copy


def _set_side(side: Side, dataset: Dataset, *, with_codes: bool) -> None:
    """`with_codes` also removes the coded anatomy, for an object in which that names the other eye."""
    dataset.add_new("ImageLaterality", "CS", side)
    dataset.pop("Laterality", None)
    if with_codes:
        dataset.pop("AnatomicRegionSequence", None)
        dataset.pop("PrimaryAnatomicStructureSequence", None)
