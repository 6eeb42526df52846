"""What became of each row of a roster: it is used, refused with its cause, or put before a person."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date
from enum import StrEnum

from rop_worker.records.birth.roster import Roster
from rop_worker.records.birth.roster_rows import RosterRow, birth_dates, by_infant, disagree
from rop_worker.records.birth.roster_unused import Remark
from rop_worker.text.phone_numbers import has_lost_digits

_TWO_IDS = r"\d\S*\s*(\n|&|;|, | / | and )\s*\S*\d"


class RowOutcome(StrEnum):
    """What became of a line of a roster that is not a heading."""

    USED = "used"
    DOUBTFUL = "doubtful"  # Its infant is enrolled, and a person must look at a cell.
    REFUSED = "refused"  # It may be an infant's, and enrols nobody.
    IGNORED = "ignored"  # A title, a total, an empty cot, a further line of a known infant, or a child over a year old.


@dataclass
class Review:
    """The outcomes of a roster's rows, and all that there is to tell of it."""

    rows: Counter[RowOutcome] = field(default_factory=Counter)
    remarks: list[Remark] = field(default_factory=list)

    @property
    def faults(self) -> list[Remark]:
        """The remarks on what may have lost an infant or its data."""
        return [remark for remark in self.remarks if remark.is_fault]

    def add_lines(self, lines: Iterable[tuple[int | None, int]], outcome: RowOutcome, cause: str) -> None:
        """Count lines that are not used for one cause, and name them in one remark for each sheet."""
        by_sheet: dict[int | None, list[int]] = {}
        for sheet, line in lines:
            by_sheet.setdefault(sheet, []).append(line)
            self.rows[outcome] += 1
        for sheet, numbers in by_sheet.items():
            text = f"{_in_ranges(numbers)}: not used; {cause}"
            self.remarks.append(Remark(sheet, text, is_fault=outcome is RowOutcome.REFUSED))


def review_roster(
    roster: Roster, today: date, unmatched: Sequence[RosterRow] = (), recorded: Collection[str] = ()
) -> Review:
    """Give every row its outcome.

    `unmatched` are the rows whose IDs the ledger could not tell from another infant's. `recorded` are the case-folded
    IDs that have a record.
    """
    review = Review(remarks=list(roster.remarks))
    listed = by_infant(roster.rows)
    unmatched_places = {row.place for row in unmatched}
    infants = {key: _Infant.of(rows, today) for key, rows in listed.items()}
    too_old = []
    for row in roster.rows:
        infant = infants.get((row.id, row.issuer))
        is_enrolled = infant is not None and infant.is_enrolled
        if row.is_too_old(today) and not is_enrolled:
            too_old.append((row.sheet, row.line))
            continue
        faults = _faults(row, infant, today)
        if row.place in unmatched_places:
            faults.append("its patient ID is only like a record's, and the birth date does not confirm it")
            is_enrolled = False
        elif not is_enrolled and not faults:
            faults.append("it has no birth date, gestational age or birth weight")
        if not is_enrolled:
            review.rows[RowOutcome.REFUSED] += 1
            faults = [f"not used; {'; '.join(faults)}"]
        else:
            outcome = RowOutcome.DOUBTFUL if faults else RowOutcome.USED
            review.rows[outcome] += 1
        review.remarks += [Remark(row.sheet, f"line {row.line}: {fault}", is_fault=True) for fault in faults]
    _add_unused_lines(review, roster, today, recorded, too_old)
    return review


def _add_unused_lines(
    review: Review, roster: Roster, today: date, recorded: Collection[str], too_old: list[tuple[int | None, int]]
) -> None:
    """Give an outcome to each line that is on a hidden sheet, in no table, or about no infant under a year old."""
    known = {*recorded, *(row.id for row in roster.rows), *(row.written_id for row in roster.rows)} - {""}
    only_hidden = [(row.sheet, row.line) for row in roster.hidden_rows if row.can_enrol(today) and row.id not in known]
    of_known_infants = list(roster.log_lines)
    unexplained = []
    for stray in roster.strays:
        if stray.is_too_old(today):
            too_old.append((stray.sheet, stray.line))
        elif stray.ids and stray.ids <= known:
            of_known_infants.append((stray.sheet, stray.line))
        else:
            unexplained.append((stray.sheet, stray.line))
    review.add_lines(only_hidden, RowOutcome.REFUSED, "an infant under a year old is on no visible sheet")
    review.add_lines(unexplained, RowOutcome.REFUSED, "it may be an infant's, but no headings fit it")
    review.add_lines(of_known_infants, RowOutcome.IGNORED, "the infant is listed elsewhere, or has a record")
    review.add_lines(too_old, RowOutcome.IGNORED, "born over a year ago")
    review.add_lines(roster.other_lines, RowOutcome.IGNORED, "a title, a note, a total or an empty cot")


@dataclass(frozen=True)
class _Infant:
    """What the rows with one patient ID say together."""

    first: RosterRow
    first_on_sheet: dict[int | None, RosterRow]
    is_enrolled: bool
    rows_disagree: bool
    births: list[date]

    @classmethod
    def of(cls, rows: Sequence[RosterRow], today: date) -> "_Infant":
        is_enrolled = any(row.can_enrol(today) for row in rows)
        first_on_sheet = {row.sheet: row for row in reversed(rows)}
        rows_disagree = disagree([row.entry for row in rows])
        return cls(rows[0], first_on_sheet, is_enrolled, rows_disagree, birth_dates(rows, today))


def _faults(row: RosterRow, infant: _Infant | None, today: date) -> list[str]:
    faults = list(row.entry.faults)
    if row.overflows:
        return faults
    if has_lost_digits(row.cells.get("phone", "")):
        faults.append("its phone number lacks digits; format that column as text, and type it again")
    if row.born and min(row.born) > today:
        faults.append("its birth date is in the future")
    if infant is None:
        return faults
    if re.search(_TWO_IDS, row.id):
        faults.append("its patient ID may be two; give each twin a row of its own")
    above = infant.first_on_sheet[row.sheet]  # A newborn may be renamed from one month's sheet to the next.
    if _differ(above.name, row.name) or _differ(above.sex, row.sex):
        faults.append(
            f"it has the patient ID of line {above.line}, and another name or sex; each twin needs its own ID"
        )
    if infant.rows_disagree and row is not infant.first:
        faults.append(f"it has the patient ID of {infant.first.place}, and the rows with that ID have other values")
    if len(row.born.intersection(infant.births)) > 1:
        faults.append(
            "its birth date is ambiguous, and its column does not settle the order of day and month, so the earliest "
            "within a year is used; write it as year-month-day, or add DD/MM/YYYY or MM/DD/YYYY to the heading"
        )
    return faults


def _differ(one: str, other: str) -> bool:
    return bool(one and other) and one.casefold() != other.casefold()


def _in_ranges(numbers: Sequence[int]) -> str:
    """Name some lines, as in "line 4" or "lines 2-9, 14"."""
    if len(numbers) == 1:
        return f"line {numbers[0]}"
    runs: list[list[int]] = []
    for number in sorted(numbers):
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    spans = []
    for run in runs:
        if len(run) == 1:
            spans.append(str(run[0]))
        else:
            spans.append(f"{run[0]}-{run[-1]}")
    return f"lines {', '.join(spans)}"
