"""The patient whom a person names to `rop grade`, for files that do not say whose they are."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from typing import Any

from pydicom import Dataset

from dicom_node import Header
from dicom_node.objects.header import header_of
from rop_clinical.record import Details, DetailsGiven, Fact, Source, conflicts_between, unstored_fact
from rop_worker.intake.whose import add_missing_details
from rop_worker.records.exams.grouping import taken_at
from rop_worker.records.patients.details import check_details
from rop_worker.records.patients.linking import details_in
from rop_worker.text.errors import UserError


@dataclass(frozen=True, repr=False)
class TypedPatient:
    """What was typed. Whatever is empty is left to the files."""

    patient_id: str
    details: Details
    on: date | None  # The day of the exam.

    def check(self, exams: Sequence[Sequence[Header]], today: date) -> None:
        """Raise UserError unless these exams, each given as its DICOM headers, can all be this infant's."""
        headers: list[Header] = []
        patient_ids = set()
        for exam in exams:
            headers += exam
            patient_ids.add(exam[0].patient_id if exam else "")
        is_one_infant = len(patient_ids) == 1 and "" not in patient_ids
        if len(exams) > 1 and (self.on or not is_one_infant):
            raise UserError(f"these files form {len(exams)} exams; to give a patient's details, grade one at a time")
        for header in headers:
            self._check_header(header)
        day = self.on or today
        if day > today:
            raise UserError(f"{day} is in the future")
        taken_days = [taken.date() for taken in map(taken_at, headers) if taken]
        check_details(self.details, min([day, *taken_days]), today)
        if self.details.born and day < self.details.born:
            raise UserError(f"{day} is before the infant's birth")
        if self.on and taken_days and self.on not in taken_days:
            raise UserError(f"the DICOM files are dated {min(taken_days)}; leave out --on")

    def complete(self, dataset: Dataset, today: date) -> Dataset:
        """Give a header those of the ID, the details and the day that it lacks, and return it."""
        dataset.ensure_file_meta()
        header = header_of(dataset)
        if not header.patient_id:
            dataset.add_new("PatientID", "LO", self.patient_id)
        add_missing_details(dataset, header, self.details)
        if taken_at(header) is None:
            dataset.add_new("StudyDate", "DA", f"{self.on or today:%Y%m%d}")
        return dataset

    def as_fact(self, at: datetime) -> Fact[Any]:
        """Return the details as a person's fact, so that their birth data outrank a header's and the roster's."""
        return replace(unstored_fact("", DetailsGiven(self.details), at, number=-1), source=Source.PERSON)

    def _check_header(self, header: Header) -> None:
        differing = sorted(conflicts_between(details_in(header), self.details))
        if self.patient_id and header.patient_id not in ("", self.patient_id):
            raise UserError("the DICOM files name another infant: they give another patient ID")
        if differing:
            raise UserError(f"the DICOM files name another infant: they give another {' and '.join(differing)}")
