"""Send C-ECHO and C-STORE, and say for each object whether to try again."""

import ssl
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO
from itertools import chain
from pathlib import Path

from pydicom import Dataset, dcmread
from pydicom.errors import InvalidDicomError
from pydicom.filereader import read_file_meta_info
from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import _config, build_context
from pynetdicom.association import Association
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]

from dicom_node.addresses import DicomNode
from dicom_node.errors import DicomError
from dicom_node.objects.dataset import Source, size_of
from dicom_node.objects.header import Header, read_header
from dicom_node.scu.calling import LOST, NoAssociationError, answered, associate
from dicom_node.scu.outcomes import (
    CLASS_NOT_SUPPORTED,
    DEFAULT_TIMEOUTS,
    UNSENDABLE,
    Disposition,
    SendResult,
    Timeouts,
    unopened,
)

_INTERCHANGEABLE = (ExplicitVRLittleEndian, ImplicitVRLittleEndian)
_DAMAGED = (AttributeError, EOFError, InvalidDicomError, LookupError, TypeError, ValueError, struct.error)


@dataclass(frozen=True, repr=False)
class _Object:
    """An object to send."""

    source: Source
    header: Header
    proposals: list[tuple[UID, UID]]


def echo(
    destination: DicomNode,
    *,
    ae_title: str = "ROP",
    timeouts: Timeouts = DEFAULT_TIMEOUTS,
    tls: ssl.SSLContext | None = None,
) -> SendResult:
    """Send C-ECHO, calling as `ae_title`. It counts as DELIVERED if the destination answers Success."""
    try:
        with associate(destination, [build_context(Verification)], ae_title, timeouts, tls) as association:
            if not association.accepted_contexts:
                return SendResult(Disposition.REFUSED, "the destination does not accept C-ECHO")
            outcome = answered(association.send_c_echo())
            if outcome is LOST:
                raise NoAssociationError(LOST.detail)  # There is nothing left to release.
            return outcome
    except NoAssociationError as error:
        return SendResult(Disposition.RETRY, str(error))
    except RuntimeError:
        return LOST


def accepted_classes(
    destination: DicomNode,
    sop_classes: Sequence[str],
    *,
    ae_title: str = "ROP",
    timeouts: Timeouts = DEFAULT_TIMEOUTS,
    tls: ssl.SSLContext | None = None,
) -> set[str]:
    """Return the SOP classes that the destination accepts uncompressed. Raises NoAssociationError."""
    contexts = [build_context(sop_class, list(_INTERCHANGEABLE)) for sop_class in sop_classes]
    with associate(destination, contexts, ae_title, timeouts, tls) as association:
        return {str(context.abstract_syntax) for context in association.accepted_contexts}


def store(
    destination: DicomNode,
    sources: Sequence[Source],
    *,
    ae_title: str = "ROP",
    timeouts: Timeouts = DEFAULT_TIMEOUTS,
    tls: ssl.SSLContext | None = None,
) -> list[SendResult]:
    """Send DICOM files over one association, calling as `ae_title`. Returns an outcome for each, in order.

    Faults of the network, the destination or a file are outcomes, never exceptions. A rejected association is
    always RETRY: it says nothing about the objects, and ends when someone corrects the destination's settings.
    A file given by its path goes byte for byte, if it is well formed and the destination accepts its syntax.
    """
    outcomes: dict[int, SendResult] = {}
    sendable: dict[int, _Object] = {}
    for index, source in enumerate(sources):
        try:
            header = read_header(source)
            sendable[index] = _Object(source, header, _proposals(header))
        except OSError as error:
            outcomes[index] = unopened(error)
        except (DicomError, ValueError):
            outcomes[index] = UNSENDABLE
    if sendable:
        sent = _send_all(destination, list(sendable.values()), ae_title, timeouts, tls)
        outcomes.update(zip(sendable, sent, strict=True))
    return [outcomes[index] for index in range(len(sources))]


def _send_all(
    destination: DicomNode, objects: Sequence[_Object], ae_title: str, timeouts: Timeouts, tls: ssl.SSLContext | None
) -> list[SendResult]:
    """Send objects over one association. If it fails, those that have no answer are to be tried again."""
    proposals = dict.fromkeys(chain.from_iterable(each.proposals for each in objects))
    contexts = [build_context(sop_class, syntax) for sop_class, syntax in proposals]
    outcomes = []
    begun = 0
    try:
        with associate(destination, contexts, ae_title, timeouts, tls) as association:
            for each in objects:
                begun += 1
                outcome = _send(association, each, timeouts)
                if outcome is LOST:
                    # pynetdicom may not have seen the abort yet, and would wait out a timeout on each request.
                    raise NoAssociationError(LOST.detail)
                outcomes.append(outcome)
    except NoAssociationError as error:
        for index in range(len(outcomes), len(objects)):
            outcomes.append(SendResult(Disposition.RETRY, str(error), not_taken=index >= begun))
    return outcomes


def _proposals(header: Header) -> list[tuple[UID, UID]]:
    """Return the SOP class and transfer syntax of each presentation context to propose, with the file's own first.

    Each syntax gets its own context, so that the destination's choice among them cannot rule out the file's.
    """
    sop_class = UID(header.sop_class_uid)
    syntax = UID(header.transfer_syntax_uid)
    if not (sop_class.is_valid and syntax.is_transfer_syntax):
        raise ValueError("no SOP class or transfer syntax")
    syntaxes = [syntax]
    if syntax.is_little_endian and not syntax.is_compressed:
        syntaxes += _INTERCHANGEABLE
    return [(sop_class, offered) for offered in syntaxes]


def _send(association: Association, outgoing: _Object, timeouts: Timeouts) -> SendResult:
    accepted = {(context.abstract_syntax, context.transfer_syntax[0]) for context in association.accepted_contexts}
    sop_class, syntax = outgoing.proposals[0]
    if accepted.isdisjoint(outgoing.proposals):
        refusal = f"the destination does not accept {sop_class.name} in {syntax.name}"
        return SendResult(Disposition.REFUSED, refusal, CLASS_NOT_SUPPORTED)
    try:
        association.dimse_timeout = timeouts.response + size_of(outgoing.source) / 10**6
        payload = _payload(outgoing.source, outgoing.header, syntax_accepted=(sop_class, syntax) in accepted)
        return answered(association.send_c_store(payload))
    except RuntimeError:  # The association has ended.
        return LOST
    except OSError as error:
        return unopened(error)
    except _DAMAGED:
        return UNSENDABLE


def _payload(source: Source, header: Header, syntax_accepted: bool) -> Dataset | Path:
    """Return the file's path if it can go byte for byte, and otherwise a data set to be encoded again."""
    if isinstance(source, bytes):
        return dcmread(BytesIO(source))
    meta = read_file_meta_info(source)
    named = meta.get("MediaStorageSOPClassUID"), meta.get("MediaStorageSOPInstanceUID")
    if not syntax_accepted or named != (header.sop_class_uid, header.sop_instance_uid) or _is_disordered(Path(source)):
        dataset = dcmread(source)
        if Path(source).stat().st_size % 2:
            list(dataset.iterall())  # Only an element that has been decoded is padded when written.
        return dataset
    # This documented setting is pynetdicom's only way to send a file without encoding it again.
    _config.STORE_SEND_CHUNKED_DATASET = True
    return Path(source)


def _is_disordered(path: Path) -> bool:
    """Whether a file has an odd length, or attributes out of order. DCMTK cannot receive it as it is."""
    try:
        tags = list(dcmread(path, defer_size=1024).keys())
    except _DAMAGED:
        return False  # It cannot be mended either.
    return tags != sorted(tags) or path.stat().st_size % 2 == 1
