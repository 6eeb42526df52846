"""The findings as a TID 1500 structured report: a measurement group per patient, eye, image and region."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from highdicom import sr
from highdicom.coding_schemes import CodingSchemeIdentificationItem
from pydicom import Dataset
from pydicom.sr.coding import Code
from pydicom.uid import SecondaryCaptureImageStorage

from reports import codes, wording
from reports.course import course_of
from reports.filing import file_in_study, references, study_reference
from reports.identity import PRODUCT, Kind, derive_uid, instance_uid, series_uid
from reports.report import ImageReference, Report
from reports.subject import one_line, subject_of
from rop_clinical import (
    NOT_ASSESSED_NOTICE,
    PRELIMINARY_NOTICE,
    Circle,
    EyeResult,
    Grade,
    ImageFindings,
    Laterality,
    Point,
    eye_name,
    image_severity,
)

_MAX_OUTLINE_POINTS = 2000  # Graphic Data has a 16-bit length in explicit VR.
_BLANK = ("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID")

Items = Iterable[sr.ContentItem]


def structured_report(report: Report) -> Dataset:
    device = sr.DeviceObserverIdentifyingAttributes(uid=derive_uid("device"), name=PRODUCT)
    observer = sr.ObserverContext(sr.CodedConcept.from_code(codes.DEVICE), device)
    patient, *others = _groups(report)
    content = sr.MeasurementReport(
        observation_context=sr.ObservationContext(observer_device_context=observer),
        procedure_reported=codes.PROCEDURE,
        imaging_measurements=[patient],
    )
    dataset = sr.ComprehensiveSR(
        evidence=[_blank_evidence()],
        content=content,
        series_instance_uid=series_uid(report.id, report.revision, Kind.SR),
        series_number=1,
        sop_instance_uid=instance_uid(report.id, report.revision, Kind.SR),
        instance_number=1,
        is_complete=True,
        record_evidence=False,
        coding_schemes=[CodingSchemeIdentificationItem(codes.SCHEME, f"{PRODUCT} codes", codes.SCHEME_VERSION)],
    )
    # Added afterwards: the constructor copies and searches its whole tree, which would double the time taken.
    dataset.ContentSequence[-1].ContentSequence.extend([group[0] for group in others])
    if sources := references(report):
        dataset.CurrentRequestedProcedureEvidenceSequence = [study_reference(report, sources)]
    dataset.pop("ContributingEquipmentSequence", None)  # It holds the time of day, which a retry would change.
    file_in_study(dataset, report, Kind.SR)
    return dataset


def _blank_evidence() -> Dataset:
    """highdicom copies the patient from its evidence, and refuses much that cameras write. Filing sets it instead."""
    dataset = Dataset()
    for keyword in (*_BLANK, "StudyDate", "StudyTime"):
        setattr(dataset, keyword, None)
    dataset.StudyInstanceUID = dataset.SeriesInstanceUID = dataset.SOPInstanceUID = derive_uid("blank")
    dataset.SOPClassUID = SecondaryCaptureImageStorage
    return dataset


def _groups(report: Report) -> Iterator[Any]:
    yield _group(report, "Patient", codes.PATIENT_RESULT, _patient(report))
    if report.withdrawn:
        return
    names = wording.numbered_images(report.exam)
    for side in (*Laterality, None):
        eye = report.exam.eye(side)
        if eye or side:
            items = [_coded(codes.IMAGE_QUALITY, codes.INADEQUATE), _text(codes.REASON, "No images")]
            if eye:
                items = [*_eye(eye), _text(codes.KEY_IMAGE, f"Image {names[wording.key_image(eye).source]}")]
            yield _group(report, eye_name(side), codes.EYE_RESULT, items, finding_sites=_site(side))
    for image in (image for eye in report.exam.eyes for image in eye.images):
        name, reference = f"Image {names[image.source]}", report.image(image).reference
        sources = [sr.SourceImageForMeasurementGroup(*_pointer(reference))] if reference else None
        site = _site(image.laterality)
        yield _group(report, name, codes.IMAGE_RESULT, _image(image), finding_sites=site, source_images=sources)
        if reference and image.gradable:
            yield from _regions(report, name, image, reference)


def _group(report: Report, name: str, category: Code, items: Items, **more: Any) -> Any:
    planar = "referenced_region" in more
    template = sr.PlanarROIMeasurementsAndQualitativeEvaluations if planar else sr.MeasurementsAndQualitativeEvaluations
    group = template(
        tracking_identifier=sr.TrackingIdentifier(derive_uid("group", report.id, report.revision, name), name),
        finding_category=category,
        algorithm_id=sr.AlgorithmIdentification(PRODUCT, one_line(report.model_version) or "unknown"),
        **more,
    )
    # The template takes neither text nor modifiers as arguments, though TID 1501 allows both.
    group[0].ContentSequence.extend(sorted(items, key=lambda item: ("NUM", "CODE", "TEXT").index(item.ValueType)))
    return group


def _patient(report: Report) -> Items:
    yield _number(codes.REVISION, report.revision)
    yield _coded(codes.STATUS, codes.WITHDRAWN if report.withdrawn else codes.CURRENT)
    yield from (_text(codes.FLAG, flag) for flag in report.flags if one_line(flag))
    if report.replaces:
        yield _text(codes.COMMENT, wording.replacement(report))
    if report.withdrawal is not None:
        yield _text(codes.REASON, one_line(report.withdrawal) or "Not given")
        return
    exam = report.exam
    yield _coded(codes.PRIORITY, codes.code_of(exam.priority))
    yield _grade(codes.SEVERITY, exam.severity)
    yield _text(codes.FOLLOW_UP, exam.advice)
    yield _text(codes.GUIDELINE, exam.guideline)
    if course := course_of(report):
        yield from (_text(codes.WORSENING, line) for line in course.worse)
        yield from (_text(codes.LATER_EXAM, line) for line in course.overtaken)
    yield from (_text(codes.REASON, reason.text) for reason in exam.reasons)
    yield from (_text(codes.COMMENT, notice) for notice in (NOT_ASSESSED_NOTICE, PRELIMINARY_NOTICE))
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
    yield _coded(codes.IMAGE_QUALITY, codes.INADEQUATE if eye.gaps else codes.ADEQUATE)
    if eye.gaps:
        yield _text(codes.FOLLOW_UP, wording.retake(eye))


def _image(image: ImageFindings) -> Items:
    yield _coded(codes.IMAGE_QUALITY, codes.GRADED if image.gradable else codes.NOT_GRADED)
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
    if result.rop_probability is not None:
        yield _number(codes.PROBABILITY, result.rop_probability)
    if result.vascular:
        yield _number(codes.VASCULAR_SCORE, result.vascular.score)
        yield _number(codes.VASCULAR_PERCENTILE, result.vascular.percentile, codes.PERCENT)
    if result.clock_hours:
        yield _number(codes.EXTENT, len(result.clock_hours))
        yield _text(codes.CLOCK_HOURS, ", ".join(map(str, sorted(result.clock_hours))))
    if result.clock_hours_approximate:
        yield _coded(codes.APPROXIMATE, codes.PRESENT)
    if result.shows_rop:
        yield _coded(codes.ROP, codes.PRESENT)


def _regions(report: Report, name: str, image: ImageFindings, reference: ImageReference) -> Iterator[Any]:
    shapes: list[tuple[str, Code, str, Sequence[Point]]] = []
    for number, outline in enumerate((outline for outline in image.ridge if len(outline) > 1), 1):
        points = outline[:: -(-len(outline) // _MAX_OUTLINE_POINTS)]
        shapes.append((f"ridge {number}", codes.RIDGE, "POLYLINE", (*points, points[0])))
    if image.disc:
        shapes.append(("disc", codes.OPTIC_DISC, "CIRCLE", _centre_and_rim(image.disc)))
    if image.fovea and min(image.fovea) >= 0:
        shapes.append(("fovea", codes.FOVEA, "POINT", [image.fovea]))
    for part, finding, shape, vertices in shapes:
        region = sr.ImageRegion(shape, np.array(vertices, float), sr.SourceImageForRegion(*_pointer(reference)))
        yield _group(report, f"{name} {part}", codes.REGION, [], finding_type=finding, referenced_region=region)
    for number, box in enumerate(image.boxes, 1):
        corners = np.array([*box.corners, box.top_left], float)
        region = sr.ImageRegion("POLYLINE", corners, sr.SourceImageForRegion(*_pointer(reference)))
        items = [_number(codes.PROBABILITY, box.probability), _text(codes.LABEL, box.label)]
        yield _group(
            report, f"{name} box {number}", codes.REGION, items, finding_type=codes.BOX, referenced_region=region
        )


def _centre_and_rim(circle: Circle) -> list[Point]:
    return [circle.centre, (circle.centre[0] + circle.radius, circle.centre[1])]


def _pointer(reference: ImageReference) -> tuple[str, str, list[int] | None]:
    return reference.sop_class_uid, reference.sop_instance_uid, [reference.frame] if reference.frame else None


def _site(side: Laterality | None) -> list[sr.FindingSite]:
    return [sr.FindingSite(codes.RETINA, codes.SIDES[side] if side else None)]


def _grade(name: Code, grade: Grade[Any]) -> sr.ContentItem:
    """The estimate, modified by its basis and by every value that is possible."""
    item = _coded(name, codes.UNDETERMINED if grade.estimate is None else codes.code_of(grade.estimate))
    modifiers = [(codes.BASIS, grade.basis), *((codes.POSSIBLE, value) for value in grade.ordered if grade.assessed)]
    item.ContentSequence = sr.ContentSequence([_modifier(n, codes.code_of(value)) for n, value in modifiers])
    return item


@cache
def _modifier(name: Code, value: Code) -> sr.ContentItem:
    """Shared and never changed: a few distinct ones make up a third of the tree, and each is slow to build."""
    return sr.CodeContentItem(name, value, "HAS CONCEPT MOD")


def _coded(name: Code, value: Code) -> sr.ContentItem:
    return sr.CodeContentItem(name, value, "CONTAINS")


def _text(name: Code, text: str) -> sr.ContentItem:
    return sr.TextContentItem(name, one_line(text), "CONTAINS")


def _number(name: Code, value: float, unit: Code = codes.NO_UNITS) -> sr.ContentItem:
    return sr.NumContentItem(name, round(float(value), 4), unit, relationship_type="CONTAINS")
