"""The findings as a TID 1500 structured report: a measurement group per patient, eye, image and region."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pydicom import Dataset
from pydicom.sr.coding import Code
from pydicom.uid import ComprehensiveSRStorage

from reports import codes, content_items, wording
from reports.content_items import CONTEXT, MODIFIES, Item, coded, container, content_sequence, text
from reports.course import course_of
from reports.filing import encode, file_in_study, references, study_reference
from reports.identity import PRODUCT, Kind, derive_uid
from reports.report import ImageReference, Report
from reports.subject import one_line, subject_of
from rop_clinical import (
    PRELIMINARY_NOTICE,
    Circle,
    EyeResult,
    Grade,
    ImageFindings,
    Laterality,
    Point,
    eye_name,
    image_severity,
    not_assessed_notice,
)

_MAX_OUTLINE_POINTS = 2000  # Graphic Data has a 16-bit length in explicit VR.

Items = Iterable[Item]


def structured_report(report: Report) -> bytes:
    """A Part 10 file. Its content tree has the highest tag, so it follows the header."""
    context = [
        coded(codes.LANGUAGE, codes.ENGLISH, MODIFIES),
        coded(codes.OBSERVER_TYPE, codes.DEVICE, CONTEXT),
        content_items.uid(codes.OBSERVER_UID, derive_uid("device")),
        text(codes.OBSERVER_NAME, PRODUCT, CONTEXT),
        coded(codes.PROCEDURE_REPORTED, codes.PROCEDURE, MODIFIES),
    ]
    return encode(_header(report)) + content_sequence([*context, container(codes.MEASUREMENTS, _groups(report))])


def _header(report: Report) -> Dataset:
    dataset, scheme, title, template = Dataset(), Dataset(), Dataset(), Dataset()
    dataset.SOPClassUID, dataset.Modality = ComprehensiveSRStorage, "SR"
    file_in_study(dataset, report, Kind.SR)
    scheme.CodingSchemeDesignator, scheme.CodingSchemeVersion = codes.SCHEME, codes.SCHEME_VERSION
    scheme.CodingSchemeName = f"{PRODUCT} codes"
    dataset.CodingSchemeIdentificationSequence = [scheme]
    dataset.ReferencedPerformedProcedureStepSequence, dataset.PerformedProcedureCodeSequence = [], []
    if sources := references(report):
        dataset.CurrentRequestedProcedureEvidenceSequence = [study_reference(report, sources)]
    dataset.CompletionFlag, dataset.VerificationFlag, dataset.PreliminaryFlag = "COMPLETE", "UNVERIFIED", "PRELIMINARY"
    title.CodeValue, title.CodingSchemeDesignator, title.CodeMeaning = "126000", "DCM", "Imaging Measurement Report"
    template.MappingResource, template.TemplateIdentifier = "DCMR", "1500"
    dataset.ValueType, dataset.ContinuityOfContent = "CONTAINER", "CONTINUOUS"
    dataset.ConceptNameCodeSequence, dataset.ContentTemplateSequence = [title], [template]
    return dataset


def _groups(report: Report) -> Items:
    yield _group(report, "Patient", codes.PATIENT_RESULT, _patient(report))
    if report.withdrawn:
        return
    names = wording.numbered_images(report.exam)
    for side in (*Laterality, None):
        eye = report.exam.eye(side)
        if eye or side:
            items = [coded(codes.IMAGE_QUALITY, codes.INADEQUATE), text(codes.REASON, "No images")]
            if eye:
                items = [*_eye(eye), text(codes.KEY_IMAGE, f"Image {names[wording.key_image(eye).source]}")]
            yield _group(report, eye_name(side), codes.EYE_RESULT, items, _site(side))
    for image in (image for eye in report.exam.eyes for image in eye.images):
        name, reference = f"Image {names[image.source]}", report.image(image).reference
        source = content_items.image(codes.SOURCE_OF_MEASUREMENT, reference) if reference else None
        yield _group(report, name, codes.IMAGE_RESULT, _image(image), _site(image.laterality), source)
        if reference and image.gradable:
            yield from _regions(report, name, image, reference)


def _group(
    report: Report, name: str, category: Code, items: Items, about: Item | None = None, place: Item | None = None
) -> Item:
    """TID 1410 for a region, and TID 1501 otherwise. `about` is its finding or site, `place` its image or region."""
    rows = [
        text(codes.TRACKING_ID, name, CONTEXT),
        content_items.uid(codes.TRACKING_UID, derive_uid("group", report.id, report.revision, name)),
        coded(codes.CATEGORY, category),
        about,
        text(codes.ALGORITHM_NAME, PRODUCT, MODIFIES),
        text(codes.ALGORITHM_VERSION, one_line(report.model_version) or "unknown", MODIFIES),
        place,
        *sorted(items, key=lambda item: ("NUM", "CODE", "TEXT").index(item.value_type)),
    ]
    return container(codes.GROUP, filter(None, rows), "1410" if category is codes.REGION else "1501")


def _patient(report: Report) -> Items:
    yield _number(codes.REVISION, report.revision)
    yield coded(codes.STATUS, codes.WITHDRAWN if report.withdrawn else codes.CURRENT)
    yield from (text(codes.FLAG, flag) for flag in report.flags if one_line(flag))
    if report.replaces:
        yield text(codes.COMMENT, wording.replacement(report))
    if report.withdrawal is not None:
        yield text(codes.REASON, one_line(report.withdrawal) or "Not given")
        return
    exam = report.exam
    yield coded(codes.PRIORITY, codes.code_of(exam.priority))
    yield _grade(codes.SEVERITY, exam.severity)
    yield text(codes.FOLLOW_UP, exam.advice)
    yield text(codes.GUIDELINE, exam.guideline)
    if course := course_of(report):
        yield from (text(codes.WORSENING, line) for line in course.worse)
        yield from (text(codes.LATER_EXAM, line) for line in course.overtaken)
        yield from (text(codes.EARLIER_LASER, line) for line in course.treated_before)
    yield from (text(codes.REASON, reason.text) for reason in exam.reasons)
    yield from (text(codes.COMMENT, notice) for notice in (not_assessed_notice(exam), PRELIMINARY_NOTICE))
    if report.birth.gestational_age:
        yield _number(codes.GESTATION, report.birth.gestational_age.days, codes.DAYS)
    if report.birth.weight_grams:
        yield _number(codes.BIRTH_WEIGHT, report.birth.weight_grams, codes.GRAMS)
    if age := subject_of(report).postmenstrual_age:
        yield _number(codes.POSTMENSTRUAL_AGE, age.days, codes.DAYS)


def _eye(eye: EyeResult) -> Items:
    yield from _findings(eye)
    yield _grade(codes.SEVERITY, eye.severity)
    yield _grade(codes.ETROP, eye.etrop)
    yield _number(codes.VIEWS, eye.distinct_views)
    yield coded(codes.IMAGE_QUALITY, codes.INADEQUATE if eye.gaps else codes.ADEQUATE)
    if eye.gaps:
        yield text(codes.FOLLOW_UP, wording.retake(eye))


def _image(image: ImageFindings) -> Items:
    yield coded(codes.IMAGE_QUALITY, codes.GRADED if image.gradable else codes.NOT_GRADED)
    if image.quality is not None:
        yield _number(codes.USABLE, 100 * image.quality, codes.PERCENT)
    if image.refusal:
        yield text(codes.REASON, image.refusal.text)
        return
    yield from _findings(image)
    yield _grade(codes.SEVERITY, image_severity(image))
    if image.side_conflict:
        yield coded(codes.SIDE_CONFLICT, codes.PRESENT)


def _findings(result: EyeResult | ImageFindings) -> Items:
    yield _grade(codes.STAGE, result.stage)
    yield _grade(codes.ZONE, result.zone)
    yield _grade(codes.PLUS, result.plus)
    signs = {codes.AGGRESSIVE: result.aggressive, codes.LASER: result.laser}
    yield from (_grade(name, sign) for name, sign in signs.items() if sign.assessed)
    if result.after_laser:
        yield coded(codes.TREATED, codes.code_of(result.after_laser))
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
    if result.clock_hours:
        yield _number(codes.EXTENT, len(result.clock_hours))
        yield text(codes.CLOCK_HOURS, ", ".join(map(str, sorted(result.clock_hours))))
    if result.clock_hours_approximate:
        yield coded(codes.APPROXIMATE, codes.PRESENT)
    if result.shows_rop and not result.after_laser:  # In a treated eye it may be what treatment left.
        yield coded(codes.ROP, codes.PRESENT)


def _regions(report: Report, name: str, image: ImageFindings, reference: ImageReference) -> Items:
    source = content_items.image(codes.SOURCE, reference, "SELECTED FROM")
    for part, finding, shape, points, items in _shapes(image):
        region = content_items.region(codes.IMAGE_REGION, shape, points, source)
        yield _group(report, f"{name} {part}", codes.REGION, items, coded(codes.FINDING, finding), region)


def _shapes(image: ImageFindings) -> Iterator[tuple[str, Code, str, Sequence[Point], Items]]:
    for number, outline in enumerate((outline for outline in image.ridge if len(outline) > 1), 1):
        points = outline[:: -(-len(outline) // _MAX_OUTLINE_POINTS)]
        yield f"ridge {number}", codes.RIDGE, "POLYLINE", (*points, points[0]), ()
    if image.disc:
        yield "disc", codes.OPTIC_DISC, "CIRCLE", _centre_and_rim(image.disc), ()
    if image.fovea and min(image.fovea) >= 0:
        yield "fovea", codes.FOVEA, "POINT", [image.fovea], ()
    for number, box in enumerate(image.boxes, 1):
        items = _number(codes.PROBABILITY, box.probability), text(codes.LABEL, box.label)
        yield f"box {number}", codes.BOX, "POLYLINE", (*box.corners, box.top_left), items


def _centre_and_rim(circle: Circle) -> list[Point]:
    return [circle.centre, (circle.centre[0] + circle.radius, circle.centre[1])]


def _site(side: Laterality | None) -> Item:
    laterality = [coded(codes.LATERALITY, codes.SIDES[side], MODIFIES)] if side else []
    return coded(codes.FINDING_SITE, codes.RETINA, MODIFIES, laterality)


def _grade(name: Code, grade: Grade[Any]) -> Item:
    """The estimate, modified by its basis and by every value that is possible."""
    value = codes.UNDETERMINED if grade.estimate is None else codes.code_of(grade.estimate)
    modifiers = [(codes.BASIS, grade.basis), *((codes.POSSIBLE, other) for other in grade.ordered if grade.assessed)]
    return coded(name, value, children=[coded(n, codes.code_of(other), MODIFIES) for n, other in modifiers])


def _number(name: Code, value: float, unit: Code = codes.NO_UNITS) -> Item:
    return content_items.number(name, value, unit)
