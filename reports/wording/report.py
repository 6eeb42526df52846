"""What a report says as a whole: its status, its advice and its notices."""

from reports.document import ReportDocument, Status
from reports.wording.images import not_graded
from reports.wording.plain import in_sentence
from reports.wording.readings import as_read, decision
from rop_clinical import (
    ADVICE,
    DEVICE_NOTICE,
    PRELIMINARY_NOTICE,
    Cause,
    Priority,
)

TITLE = "ROP screening report"
BEDSIDE_TITLE = "ROP bedside examination"


def status(document: ReportDocument) -> str:
    """Return the word by which machines sort reports. A person reads `headline`."""
    if document.withdrawn:
        return "WITHDRAWN"
    if document.historical:
        return f"HISTORICAL ({document.priority})"
    return document.priority.upper()


def headline(document: ReportDocument) -> str:
    """Return the status as a person should read it."""
    if document.signed is None:
        return status(document)
    word = priority_word(document.priority, signed=True)
    if document.historical:
        return f"HISTORICAL ({word.lower()})"
    return word


def priority_word(priority: Priority, *, signed: bool) -> str:
    """Return the priority in capitals. A signed exam awaits nobody, so it never reads as "REVIEW"."""
    if signed and priority is Priority.REVIEW:
        return "NOT ROUTINE"
    return priority.upper()


def finality(document: ReportDocument) -> str:
    """Return "preliminary", "final", "corrected" or "withdrawn". A second opinion corrects nothing."""
    if document.status is Status.CORRECTED and document.opinions:
        return Status.FINAL.value
    return document.status.value


def report_name(document: ReportDocument) -> str:
    """Return what kind of report it is."""
    return BEDSIDE_TITLE if document.at_bedside else TITLE


def title(document: ReportDocument) -> str:
    """Return the report's name with its status and revision, for a person to read."""
    signed = f", {finality(document)}" if document.signed else ""
    return f"{report_name(document)}: {headline(document)}{signed}, revision {document.revision}"


def revision(document: ReportDocument) -> str:
    """Return the status and revision, as in "REVIEW, final, revision 2". Sites' routing rules match these words."""
    signed = f", {document.status}" if document.signed else ""
    return f"{status(document)}{signed}, revision {document.revision}"


def advice(document: ReportDocument) -> str:
    """Return what to do: the reader's decision, unless there is none or later images are more pressing."""
    if document.reading and not document.outranks_reading:
        return decision(document.reading)
    if document.historical or document.priority is document.exam.priority:
        return document.exam.advice
    return ADVICE[document.priority]


def reasons(document: ReportDocument) -> list[str]:
    """Return the model's reasons, one line for each eye, the most pressing first. A treated eye is given no type."""
    by_eye: dict[str, list[str]] = {}
    for reason in document.exam.reasons:
        sure_side = None if reason.side_disputed else reason.laterality
        if reason.cause is Cause.TYPE_1 and document.was_treated(sure_side):
            continue
        by_eye.setdefault(reason.eye, []).append(reason.finding)
    return [f"{eye}: {'; '.join(findings)}" for eye, findings in by_eye.items()]


def grounds(document: ReportDocument) -> list[str]:
    """Return the lines that explain the document's priority: the reader's, then the model's unless it is signed."""
    model = [line for line in (*reasons(document), not_graded(document.exam)) if line]
    if document.reading is None:
        return model
    read = as_read(document)
    by_record = [reason.text for reason in document.exam.reasons_beyond_the_images]
    if document.signed:
        return [*read, *by_record]
    by_reader = read
    if not document.opinions:  # With several readers, each line names its reader already.
        by_reader = [f"Reader: {in_sentence(line)}" for line in read]
    if document.outranks_reading:
        return [*by_reader, *(f"Model: {in_sentence(line)}" for line in model)]
    return [*by_reader, *by_record]


def each_reason(document: ReportDocument) -> list[str]:
    """Return the same as `grounds` once there is a reading, and until then each of the model's reasons on its own."""
    if document.reading:
        return grounds(document)
    return [reason.text for reason in document.exam.reasons]


def standing(document: ReportDocument) -> str:
    """Return the notice on how far the report can be relied on. Every view prints it."""
    if document.signed is None:
        return DEVICE_NOTICE if document.at_bedside else PRELIMINARY_NOTICE
    if document.at_bedside:
        return f"Bedside ophthalmoscopy, signed by an ophthalmologist. {DEVICE_NOTICE}"
    return f"Signed by an ophthalmologist. {DEVICE_NOTICE}"


def disagreement(document: ReportDocument) -> str:
    """Return a warning, if the readers disagree."""
    if not document.readers_disagree or document.withdrawn:
        return ""
    return "The readers disagree. The more pressing duties hold until a resolution is signed."


def unread(document: ReportDocument) -> str:
    """Return a warning, if images came after the signing."""
    if document.reading is None or document.reading_is_current:
        return ""
    warning = "Images came after the signing. The reading does not cover them, and the exam must be read again."
    if not document.outranks_reading:
        return warning
    source = "those images"
    if document.unread is None:
        source = "all the images, even those that the reader saw"
    return f"{warning} The reader's priority was {document.reading.priority}; this one is the model's, from {source}."


def replacement(document: ReportDocument) -> str:
    """Return a sentence on what this report does to an earlier one, if anything."""
    if document.replaces is None:
        return ""
    name = f"revision {document.replaces.revision}"
    if document.signed and document.opinions:
        return f"This report gives each reader's opinion, and replaces {name}"
    if document.status is Status.CORRECTED:
        return f"This report corrects the signed reading, and replaces {name}"
    if document.withdrawn:
        return f"Do not act on {name}: it is withdrawn"
    return f"This report replaces {name}"
