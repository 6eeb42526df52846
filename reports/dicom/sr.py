"""The findings as a TID 1500 structured report: a measurement group per patient, eye, image and region."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from highdicom.coding_schemes import CodingSchemeIdentificationItem
from highdicom.sr import (
    CodeContentItem,
    CodedConcept,
    ContainerContentItem,
    ContentItem,
    ContentSequence,
    DateContentItem,
    ImageContentItem,
    NumContentItem,
    PnameContentItem,
    ScoordContentItem,
    TextContentItem,
    UIDRefContentItem,
)
from pydicom import Dataset
from pydicom.sr.coding import Code

from reports import wording
from reports.course import Course
from reports.dicom import codes
from reports.dicom.filing import filed_object, sources, study_references
from reports.document import ImageReference, ReportDocument, Status
from reports.identity import PRODUCT, OutputKind, derive_uid
from rop_clinical import (
    Circle,
    EyeResult,
    Grade,
    ImageFindings,
    Laterality,
    Point,
    Reading,
    Severity,
    eye_name,
    image_severity,
    not_assessed_notice,
    rank,
    worst,
)

# The relationships of a content item to its parent.
CONTAINS = "CONTAINS"
MODIFIES = "HAS CONCEPT MOD"
CONTEXT = "HAS OBS CONTEXT"

_ORDER_OF_VALUE_TYPES = "NUM", "CODE", "TEXT", "DATE"  # Within a measurement group.
_MAX_OUTLINE_POINTS = 2000  # Graphic Data has a 16-bit length in explicit VR.
_BY_READERS = codes.READING, codes.EYE_READING, codes.OPINION, codes.EYE_OPINION
_STATUSES = {
    Status.PRELIMINARY: codes.CURRENT,
    Status.FINAL: codes.FINAL,
    Status.CORRECTED: codes.CORRECTED,
    Status.WITHDRAWN: codes.WITHDRAWN,
}

Items = Iterable[ContentItem]


def structured_report(document: ReportDocument) -> Dataset:
    """Return the report as a Comprehensive SR.

    The header is the one that all our objects share. highdicom's own needs a source image, which a withdrawal lacks,
    reads the clock, and quotes an irregular patient name in a warning.
    """
    dataset = filed_object(document, OutputKind.SR, "SR")
    scheme = CodingSchemeIdentificationItem(codes.SCHEME, name=f"{PRODUCT} codes", version=codes.SCHEME_VERSION)
    dataset.CodingSchemeIdentificationSequence = [scheme]
    dataset.ReferencedPerformedProcedureStepSequence = []
    dataset.PerformedProcedureCodeSequence = []
    references = sources(document)
    if references:
        dataset.CurrentRequestedProcedureEvidenceSequence = study_references(dataset.StudyInstanceUID, references)
    dataset.CompletionFlag = "COMPLETE"
    dataset.VerificationFlag = "VERIFIED" if document.signed else "UNVERIFIED"
    dataset.PreliminaryFlag = "FINAL" if document.signed else "PRELIMINARY"
    if document.signed:
        dataset.VerifyingObserverSequence = [_verifying_observer(document, reading) for reading in document.readings]
    procedure = codes.OPHTHALMOSCOPY if document.at_bedside else codes.PROCEDURE
    content = [
        _coded(codes.LANGUAGE, codes.ENGLISH, MODIFIES),
        *_observers(document),
        _coded(codes.PROCEDURE_REPORTED, procedure, MODIFIES),
        _container(codes.MEASUREMENTS, _groups(document)),
    ]
    dataset.update(_container(codes.TITLE, content, "1500", relationship=None))
    return dataset


def _observers(document: ReportDocument) -> Items:
    if document.signed:
        for reading in document.readings:
            yield _coded(codes.OBSERVER_TYPE, codes.PERSON, CONTEXT)
            yield PnameContentItem(codes.PERSON_NAME, _person_name(reading.reader), CONTEXT)
        if document.at_bedside:
            return
    yield _coded(codes.OBSERVER_TYPE, codes.DEVICE, CONTEXT)
    yield UIDRefContentItem(codes.OBSERVER_UID, derive_uid("device"), CONTEXT)
    yield _text(codes.OBSERVER_NAME, PRODUCT, CONTEXT)


def _verifying_observer(document: ReportDocument, reading: Reading) -> Dataset:
    observer = Dataset()
    observer.VerifyingObserverName = _person_name(reading.reader)
    observer.VerifyingObserverIdentificationCodeSequence = []
    observer.VerifyingOrganization = _short_text(document.site_name, 64) or "Not given"
    observer.VerificationDateTime = f"{reading.signed_at:%Y%m%d%H%M%S%z}"
    return observer


def _person_name(full_name: str) -> str:
    """Return a reader's name in DICOM's form. A full name cannot be split safely, so it is all the family name."""
    return _short_text(full_name.replace("^", " ").replace("=", " "), 63) + "^"


def _short_text(words: str, most_bytes: int) -> str:
    return wording.one_line(words).replace("\\", "/").encode()[:most_bytes].decode(errors="ignore")


def _groups(document: ReportDocument) -> Items:
    yield _group(document, "Patient", codes.PATIENT_RESULT, _patient(document))
    if document.withdrawn:
        return
    yield from _signed_groups(document)
    if not document.at_bedside:
        yield from _eye_groups(document)
        yield from _image_groups(document)


def _eye_groups(document: ReportDocument) -> Items:
    names = wording.numbered_images(document.exam)
    for side in (*Laterality, None):
        eye = document.exam.eye(side)
        if eye:
            items = [*_eye(document, eye), _text(codes.KEY_IMAGE, f"Image {names[eye.images[0].source]}")]
        elif side:
            items = [_coded(codes.IMAGE_QUALITY, codes.INADEQUATE), _text(codes.REASON, "No images")]
        else:
            continue
        yield _group(document, eye_name(side), codes.EYE_RESULT, items, _site(side))


def _image_groups(document: ReportDocument) -> Items:
    names = wording.numbered_images(document.exam)
    for image in document.exam.images:
        name = f"Image {names[image.source]}"
        reference = document.image(image).reference
        source = _image_item(codes.SOURCE_OF_MEASUREMENT, reference) if reference else None
        yield _group(document, name, codes.IMAGE_RESULT, _image(image), _site(image.laterality), source)
        if reference and image.gradable:
            yield from _regions(document, name, image, reference)


def _signed_groups(document: ReportDocument) -> Items:
    """Yield the groups of each reading. Opinions have other categories, so a receiver finds one reading an eye."""
    if document.reading is None:
        return
    yield _group(document, "Reading", codes.READING, _reading(document, document.reading))
    for side in Laterality:
        read = _eye_as_read(document, document.reading, side)
        yield _group(document, f"{eye_name(side)} as read", codes.EYE_READING, read, _site(side))
    for number, opinion in enumerate(document.opinions, 1):
        yield _group(document, f"Opinion {number}", codes.OPINION, _reading(document, opinion))
        for side in Laterality:
            read = _eye_as_read(document, opinion, side)
            yield _group(document, f"{eye_name(side)} in opinion {number}", codes.EYE_OPINION, read, _site(side))


def _group(
    document: ReportDocument,
    name: str,
    category: Code,
    items: Items,
    about: ContentItem | None = None,
    place: ContentItem | None = None,
) -> ContentItem:
    """Return a measurement group. `about` is its finding or finding site, and `place` its image or image region."""
    rows = [
        _text(codes.TRACKING_ID, name, CONTEXT),
        UIDRefContentItem(codes.TRACKING_UID, derive_uid("group", document.exam_id, document.revision, name), CONTEXT),
        _coded(codes.CATEGORY, category),
    ]
    if about is not None:
        rows.append(about)
    if not document.at_bedside and category not in _BY_READERS:
        rows.append(_text(codes.ALGORITHM_NAME, PRODUCT, MODIFIES))
        rows.append(_text(codes.ALGORITHM_VERSION, wording.one_line(document.model_version) or "unknown", MODIFIES))
    if place is not None:
        rows.append(place)
    rows += sorted(items, key=lambda item: _ORDER_OF_VALUE_TYPES.index(item.ValueType))
    template = "1410" if category is codes.REGION else "1501"
    return _container(codes.GROUP, rows, template)


def _patient(document: ReportDocument) -> Items:
    yield _number(codes.REVISION, document.revision)
    yield _coded(codes.STATUS, _STATUSES[document.status])
    if document.at_bedside:
        yield _coded(codes.BEDSIDE, codes.PRESENT)
    yield from (_text(codes.FLAG, flag) for flag in document.flag_texts if wording.one_line(flag))
    if document.replaces:
        yield _text(codes.COMMENT, wording.replacement(document))
    if document.withdrawal is not None:
        yield _text(codes.REASON, wording.one_line(document.withdrawal) or "Not given")
        return
    yield from _result(document)
    yield from _standing(document)
    yield from _changes(document)
    yield from _remarks(document)
    yield from _birth_data(document)


def _result(document: ReportDocument) -> Items:
    """Yield the priority and severity, and what is to be done by when."""
    yield _coded(codes.PRIORITY, codes.code_of(document.priority))
    severity = document.exam.severity
    if document.reading:
        severity = worst(Severity, (eye.severity for eye in document.visit.eyes))
    yield _grade(codes.SEVERITY, severity)
    yield _text(codes.FOLLOW_UP, wording.advice(document))
    dates = {
        codes.NEXT_EXAM: document.next_exam,
        codes.DEADLINE: min(document.deadlines.values(), default=None),
        codes.FOLLOW_UNTIL: document.follow_up_until,
    }
    yield from (DateContentItem(name, day, CONTAINS) for name, day in dates.items() if day)
    for given in document.treatments:
        yield _text(codes.TREATMENT, f"{eye_name(given.side)}: {wording.treatment_in_full(given)}")


def _standing(document: ReportDocument) -> Items:
    """Yield what bears on how far the result can be relied on."""
    exam = document.exam
    if document.reading and not document.at_bedside:
        yield _coded(codes.MODEL_PRIORITY, codes.code_of(exam.priority))
    if document.readers_disagree:
        yield _coded(codes.DISAGREE, codes.PRESENT)
        yield _text(codes.FLAG, wording.disagreement(document))
    if wording.unread(document):
        yield _text(codes.FLAG, wording.unread(document))
    if document.still_owed:
        yield _text(codes.FLAG, wording.still_owed(document))
    if not document.at_bedside:
        yield _text(codes.GUIDELINE, exam.guideline)
    if document.historical:
        yield _coded(codes.HISTORICAL, codes.PRESENT)


def _changes(document: ReportDocument) -> Items:
    course = Course.of(document)
    yield from (_text(codes.WORSENING, line) for line in course.worse)
    yield from (_text(codes.LATER_EXAM, line) for line in course.overtaken)
    yield from (_text(codes.EARLIER_LASER, line) for line in course.treated_before)


def _remarks(document: ReportDocument) -> Items:
    exam = document.exam
    yield from (_text(codes.REASON, reason) for reason in wording.each_reason(document))
    yield from (_text(codes.COMMENT, f"Retake: {line}") for line in wording.retakes(document))
    if document.why_views_missing:
        yield _text(codes.COMMENT, wording.why_views_missing(document))
    if not document.at_bedside:
        yield _text(codes.COMMENT, not_assessed_notice(exam))
    yield _text(codes.COMMENT, wording.standing(document))
    if exam.refusals:
        yield _text(codes.COMMENT, wording.not_graded(exam))


def _birth_data(document: ReportDocument) -> Items:
    if document.birth.gestational_age:
        yield _number(codes.GESTATION, document.birth.gestational_age.days, codes.DAYS)
    if document.birth.weight_grams:
        yield _number(codes.BIRTH_WEIGHT, document.birth.weight_grams, codes.GRAMS)
    if document.postmenstrual_age:
        yield _number(codes.POSTMENSTRUAL_AGE, document.postmenstrual_age.days, codes.DAYS)


def _reading(document: ReportDocument, reading: Reading) -> Items:
    yield _coded(codes.PRIORITY, codes.code_of(reading.priority))
    yield _coded(codes.DECISION, codes.code_of(reading.decision))
    if not document.at_bedside:
        accepted = codes.PRESENT if reading.accepted_suggestion else codes.ABSENT
        yield _coded(codes.ACCEPTED, accepted)
        if reading.blind:
            yield _coded(codes.BLIND, codes.PRESENT)
    yield _text(codes.SIGNATURE, wording.signature(document, reading))
    if wording.one_line(reading.comment):
        yield _text(codes.COMMENT, reading.comment)


def _eye_as_read(document: ReportDocument, reading: Reading, side: Laterality) -> Items:
    eye = reading.eyes[side]
    if not document.at_bedside:
        quality = codes.GRADED if eye.assessable else codes.NOT_GRADED
        yield _coded(codes.IMAGE_QUALITY, quality)
    elif not eye.assessable:
        yield _coded(codes.STAGE, codes.UNDETERMINED)
    grades = {
        codes.STAGE: eye.stage,
        codes.SUBSTAGE: eye.substage,
        codes.ZONE: eye.zone,
        codes.PLUS: eye.plus,
        codes.SEVERITY: eye.severity,
        codes.ETROP: eye.etrop,
    }
    yield from (_coded(name, codes.code_of(value)) for name, value in grades.items() if value is not None)
    signs = {
        codes.ROP: eye.shows_rop,
        codes.AGGRESSIVE: eye.aggressive,
        codes.IMMATURE: eye.incomplete_vascularisation,
        codes.REGRESSION: eye.regression,
        codes.REACTIVATION: eye.reactivation,
        codes.NOTCH: eye.notch,
        codes.AVASCULAR: eye.persistent_avascular_retina,
    }
    yield from (_coded(name, codes.PRESENT) for name, present in signs.items() if present)
    yield from _extent(eye.clock_hours)
    if wording.one_line(eye.other_findings):
        yield _text(codes.OTHER_FINDINGS, eye.other_findings)
    if document.was_treated(side):
        yield _text(codes.COMMENT, wording.type_as_read(eye, was_treated=True))


def _extent(hours: frozenset[int]) -> Items:
    if hours:
        yield _number(codes.EXTENT, len(hours))
        yield _text(codes.CLOCK_HOURS, ", ".join(map(str, sorted(hours))))


def _eye(document: ReportDocument, eye: EyeResult) -> Items:
    yield from _findings(eye)
    yield _grade(codes.SEVERITY, eye.severity)
    yield _grade(codes.ETROP, eye.etrop)
    yield _number(codes.VIEWS, eye.distinct_views)
    adequacy = codes.INADEQUATE if eye.gaps else codes.ADEQUATE
    yield _coded(codes.IMAGE_QUALITY, adequacy)
    if eye.map:
        yield _number(codes.JOINED_VIEWS, len(eye.map.placed))
        yield from (_number(codes.REACH[quadrant], reach) for quadrant, reach in eye.map.reach.items())
        yield _text(codes.COMMENT, wording.montage_caption(document.exam, eye))
        coverage = wording.coverage(eye)
        if coverage:
            yield _text(codes.COMMENT, coverage)
    if eye.side_disputed:
        yield _coded(codes.SIDE_DISPUTED, codes.PRESENT)
    remedy = wording.remedy(document, eye)
    if remedy:
        yield _text(codes.FOLLOW_UP, remedy)


def _image(image: ImageFindings) -> Items:
    quality = codes.GRADED if image.gradable else codes.NOT_GRADED
    yield _coded(codes.IMAGE_QUALITY, quality)
    if image.quality is not None:
        yield _number(codes.USABLE, 100 * image.quality, codes.PERCENT)
    if image.refusal:
        yield _text(codes.REASON, image.refusal.text)
        return
    yield from _findings(image)
    yield _grade(codes.SEVERITY, image_severity(image))
    if image.side_conflict:
        yield _coded(codes.SIDE_CONFLICT, codes.PRESENT)


def _findings(result: EyeResult | ImageFindings) -> Items:
    yield _grade(codes.STAGE, result.stage)
    yield _grade(codes.ZONE, result.zone)
    yield _grade(codes.PLUS, result.plus)
    signs = {codes.AGGRESSIVE: result.aggressive, codes.LASER: result.laser}
    yield from (_grade(name, sign) for name, sign in signs.items() if sign.assessed)
    if result.after_laser:
        yield _coded(codes.TREATED, codes.code_of(result.after_laser))
    if result.possible_laser:
        yield _coded(codes.POSSIBLE_LASER, codes.PRESENT)
    numbers = {
        codes.PROBABILITY: result.rop_probability,
        codes.PLUS_SCORE: result.plus_score,
        codes.PLUS_PROBABILITY: result.plus_probability,
        codes.AGGRESSIVE_PROBABILITY: result.aggressive_probability,
        codes.LASER_PROBABILITY: result.laser_probability,
    }
    yield from (_number(name, value) for name, value in numbers.items() if value is not None)
    if result.vascular:
        yield _number(codes.VASCULAR_SCORE, result.vascular.score)
        yield _number(codes.VASCULAR_PERCENTILE, result.vascular.percentile, codes.PERCENT)
    yield from _extent(result.clock_hours)
    if result.clock_hours_approximate:
        yield _coded(codes.APPROXIMATE, codes.PRESENT)
    if result.shows_rop:
        yield _coded(codes.ROP, codes.PRESENT)


class _Shape(NamedTuple):
    """Something that is marked on an image."""

    name: str
    finding: Code
    graphic_type: str
    points: Sequence[Point]
    items: Items = ()


def _regions(document: ReportDocument, name: str, image: ImageFindings, reference: ImageReference) -> Items:
    source = _image_item(codes.SOURCE, reference, "SELECTED FROM")
    for shape in _shapes(image):
        points = np.array(shape.points, float)
        region = ScoordContentItem(codes.IMAGE_REGION, shape.graphic_type, points, relationship_type=CONTAINS)
        region.ContentSequence = ContentSequence([source])
        finding = _coded(codes.FINDING, shape.finding)
        yield _group(document, f"{name} {shape.name}", codes.REGION, shape.items, finding, region)


def _shapes(image: ImageFindings) -> Iterator[_Shape]:
    outlines = [outline for outline in image.ridge if len(outline) > 1]
    for number, outline in enumerate(outlines, start=1):
        step = math.ceil(len(outline) / _MAX_OUTLINE_POINTS)
        points = outline[::step]
        yield _Shape(f"ridge {number}", codes.RIDGE, "POLYLINE", (*points, points[0]))
    if image.disc:
        yield _Shape("disc", codes.OPTIC_DISC, "CIRCLE", _centre_and_rim(image.disc))
    if image.fovea and min(image.fovea) >= 0:
        yield _Shape("fovea", codes.FOVEA, "POINT", [image.fovea])
    for number, box in enumerate(image.boxes, start=1):
        items = _number(codes.PROBABILITY, box.probability), _text(codes.LABEL, box.label)
        yield _Shape(f"box {number}", codes.BOX, "POLYLINE", (*box.corners, box.top_left), items)


def _centre_and_rim(circle: Circle) -> list[Point]:
    x, y = circle.centre
    return [(x, y), (x + circle.radius, y)]


def _site(side: Laterality | None) -> ContentItem:
    laterality = ((codes.LATERALITY, codes.SIDES[side]),) if side else ()
    return _coded(codes.FINDING_SITE, codes.RETINA, MODIFIES, laterality)


def _grade(name: Code, grade: Grade[Any]) -> ContentItem:
    """Return a grade's estimate, modified by its basis and by every value that is not ruled out."""
    modifiers = [(codes.BASIS, codes.code_of(grade.basis))]
    if grade.assessed:
        modifiers += [(codes.POSSIBLE, codes.code_of(value)) for value in sorted(grade.not_ruled_out, key=rank)]
    return _coded(name, codes.estimate_code(grade), CONTAINS, tuple(modifiers))


@lru_cache(maxsize=1024)  # Most items recur in every image's group, and each is slow to make.
def _coded(
    name: Code, value: Code, relationship: str = CONTAINS, modifiers: tuple[tuple[Code, Code], ...] = ()
) -> ContentItem:
    item = CodeContentItem(_concept(name), _concept(value), relationship)
    if modifiers:
        item.ContentSequence = ContentSequence([_coded(*modifier, MODIFIES) for modifier in modifiers])
    return item


def _text(name: Code, words: str, relationship: str = CONTAINS) -> ContentItem:
    return TextContentItem(_concept(name), wording.one_line(words), relationship)


def _number(name: Code, value: float, unit: Code = codes.NO_UNITS) -> ContentItem:
    return NumContentItem(_concept(name), round(float(value), 4), _concept(unit), relationship_type=CONTAINS)


def _image_item(name: Code, reference: ImageReference, relationship: str = CONTAINS) -> ContentItem:
    uids = reference.sop_class_uid, reference.sop_instance_uid
    return ImageContentItem(_concept(name), *uids, reference.frame, relationship_type=relationship)


def _container(
    name: Code, children: Items, template: str | None = None, relationship: str | None = CONTAINS
) -> ContentItem:
    item = ContainerContentItem(_concept(name), template_id=template, relationship_type=relationship)
    item.ContentSequence = ContentSequence(list(children))
    return item


@lru_cache(maxsize=1024)
def _concept(code: Code) -> CodedConcept:
    return CodedConcept.from_code(code)
