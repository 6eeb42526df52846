"""The course of one import: the order in which its files are taken, and what its exams lack at the end."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
from sqlalchemy.orm import Session

from dicom_node import Header, read_header
from dicom_node.objects.photograph import EncodedPicture
from dicom_node.objects.rewriting import as_file
from rop_clinical import Refusal
from rop_clinical.plurals import count
from rop_worker.files.finding import header_of_file
from rop_worker.files.photographs import time_in_exif
from rop_worker.intake.days import UnknownDayError
from rop_worker.intake.files import BroughtFile, Fate, FileOutcome
from rop_worker.intake.importing.context import ImportContext
from rop_worker.intake.importing.dicom_files import refuse_dicom_file, take_dicom_file
from rop_worker.intake.importing.photographs import PhotographImport
from rop_worker.intake.reader import PictureReader
from rop_worker.intake.whose import Whose, whose_is
from rop_worker.ledger import RECORDS, Action, Exam, Precedence, now
from rop_worker.ledger.work import exam_states
from rop_worker.records.exams.corrections import lock_exams
from rop_worker.records.exams.grouping import ExamKey
from rop_worker.records.exams.opening import FirstImage, open_exam
from rop_worker.records.writer import Actor, locked_exams

_BESIDE_ANOTHER = "it names nobody, and lies among files that name another infant"


@dataclass(frozen=True)
class Imported:
    """What an import did."""

    outcomes: list[FileOutcome]  # In the order of the files.
    exam_ids: list[str]  # Those that have or lack its files, with any that has new images first.


class ImportRun:
    """Takes one import's files. Call `conclude` after `take_all`, even if that has raised an error."""

    def __init__(self, context: ImportContext, reader: PictureReader, files: Sequence[BroughtFile]) -> None:
        self._context = context
        self._files = files
        self._photographs = PhotographImport(context, reader)
        self._outcomes: dict[BroughtFile, FileOutcome] = {}

    def take_all(self) -> None:
        """Store or refuse each file. If one names another infant, only those that name this infant are stored."""
        context = self._context
        names = [file.name for file in self._files]
        headers = _dicom_headers(self._files)
        context.times_in_exif = {file: time_in_exif(file.path) for file in self._files if file not in headers}
        with context.ledger.read() as session:
            owners = {file: whose_is(session, header, context.infant) for file, header in headers.items()}
            awaited = context.missing.awaited_among(session, names)
        context.to_come = dict.fromkeys([*names, *context.options.to_follow])

        for file, header in headers.items():
            if owners[file] is Whose.ANOTHER:
                self._outcomes[file] = refuse_dicom_file(context, file, header)
        is_mixed = any(outcome.is_refused for outcome in self._outcomes.values())
        for file in self._in_order(headers, awaited):
            if file in self._outcomes:
                continue
            if is_mixed and owners.get(file) is not Whose.CHOSEN:
                outcome = FileOutcome(file, Fate.OTHER_INFANT, _BESIDE_ANOTHER, refusal=Refusal.NOT_RECEIVED)
            else:
                outcome = self._take(file, headers.get(file), owners.get(file))
            self._outcomes[file] = outcome
            if outcome.exam_id and not outcome.is_refused:
                context.to_come.pop(file.name, None)

    def conclude(self, actor: Actor) -> Imported:
        """Bring the exams' lists of missing files up to date, and enter in the audit trail who imported what."""
        context = self._context
        outcomes = [self._outcomes[file] for file in self._files if file in self._outcomes]
        # Each has an exam's id once for each of its files.
        with_new_files = [each.exam_id for each in outcomes if each.exam_id and each.fate is not Fate.REPEAT]
        with_any_files = [each.exam_id for each in outcomes if each.exam_id]
        is_complete = context.options.is_complete and len(outcomes) == len(self._files)
        with context.ledger.write(lock=RECORDS) as session:
            counted = context.missing.without_earlier_refusals(session, outcomes)
            # What is missing counts against this folder's new images, and not against earlier visits that it repeats.
            lacking = with_new_files or with_any_files[-1:] or self._exams_of_refused(session, counted)
            exam_ids = list(dict.fromkeys(lacking))
            context.missing.settle(session, counted, exam_ids, {*context.options.earlier_exams, *with_any_files})
            for exam in locked_exams(session, exam_ids):
                new_files = with_new_files.count(exam.id)
                if new_files:
                    actor.audit(session, Action.RECEIVED, f"{count(new_files, 'file')}, imported", exam)
                if is_complete and exam.due_at:
                    exam_states.wait_ended(exam)
            for outcome in outcomes:
                if outcome.is_refused:
                    replace(actor, reason=outcome.why).audit(session, Action.DECLINED, "file", context.infant)
        return Imported(outcomes, list(dict.fromkeys([*exam_ids, *with_any_files])))

    def _in_order(self, headers: Mapping[BroughtFile, Header], awaited: Collection[str]) -> list[BroughtFile]:
        """Return the files in the order in which they are taken.

        1. DICOM files go first, since they say which exam the folder's other files belong to.
        2. Files that an exam awaits go last. If the others are new, this is another visit that uses the same names.
        3. Files that may have only the date of a copy follow those with a better one.
        4. Older files go before newer ones.
        """

        def turn(file: BroughtFile) -> tuple[bool, bool, bool, date]:
            is_photograph = file not in headers
            is_awaited = file.name in awaited
            try:
                dated = self._context.day_of(file)
            except UnknownDayError:
                return is_photograph, is_awaited, True, date.max
            return is_photograph, is_awaited, dated.may_be_too_late, dated.day

        return sorted(self._files, key=turn)

    def _take(self, file: BroughtFile, header: Header | None, whose: Whose | None) -> FileOutcome:
        try:
            if header and whose:
                return take_dicom_file(self._context, file, header, whose)
            return self._photographs.take(file)
        except UnknownDayError as error:
            return FileOutcome(file, Fate.UNDATED, str(error), refusal=Refusal.NOT_RECEIVED)

    def _exams_of_refused(self, session: Session, outcomes: Sequence[FileOutcome]) -> list[str]:
        """Return the id of the exam that is to lack these files, when none of them was kept.

        That may be a new exam with no images. The wrong infant's folder begins no exam, and nor does an undated one.
        """
        context = self._context
        refused = [outcome for outcome in outcomes if outcome.refusal]
        for outcome in refused:
            loss = context.missing.loss_of(session, outcome.file.name)
            if loss and loss.exam_id:
                return [loss.exam_id]
        if not refused or any(outcome.fate in (Fate.OTHER_INFANT, Fate.UNDATED) for outcome in outcomes):
            return []
        latest = context.visits(session).just_imported()
        if latest and context.options.on in (None, latest.day):
            return [latest.id]
        try:
            on = context.day_of(refused[0].file).on
        except UnknownDayError:
            on = None
        return [self._open_empty_exam(session, on).id]

    def _open_empty_exam(self, session: Session, on: date | None) -> Exam:
        """An exam begins from a header, so a blank picture is wrapped to give one. The picture is not stored."""
        context = self._context
        unit = context.infant.unit
        visit = context.visits(session).for_new_photographs(on, None)
        blank = EncodedPicture.of(np.zeros((1, 1, 3), np.uint8))
        header = read_header(as_file(visit.wrap(blank, None, "")))
        key = ExamKey.of(header, "", unit, context.settings.issuer_of(unit))
        first = FirstImage(header, context.missing.sender, Precedence.CURRENT, now())
        return open_exam(session, context.settings, lock_exams(session, key), key, first)


def _dicom_headers(files: Sequence[BroughtFile]) -> dict[BroughtFile, Header]:
    headers = {}
    for file in files:
        header = header_of_file(file.path)
        if header:
            headers[file] = header
    return headers
