"""One row of a roster, and what its cells say of an infant."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property

from rop_clinical import Age
from rop_clinical.record import Admitted, Discharged, Guardian, Place
from rop_worker.records.birth.dates import OLDEST_LISTED
from rop_worker.records.birth.measured import Measured, weight_measured
from rop_worker.records.birth.values import gestation_of, read_gestation, read_weight
from rop_worker.records.care.guardians import LONGEST_VALUE, language_code
from rop_worker.records.patients.identity import LONGEST_IDENTIFIER
from rop_worker.text.phone_numbers import is_phone_number

_OF_GUARDIAN = ("guardian", "phone", "language")
_SEXES = {"M": ("m", "male", "boy"), "F": ("f", "female", "girl"), "O": ("o", "other")}
_AT_HOME = r"\b(home|out-?patients?|opd)\b"
_HAS_LEFT = r"^(discharged?|d/c|dc|transferred|transfer (to|out))\b"
_APOSTROPHES = "'\N{RIGHT SINGLE QUOTATION MARK}"
_MONTH = "(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
ID_AS_DATE = (
    r"((19|20)\d\d-[01]\d-[0-3]\d|[0-3]?\d[/.][0-3]?\d[/.](19|20)\d\d)( \d\d?:\d\d.*)?"
    rf"|\d\d?[- ]{_MONTH}([- ]\d{{2,4}})?|{_MONTH}-\d\d"
)
_RETYPE = "format that column as text, and type it again"


@dataclass(frozen=True)
class RosterEntry:
    """What can be read of one row."""

    place: str
    gestational_age: Age | None
    weight_grams: int | None
    born: frozenset[date]  # Every reading of its birth date that its column allows.
    faults: tuple[str, ...]


@dataclass(frozen=True)
class RosterRow:
    """A row under a roster's headings."""

    sheet: int | None  # Counted from 1. None in a file that has only one.
    line: int
    cells: Mapping[str, str]  # By the column's key, without the blank ones.
    born: frozenset[date]
    weight_unit: str | None
    overflows: bool

    @property
    def place(self) -> str:
        """Where the row is, as in "line 4" or "line 4 of sheet 2"."""
        if self.sheet:
            return f"line {self.line} of sheet {self.sheet}"
        return f"line {self.line}"

    @cached_property
    def patient_id(self) -> str:
        """The ID without what a spreadsheet has added. Empty if there is none, or it is beyond repair."""
        try:
            return self._read_id()
        except ValueError:
            return ""

    @property
    def id(self) -> str:
        """The patient ID, case-folded for matching."""
        return self.patient_id.casefold()

    @property
    def written_id(self) -> str:
        """The cell itself, case-folded. A hospital's real IDs may look as if a spreadsheet had changed them."""
        return self.cells.get("id", "").casefold()

    @property
    def issuer(self) -> str:
        """The ID's issuer, case-folded for matching."""
        return self.cells.get("issuer", "").casefold()

    @property
    def name(self) -> str:
        """The infant's name, as `Family^Given` if the roster tells the two apart. It is empty if letters were lost."""
        family = self.cells.get("family", "")
        given = self.cells.get("given", "")
        whole = self.cells.get("name", "")
        name = whole or given
        if family:
            name = f"{family}^{given or whole}".rstrip("^")
        if "\N{REPLACEMENT CHARACTER}" in name:
            return ""
        return " ".join(name.split())

    @property
    def sex(self) -> str:
        """The infant's sex as M, F or O, or empty if it is not given."""
        return next((sex for sex, words in _SEXES.items() if self.cells.get("sex", "").casefold() in words), "")

    @property
    def move(self) -> Admitted | Discharged | None:
        """Where the row says that the infant is."""
        cells = [self.cells.get(column, "").removesuffix(".0") for column in ("ward", "cot")]
        if any(re.search(_AT_HOME, cell, re.IGNORECASE) for cell in cells):
            return Discharged(Place.HOME)
        if any(re.search(_HAS_LEFT, cell, re.IGNORECASE) for cell in cells):
            return Discharged()
        location = " ".join(" ".join(cells).split())
        if not location:
            return None
        return Admitted(location[:LONGEST_VALUE])

    @property
    def guardian(self) -> Guardian:
        """What the row says of the guardian, without a name that lost letters or a number that lost digits."""
        name, phone, language = (self.cells.get(column, "")[:LONGEST_VALUE] for column in _OF_GUARDIAN)
        if re.search(r"[\d\N{REPLACEMENT CHARACTER}]", name):  # A column "Mother" may hold her patient ID.
            name = ""
        if not is_phone_number(phone):
            phone = ""
        return Guardian(
            " ".join(name.split()) or None, phone.removesuffix(".0") or None, language_code(language) or None
        )

    @cached_property
    def entry(self) -> RosterEntry:
        """The row's birth data, with a fault for each cell that cannot be read."""
        if self.overflows:
            return RosterEntry(self.place, None, None, frozenset(), ("it has more cells than there are columns",))
        faults = []
        gestation = None
        weight = None
        try:
            self._read_id()
        except ValueError as error:
            faults.append(str(error))
        try:
            gestation = self._gestation()
        except ValueError as error:
            faults.append(str(error))
        try:
            weight = self._weight()
        except ValueError as error:
            faults.append(str(error))
        if "born" in self.cells and not self.born:
            faults.append("the birth date cannot be read; write it as year-month-day")
        return RosterEntry(self.place, gestation, weight, self.born, tuple(faults))

    def is_too_old(self, today: date) -> bool:
        """Whether it was born over a year ago, however the date is read."""
        past = [day for day in self.entry.born if day <= today]
        return bool(past) and max(past) < today - OLDEST_LISTED

    def can_enrol(self, today: date) -> bool:
        """Whether it has an ID and some birth data, and may be under a year old."""
        entry = self.entry
        has_birth_data = entry.gestational_age or entry.weight_grams or any(day <= today for day in entry.born)
        return bool(self.id and has_birth_data) and not self.is_too_old(today)

    def _read_id(self) -> str:
        written = self.cells.get("id", "")
        as_text = re.fullmatch(rf'="(.*)"|[{_APOSTROPHES}](.*?)[{_APOSTROPHES}]?', written)
        if as_text:
            written = (as_text[1] or as_text[2] or "").strip()
        if not written:
            raise ValueError("it has no patient ID")
        if len(written) > LONGEST_IDENTIFIER:
            raise ValueError(f"its patient ID has over {LONGEST_IDENTIFIER} characters")
        if as_text:
            return written
        if re.fullmatch(r"#+|#[A-Z/0]+[!?]|=.*", written):
            raise ValueError(f"its patient ID is a spreadsheet's formula or error; {_RETYPE}")
        if re.fullmatch(ID_AS_DATE, written):
            raise ValueError(f"a spreadsheet has turned its patient ID into a date; {_RETYPE}")
        if re.fullmatch(r"\d[eE]\+\d+|\d[.,]\d+[eE]\+?\d+", written):
            raise ValueError(f"a spreadsheet has rounded its patient ID; {_RETYPE}")
        # Real IDs have points and spaces between their digits, so those stay.
        number = re.fullmatch(rf"([1-9]\d{{0,2}}(?:[,{_APOSTROPHES}]\d{{3}})+|\d+)(?:[.,]00?)?", written)
        if number:
            return re.sub(r"\D", "", number[1])
        return written

    def _weight(self) -> int | None:
        text = self.cells.get("weight")
        if text is None:
            return None
        # The cell must name these units itself, since under a heading alone 2.3 may be 2 lb 3 oz.
        if re.search("lb|pound|oz|ounce", text, re.IGNORECASE):
            return weight_measured(Measured(code="", text=text, unit=""))
        return read_weight(text, self.weight_unit)

    def _gestation(self) -> Age | None:
        weeks, days = (re.sub(r"[.,]0+$", "", self.cells.get(name, "")) for name in ("gestation", "days"))
        if re.fullmatch(r"\d{3}", days) and not weeks:
            return gestation_of(int(days))
        if days:
            return read_gestation(f"{weeks}+{days}")
        if weeks:
            return read_gestation(weeks)
        return None


def as_number(patient_id: str) -> str:
    """Return an ID without what a spreadsheet may change: leading zeros, thousands marks and a decimal zero."""
    match = re.fullmatch(r"(\d{1,3}(?:[., ]\d{3})+|\d+)(?:[.,]00?)?", patient_id)
    if match is None:
        return patient_id
    return re.sub(r"\D", "", match[1]).lstrip("0")


def disagree(entries: Sequence[RosterEntry]) -> bool:
    """Whether the entries contradict each other on gestation, weight or birth date."""
    gestations = {entry.gestational_age for entry in entries} - {None}
    weights = {entry.weight_grams for entry in entries} - {None}
    dates = [entry.born for entry in entries if entry.born]
    have_no_date_in_common = bool(dates) and not frozenset.intersection(*dates)
    return len(gestations) > 1 or len(weights) > 1 or have_no_date_in_common


def by_infant(rows: Sequence[RosterRow]) -> dict[tuple[str, str], list[RosterRow]]:
    """Group the rows that have an ID by that ID and its issuer."""
    listed: dict[tuple[str, str], list[RosterRow]] = {}
    for row in rows:
        if row.id:
            listed.setdefault((row.id, row.issuer), []).append(row)
    return listed


def birth_dates(rows: Sequence[RosterRow], today: date) -> list[date]:
    """Return the past days on which one infant's rows may say that it was born. One row can settle another's date."""
    readings = [row.entry.born for row in rows if row.entry.born]
    if not readings:
        return []
    days = frozenset.intersection(*readings) or frozenset.union(*readings)
    return sorted(day for day in days if day <= today)
