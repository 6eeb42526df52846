"""Which column of a roster holds what, by headings that may carry hints and take two rows."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from rop_worker.files.spreadsheets import cell_at, letters
from rop_worker.records.birth.dates import without_order_hint
from rop_worker.records.birth.values import UNITS

_UNIT = rf"(in)?({'|'.join(UNITS)})?"
_GA = r"(ga|gest|gestation|gestage|gestationalage)"
_CARER = r"(guardian|parent|parentguardian|parentorguardian|mother|father|carer|nextofkin)s?"
_PHONE = r"(contact|home)?(phone|telephone|tel|mobile|mobilephone|cell|cellphone)(no|number)?"
# Beside a column that says "at birth", a bare "GA" is today's.
_GESTATIONS = (rf"(birth{_GA}|{_GA}atbirth)", rf"(birth)?{_GA}(atbirth)?")
# By the letters of a column's name. A pattern counts only if no column has an earlier one.
_COLUMNS = {
    "id": (r"patientid", r"(patient|pat|pt|infant|baby|hospital|(medical)?record)(id|no|number)|mrn", r"id|patient"),
    "issuer": (r"issuer(ofpatientid)?",),
    "name": (r"(patient|infant|baby)s?(full)?name|nameof(the)?(patient|infant|baby)", r"(full)?name"),
    "family": (r"(patient|infant|baby)?s?((family|last)name|surname)",),
    "given": (r"(patient|infant|baby)?s?((given|first)names?|forenames?)",),
    "sex": (r"(patient|infant|baby)?s?(sex|gender)",),
    "born": (r"(patient|infant|baby)?s?(birthdate(andtime|time)?|date(andtime|time)?ofbirth|dob)|born",),
    "gestation": tuple(rf"{name}(in|completed)?((weeks?|wks?|w)(and)?(days?|d)?)?" for name in _GESTATIONS),
    "days": (*(rf"{name}(in|plus)?(days?|d)" for name in _GESTATIONS), r"days"),
    "weight": (rf"(birthweight|birthwt|bw|bwt|weightatbirth){_UNIT}", rf"(weight|wt){_UNIT}"),
    "ward": (r"(current)?(ward|location)(and(cot|bed)|cot|bed)?",),
    "cot": (r"(cot|bed|bedspace)(no|number)?|incubator(no|number)",),
    "guardian": (rf"{_CARER}(name)?|nameof(the)?{_CARER}",),
    "phone": (rf"{_CARER}{_PHONE}", rf"{_PHONE}|contact(no|number)"),
    "language": (rf"({_CARER}|preferred|primary|home)?language",),
}
OF_BIRTH = {"born", "gestation", "days", "weight"}
_BRACKETS = r"[(\[][^)\]]*[)\]]?"
_OF_ANOTHER_PERSON = rf"{_CARER}|maternal|mum|mom|consultant|doctor|nurse"
_OF_ANOTHER_DAY = (
    r"current(ly)?|today|now|latest|last(?! menstrual)|this ?week|corrected|postmenstrual|pma"
    r"|(at ?)?(first|last|rop)?(exam(ination)?|screen(ing)?|visit|discharge|admission)"
)
# A hint or an upper heading with these words says that the column is not about the infant, or not about its birth.
_RULED_OUT_BY = {
    **dict.fromkeys(("id", "name", "family", "given", "sex", "born"), _OF_ANOTHER_PERSON),
    **dict.fromkeys(("gestation", "days", "weight"), _OF_ANOTHER_DAY),
}
_SUBHEADING = rf"(in|completed|plus)?(weeks?|wks?|w|days?|d|(weeks|wks|w)(and)?(days|d)|{'|'.join(UNITS)})"
_SUGGESTS = {
    "born": r"\b(dob|d\.o\.b|born|birthday)\b|birth.*date|date.*birth",
    "gestation": r"gest|\b(e?ga|g\.a|pog|weeks|wks)\b",
    "weight": r"weight|\b(bw|b\.w|bwt|wt)\b",
}


@dataclass(frozen=True)
class Heading:
    """The words over one column."""

    upper: str  # Empty unless the headings take two rows, or stand under a title.
    lower: str
    is_shared: bool = False  # The upper words stand over a column to the left.

    @property
    def text(self) -> str:
        """Both rows, in lower case."""
        return unicodedata.normalize("NFKC", f"{self.upper}\n{self.lower}").casefold().strip()

    @property
    def weight_unit(self) -> str | None:
        """The first unit of weight that it names."""
        text = self.text.replace("e.g", "")
        for word in re.findall(r"[a-z]+", text):
            if word in UNITS:
                return UNITS[word]
        joined = re.search(rf"({'|'.join(UNITS)})$", letters(re.sub(_BRACKETS, "", self.lower)))
        return UNITS[joined[1]] if joined else None

    @property
    def suggests(self) -> str | None:
        """The birth data that a column may hold, although its name is not one that we know."""
        if re.search(rf"\b({_OF_ANOTHER_PERSON}|{_OF_ANOTHER_DAY})\b", self.text):
            return None
        own = (self.lower or self.upper).casefold()
        return next((key for key, words in _SUGGESTS.items() if re.search(words, own)), None)


@dataclass(frozen=True)
class RosterColumns:
    """A table's headings, and what they were taken for."""

    headings: tuple[Heading, ...]
    places: Mapping[str, int]  # By the keys of `_COLUMNS`.
    rivals: Mapping[int, str]  # The further columns with as good a claim to a key.

    def words(self, place: int) -> str:
        """A column's heading on the row that names the ID. A row above or below that one may name anyone."""
        if place >= len(self.headings):
            return ""
        heading = self.headings[place]
        is_on_upper_row = is_id_heading(self.headings[self.places["id"]].upper)
        words = heading.upper if is_on_upper_row else heading.lower
        return " ".join(words.split())

    @property
    def may_be_log(self) -> bool:
        """Whether the table has dates and no word of birth, as one of weekly weights does."""
        text = " ".join(heading.text for heading in self.headings)
        return "born" not in self.places and bool(re.search(r"\bdate\b", text)) and not re.search(r"birth|\bbw", text)

    def name(self, place: int) -> str:
        """Such as `column AB "Notes"`."""
        label = ""
        number = place + 1
        while number:
            number, remainder = divmod(number - 1, 26)
            label = chr(ord("A") + remainder) + label
        words = self.words(place)[:40]
        return f'column {label} "{words}"' if words else f"column {label}"


def find_columns(line: Sequence[str], below: Sequence[str]) -> tuple[RosterColumns, int] | None:
    """If headings begin at `line`, their columns and the number of rows that they take from there."""
    columns = _columns([], line)
    if _is_second_row(line, below):
        on_two_rows = _columns(line, below)
        if on_two_rows and _continues(columns, below):
            return on_two_rows, 2
    return (columns, 1) if columns else None


def is_id_heading(text: str) -> bool:
    """Whether a cell could head a column of patient IDs."""
    meaning = _meaning(Heading("", text))
    return meaning is not None and meaning[0] == "id"


def _is_second_row(line: Sequence[str], below: Sequence[str]) -> bool:
    """Whether the row below holds words of a heading and no infant's values."""
    words = [cell for above, cell in zip_longest(line, below, fillvalue="") if cell and cell != above]
    if any(re.match(r"\d", cell) and not re.fullmatch(r"0\W+6", cell) for cell in words):
        return False
    for heading in _headings(line, below):
        if heading.lower not in words:
            continue
        if _is_hint(heading.lower) or _match(letters(heading.text)) or _meaning(Heading("", heading.lower)):
            return True
    return False


def _continues(one_row: RosterColumns | None, below: Sequence[str]) -> bool:
    """A row with a patient ID or a name in it is an infant's, whatever else it says."""
    if one_row is None:
        return True
    under = {key: cell_at(below, place) for key, place in one_row.places.items()}
    for key in ("name", "family", "given"):
        name = under.get(key, "")
        if name and not _is_hint(name) and not _with_hints(name.casefold()):
            return False
    return _is_hint(under["id"]) or not re.search(r"\d", under["id"])


def _is_hint(text: str) -> bool:
    rest = letters(without_order_hint(re.sub(_BRACKETS, "", text)))
    if not rest:
        return bool(letters(text))
    return bool(re.fullmatch(rf"{_SUBHEADING}|mf|first|last|family|given|required|optional|eg\d.*", rest))


def _headings(above: Sequence[str], line: Sequence[str]) -> tuple[Heading, ...]:
    """An upper heading also covers the empty cells to its right, which is how a merged cell is saved."""
    headings = []
    covering = ""
    for upper, lower in zip_longest(above, line, fillvalue=""):
        covering = upper or covering
        if upper == lower:
            headings.append(Heading("", lower))
            covering = ""
        else:
            headings.append(Heading(covering if lower else upper, lower, is_shared=not upper))
    return tuple(headings)


def _columns(above: Sequence[str], line: Sequence[str]) -> RosterColumns | None:
    headings = _headings(above, line)
    claims: dict[str, list[tuple[int, int]]] = {}
    for place, heading in enumerate(headings):
        meaning = _meaning(heading)
        if meaning:
            key, rank = meaning
            claims.setdefault(key, []).append((rank, place))
    places = {key: min(ranked)[1] for key, ranked in claims.items()}
    if "days" in places:
        is_bare = min(claims["days"])[0] == _COLUMNS["days"].index("days")
        if is_bare and places["days"] - 1 != places.get("gestation"):  # Away from the weeks, it may be days of life.
            del places["days"], claims["days"]
    if "id" not in places or not places.keys() & OF_BIRTH:
        return None
    rivals = {}
    for key, ranked in claims.items():
        best_rank = min(ranked)[0]
        rivals.update({place: key for rank, place in ranked if rank == best_rank and place != places[key]})
    return RosterColumns(headings, places, rivals)


def _meaning(heading: Heading) -> tuple[str, int] | None:
    """A column's key, and the rank of the pattern that gave it."""
    upper = unicodedata.normalize("NFKC", heading.upper).casefold()
    lower = unicodedata.normalize("NFKC", heading.lower).casefold()
    if not lower or _is_hint(lower):
        return _with_hints(f"{upper}\n{lower}".strip()) or _match(letters(lower))
    if not upper:
        return _with_hints(lower)
    upper_name = letters(re.sub(_BRACKETS, "", upper))
    lower_name = letters(without_order_hint(re.sub(_BRACKETS, "", lower)))
    joined = _match(upper_name + letters(lower)) or _match(lower_name + upper_name) or _match(upper_name + lower_name)
    alone = _with_hints(lower)
    if joined and alone and alone[0] == "days":  # As in "GA (days)" under "At birth".
        return joined if joined[0] == "days" else alone
    if joined:
        return joined
    if not alone:  # The lower words may be a hint such as "as on the camera".
        hinted = _with_hints(f"{upper}\n{lower}")
        is_plain = hinted and hinted[0] in ("id", "born", "gestation", "weight") and upper_name != "patient"
        return hinted if is_plain and not heading.is_shared else None
    ruled_out_by = _RULED_OUT_BY.get(alone[0])
    names_infant = re.search("patient|infant|baby|birth(?!date)(?!$)|atbirth|^bw", lower_name)
    if ruled_out_by and not names_infant and re.fullmatch(rf"({ruled_out_by})s?(details|data)?", upper_name):
        return None
    return alone


def _with_hints(text: str) -> tuple[str, int] | None:
    """Try the whole text, and then without what stands in brackets or on its last lines."""
    whole = _match(letters(text))
    if whole:
        return whole
    in_brackets = re.findall(_BRACKETS, text)
    lines = re.split(r"\n|: | - |, ", without_order_hint(re.sub(_BRACKETS, "", text)))
    for end in range(min(len(lines), 4), 0, -1):
        name = letters("".join(lines[:end]))
        hint = " ".join([*lines[end:], *in_brackets])
        if _match(name):
            return _qualified(name, hint)
    return None


def _qualified(name: str, hint: str) -> tuple[str, int] | None:
    """A hint may change what a name means, as in "Name (mother)", "GA (corrected)" and "GA (total days)"."""
    hint = re.sub(r"\b(not|never|if)\b[^,;)]*", "", hint)
    if re.search(r"\bdays?\b", hint) and not re.search(r"week|\bwks?\b|\bw\b|\d\s*\+", hint) and _match(name + "days"):
        name += "days"
    if name == "days" and re.search("[a-z]", hint):  # Such as "Days (on oxygen)".
        return None
    if "birth" in hint and _match("birth" + name):
        return _match("birth" + name)
    meaning = _match(letters(hint) + name) or _match(name)
    if meaning and meaning[0] in _RULED_OUT_BY and re.search(rf"\b({_RULED_OUT_BY[meaning[0]]})\b", hint):
        return None
    return meaning


def _match(name: str) -> tuple[str, int] | None:
    for key, patterns in _COLUMNS.items():
        for rank, pattern in enumerate(patterns):
            if re.fullmatch(pattern, name):
                return key, rank
    return None
