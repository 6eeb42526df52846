"""The ward's roster, as CSV or XLSX. No message holds anything from it but line numbers."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from rop_clinical import Age
from rop_clinical.record import Admitted, Discharged, Guardian, Place
from rop_worker.errors import UserError
from rop_worker.records.birth.values import UNITS, gestation_of, read_dates, read_gestation, read_weight
from rop_worker.records.guardians import LONGEST_VALUE, has_lost_digits, is_phone_number, language_code
from rop_worker.spreadsheets import find_header, letters, readings

_MAX_MEGABYTES = 20
_BLANKS = ("", "-", "?", "n/a", "na", "#n/a", "null", "none", "unknown")
_SUMS = ("total", "totals", "grand total", "sum", "mean", "average")  # In the ID column, these name no infant.
_NAMES = ("name", "family", "given", "guardian")  # Kept as written: NFKC would respell Thai.
_OF_GUARDIAN = ("guardian", "phone", "language")
_SEXES = {"M": ("m", "male", "boy"), "F": ("f", "female", "girl"), "O": ("o", "other")}
_UNIT = rf"(in)?({'|'.join(UNITS)})?"
_GA = r"(ga|gest|gestation|gestage|gestationalage)"
_CARER = r"(guardian|parent|parentguardian|parentorguardian|mother|father|carer|nextofkin)s?"
_PHONE = r"(contact|home)?(phone|telephone|tel|mobile|mobilephone|cell|cellphone)(no|number)?"
_AT_HOME = r"\b(home|out-?patients?|opd)\b"
_HAS_LEFT = r"^(discharged?|d/c|dc|transferred|transfer (to|out))\b"
_OF_PLACE = {"ward", "cot"}
# Beside a column that says "at birth", a bare "GA" is today's.
_GESTATIONS = (rf"(birth{_GA}|{_GA}atbirth)", rf"(birth)?{_GA}(atbirth)?")
# By the letters of a column's name. A pattern counts only if no column has an earlier one.
_COLUMNS = {
    "id": (r"(patient|pat|pt|infant|baby|hospital|(medical)?record)(id|no|number)|mrn", r"id|patient"),
    "issuer": (r"issuer(ofpatientid)?",),
    "name": (r"(patient|infant|baby)s?(full)?name|nameof(the)?(patient|infant|baby)", r"(full)?name"),
    "family": (r"(patient|infant|baby)?s?((family|last)name|surname)",),
    "given": (r"(patient|infant|baby)?s?((given|first)names?|forenames?)",),
    "sex": (r"(patient|infant|baby)?s?(sex|gender)",),
    "born": (r"(patient)?(birthdate|dateofbirth)|dob|born",),
    "gestation": tuple(rf"{name}(in)?((weeks?|wks?|w)(days?|d)?)?" for name in _GESTATIONS),
    "days": (*(rf"{name}(in)?(days?|d)" for name in _GESTATIONS), r"days"),
    "weight": (rf"(birthweight|birthwt|bw|bwt|weightatbirth){_UNIT}", rf"(weight|wt){_UNIT}"),
    "ward": (r"(current)?(ward|location)(and(cot|bed)|cot|bed)?",),
    "cot": (r"(cot|bed|bedspace)(no|number)?|incubator(no|number)",),
    "guardian": (rf"{_CARER}(name)?|nameof(the)?{_CARER}",),
    "phone": (rf"{_CARER}{_PHONE}", rf"{_PHONE}|contact(no|number)"),
    "language": (rf"({_CARER}|preferred|primary|home)?language",),
}


@dataclass(frozen=True)
class Entry:
    """What can be read of one row."""

    line: int
    gestational_age: Age | None
    weight_grams: int | None
    born: frozenset[date]  # Every reading of its birth date.
    faults: tuple[str, ...]


@dataclass(frozen=True)
class Row:
    line: int
    cells: Mapping[str, str]  # By the keys of `_COLUMNS`, without the blank ones.
    weight_unit: str | None
    overflows: bool

    @property
    def id(self) -> str:
        """The patient ID, case-folded for matching."""
        return self.cells.get("id", "").casefold()

    @property
    def issuer(self) -> str:
        """The ID's issuer, case-folded for matching."""
        return self.cells.get("issuer", "").casefold()

    @property
    def name(self) -> str:
        """In DICOM's form, `Family^Given`, if the roster tells the two apart. Empty if its encoding lost letters."""
        family, given, whole = (self.cells.get(column, "") for column in ("family", "given", "name"))
        name = f"{family}^{given or whole}".rstrip("^") if family else whole or given
        return "" if "\N{REPLACEMENT CHARACTER}" in name else " ".join(name.split())

    @property
    def sex(self) -> str:
        """M, F, O or empty."""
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
        return Admitted(location[:LONGEST_VALUE]) if location else None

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

    def read(self) -> Entry:
        """The row's birth data, with a fault for each cell that cannot be read."""
        if self.overflows:
            return Entry(self.line, None, None, frozenset(), ("it has more cells than there are columns",))
        faults = [] if self.id else ["it has no patient ID"]
        gestation, weight, born = None, None, frozenset[date]()
        try:
            gestation = self._gestation()
        except ValueError as error:
            faults.append(str(error))
        try:
            weight = read_weight(self.cells["weight"], self.weight_unit) if "weight" in self.cells else None
        except ValueError as error:
            faults.append(str(error))
        try:
            born = read_dates(self.cells["born"]) if "born" in self.cells else born
        except ValueError as error:
            faults.append(str(error))
        return Entry(self.line, gestation, weight, born, tuple(faults))

    def _gestation(self) -> Age | None:
        weeks, days = (re.sub(r"[.,]0+$", "", self.cells.get(name, "")) for name in ("gestation", "days"))
        if re.fullmatch(r"\d{3}", days) and not weeks:
            return gestation_of(int(days))
        return read_gestation(f"{weeks}+{days}" if days else weeks) if weeks or days else None


def read_roster(path: Path) -> list[Row]:
    """The rows under the line of column names. Raises UserError if the file cannot be read."""
    # Another code page costs only the names that are not ASCII.
    found = find_header(readings(path, errors="replace", name="the roster", max_megabytes=_MAX_MEGABYTES), _columns)
    if found:
        titles, columns, lines = found
        return list(_rows(lines, titles, columns))
    raise UserError(
        "the roster has no line that names a patient ID column and a gestational age or birth weight column; "
        "check the columns' names"
    )


def roster_faults(rows: Sequence[Row]) -> Iterator[str]:
    """What is wrong with the rows, each by its line."""
    first: dict[tuple[str, str], Entry] = {}
    for row in rows:
        entry = row.read()
        yield from (f"line {row.line}: {fault}" for fault in entry.faults)
        if has_lost_digits(row.cells.get("phone", "")) and not row.overflows:
            yield f"line {row.line}: its phone number lacks digits; format that column as text, and type it again"
        if row.id and disagree([first.setdefault((row.id, row.issuer), entry), entry]):
            yield f"line {row.line}: it has the patient ID of line {first[row.id, row.issuer].line}, with other values"


def disagree(entries: Sequence[Entry]) -> bool:
    """Whether the entries contradict each other on gestation, weight or birth date."""
    gestations, weights = {entry.gestational_age for entry in entries}, {entry.weight_grams for entry in entries}
    dates = [entry.born for entry in entries if entry.born]
    return (
        len(gestations - {None}) > 1 or len(weights - {None}) > 1 or bool(dates and not frozenset.intersection(*dates))
    )


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip()


def _letters(title: str) -> str:
    return letters(_plain(title))


def _columns(titles: Sequence[str]) -> dict[str, int]:
    """Empty unless this is the line of column names."""
    found = {}
    for name, patterns in _COLUMNS.items():
        matches = (
            [n for n, title in enumerate(titles) if re.fullmatch(pattern, _letters(title))] for pattern in patterns
        )
        if places := next(filter(None, matches), None):
            found[name] = places
    days = found["days"][0] if "days" in found else None
    if days is not None and _letters(titles[days]) == "days" and days - 1 not in found.get("gestation", ()):
        del found["days"]  # Away from the weeks, it may be days of life.
    if "id" not in found or not found.keys() & {"gestation", "days", "weight"}:
        return {}
    if len(found["id"]) > 1:
        exact = [place for place in found["id"] if _letters(titles[place]) == "patientid"]
        if not exact:
            raise UserError("the roster has several columns of IDs; name the one that the camera sends Patient ID")
        found["id"] = exact
    return {name: places[0] for name, places in found.items()}


def _rows(lines: Iterator[tuple[int, list[str]]], titles: list[str], columns: dict[str, int]) -> Iterator[Row]:
    unit = None
    if "weight" in columns:
        named = re.search(rf"({'|'.join(UNITS)})$", _letters(titles[columns["weight"]]))
        unit = UNITS[named[1]] if named else None
    for line, cells in lines:
        values = {name: cells[place] for name, place in columns.items() if place < len(cells)}
        values = {name: value if name in _NAMES else _plain(value) for name, value in values.items()}
        values = {name: value for name, value in values.items() if value.casefold() not in _BLANKS}
        is_empty_cot = values.keys() <= _OF_PLACE
        if not is_empty_cot and cells != titles and values.get("id", "").casefold() not in _SUMS:
            yield Row(line, values, unit, overflows=any(cells[len(titles) :]))
