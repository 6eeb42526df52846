"""What is sent for a delivery: a file from the spool, or an object or message that is made for this destination."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydicom.errors import InvalidDicomError

from dicom_node import DicomError, read_header
from reports import OutputKind, ReportDocument
from reports.dicom.enhanced_sr import as_enhanced_sr
from reports.dicom.rejection import note_listing
from rop_worker.config.destinations import MESSAGES, PLAIN_FILES
from rop_worker.ledger import (
    AuditEntry,
    Delivery,
    Ledger,
    Revision,
)
from rop_worker.ledger.storage.spool import Spool
from rop_worker.pipeline.deliver.channels import Parcel
from rop_worker.pipeline.deliver.history import follows_final, objects_to_reject

_UNREADABLE = (OSError, InvalidDicomError, AttributeError, ValueError)


def parcel_of(ledger: Ledger, spool: Spool, delivery: Delivery) -> Parcel:
    """Return what is to be sent for a delivery."""
    exam_id = delivery.revision.exam_id
    number = delivery.revision.number
    if delivery.image:
        return Parcel(f"{exam_id}-image-{delivery.image.id}.dcm", spool.image(exam_id, delivery.image.digest))
    name = f"{exam_id}-revision-{number}"
    if delivery.kind in PLAIN_FILES:
        extension = PLAIN_FILES[delivery.kind]
        return Parcel(f"{name}.{extension}", spool.report(exam_id, number, extension))
    if delivery.kind in MESSAGES:
        return _for_health_record(ledger, delivery, spool.report(exam_id, number))
    path = spool.report_object(exam_id, number, delivery.kind)
    if delivery.kind == OutputKind.REJECTION:
        return Parcel(f"{name}-{delivery.kind}.dcm", _rejection_note(ledger, delivery, path))
    return Parcel(f"{name}-{delivery.kind}.dcm", path)


def with_enhanced_sr(sr: Parcel) -> Parcel:
    """Return an SR in the older class, Enhanced SR.

    A parcel that is converted already is returned as it is. So is one that cannot be read: sending it will say why.
    """
    with suppress(*_UNREADABLE):
        if isinstance(sr.source, Path):
            return replace(sr, source=as_enhanced_sr(sr.source.read_bytes()))
    return sr


def audit_entry(destination: str, delivery: Delivery, parcel: Parcel) -> AuditEntry:
    """Return an entry that names what was sent, with its UIDs if it is a DICOM object. It has no action yet."""
    entry = AuditEntry(peer=destination, what=delivery.what, exam_id=delivery.revision.exam_id, delivery_id=delivery.id)
    entry.sop_class_uid = ""
    entry.sop_instance_uid = ""
    with suppress(OSError, DicomError):
        header = read_header(parcel.source)
        entry.sop_class_uid = header.sop_class_uid
        entry.sop_instance_uid = header.sop_instance_uid
    return entry


def _for_health_record(ledger: Ledger, delivery: Delivery, pdf: Path) -> Parcel:
    revision = delivery.revision
    with ledger.read() as session:
        document = ReportDocument.from_json(session.get_one(Revision, delivery.revision_id).document or {})
        is_after_final = follows_final(session, delivery.id)
    # An exam that is given to another infant is another result, and its withdrawal stands on the first one's chart.
    result_id = hashlib.sha256(f"{revision.exam_id} {revision.infant_id}".encode()).hexdigest()[:20]
    return Parcel(result_id, pdf, document, is_after_final)


def _rejection_note(ledger: Ledger, delivery: Delivery, path: Path) -> Path | bytes:
    """Return the note, listing only what this destination was sent. If it cannot be read, sending will say so."""
    with ledger.read() as session:
        references = [each.reference for each in objects_to_reject(session, delivery.id)]
    with suppress(*_UNREADABLE):
        return note_listing(path.read_bytes(), references)
    return path
