"""What the heading over one column of a roster means.

A heading has a name, such as "Birth weight", and may have hints, such as "(g)" or "DD/MM/YYYY". Names are compared by
their letters alone, in lower case. A column that we know has a key, such as "weight".
"""

import re
import unicodedata
from dataclasses import dataclass
from typing import NamedTuple

from rop_worker.files.spreadsheets import letters
from rop_worker.records.birth.dates import without_order_hint
from rop_worker.records.birth.values import UNITS

_UNIT = rf"(in)?({'|'.join(UNITS)})?"
_GA = r"(ga|gest|gestation|gestage|gestationalage)"
_CARER = r"(guardian|parent|parentguardian|parentorguardian|mother|father|carer|nextofkin)s?"
_PHONE = r"(contact|home)?(phone|telephone|tel|mobile|mobilephone|cell|cellphone)(no|number)?"
# Beside a column that says "at birth", a bare "GA" is today's.
_GESTATIONS = (rf"(birth{_GA}|{_GA}atbirth)", rf"(birth)?{_GA}(atbirth)?")
# For each key, the patterns of its columns' names, the best first. A later one counts only if no column has an earlier.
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
# A unit that stands alone under a name, as "weeks" may under "Gestation".
_SUBHEADING = rf"(in|completed|plus)?(weeks?|wks?|w|days?|d|(weeks|wks|w)(and)?(days|d)|{'|'.join(UNITS)})"
# These words, in a name that we do not know, get the column a warning.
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
        if joined:  # The unit ends the name, as in "BWkg".
            return UNITS[joined[1]]
        return None

    @property
    def suggests(self) -> str | None:
        """The birth data that a column may hold, although its name is not one that we know."""
        if re.search(rf"\b({_OF_ANOTHER_PERSON}|{_OF_ANOTHER_DAY})\b", self.text):
            return None
        own = (self.lower or self.upper).casefold()
        return next((key for key, words in _SUGGESTS.items() if re.search(words, own)), None)


class Meaning(NamedTuple):
    """What a column holds, and how good its claim to that is."""

    key: str  # One of the keys of `_COLUMNS`.
    rank: int  # The place of the pattern that gave it. Of two columns with one key, the lower rank is used.

    @property
    def is_bare_days(self) -> bool:
        """Whether the heading is only "Days", which need not be those of the gestation."""
        return self.key == "days" and _COLUMNS["days"][self.rank] == "days"


def meaning_of(heading: Heading) -> Meaning | None:
    """Return what a column holds, or None if it is nothing that we use."""
    upper = unicodedata.normalize("NFKC", heading.upper).casefold()
    lower = unicodedata.normalize("NFKC", heading.lower).casefold()
    if not lower or is_hint(lower):
        return meaning_of_text(f"{upper}\n{lower}".strip()) or meaning_of_name(letters(lower))
    if not upper:
        return meaning_of_text(lower)
    return _meaning_of_two_names(upper, lower, is_shared=heading.is_shared)


def is_id_heading(text: str) -> bool:
    """Whether a cell could head a column of patient IDs."""
    meaning = meaning_of(Heading("", text))
    return meaning is not None and meaning.key == "id"


def is_hint(text: str) -> bool:
    """Whether a cell only says how to fill a column in, as "(kg)", "weeks" and "DD/MM/YYYY" do."""
    rest = _name_in(text)
    if not rest:
        return bool(letters(text))
    return bool(re.fullmatch(rf"{_SUBHEADING}|mf|first|last|family|given|required|optional|eg\d.*", rest))


def meaning_of_name(name: str) -> Meaning | None:
    """Look up a name that is given as its letters alone, such as "birthweight"."""
    for key, patterns in _COLUMNS.items():
        for rank, pattern in enumerate(patterns):
            if re.fullmatch(pattern, name):
                return Meaning(key, rank)
    return None


def meaning_of_text(text: str) -> Meaning | None:
    """Look up a text that may be a name followed by hints.

    The whole text is tried first. Then what stands in brackets is taken for a hint, and then its last lines too.
    """
    whole = meaning_of_name(letters(text))
    if whole:
        return whole
    in_brackets = re.findall(_BRACKETS, text)
    lines = re.split(r"\n|: | - |, ", without_order_hint(re.sub(_BRACKETS, "", text)))
    for end in range(min(len(lines), 4), 0, -1):
        name = letters("".join(lines[:end]))
        hint = " ".join([*lines[end:], *in_brackets])
        if meaning_of_name(name):
            return _meaning_with_hint(name, hint)
    return None


def _meaning_of_two_names(upper: str, lower: str, *, is_shared: bool) -> Meaning | None:
    """Read a heading that has words on both of its rows."""
    upper_name = letters(re.sub(_BRACKETS, "", upper))
    lower_name = _name_in(lower)
    alone = meaning_of_text(lower)

    # The rows may make one name, as "Weight" under "Birth" does.
    joined = (
        meaning_of_name(upper_name + letters(lower))
        or meaning_of_name(lower_name + upper_name)
        or meaning_of_name(upper_name + lower_name)
    )
    if joined and alone and alone.key == "days" and joined.key != "days":  # As in "GA (days)" under "At birth".
        return alone
    if joined:
        return joined

    # The lower row may be a hint that we do not know, as "as on the camera" under "Patient ID" is.
    if not alone:
        hinted = meaning_of_text(f"{upper}\n{lower}")
        may_take_any_hint = hinted and hinted.key in ("id", "born", "gestation", "weight") and upper_name != "patient"
        if may_take_any_hint and not is_shared:
            return hinted
        return None

    # The upper row may rule the lower out, as "Mother" over "Name" does, unless the lower names the infant or birth.
    ruled_out_by = _RULED_OUT_BY.get(alone.key)
    names_infant = re.search("patient|infant|baby|birth(?!date)(?!$)|atbirth|^bw", lower_name)
    if ruled_out_by and not names_infant and re.fullmatch(rf"({ruled_out_by})s?(details|data)?", upper_name):
        return None
    return alone


def _meaning_with_hint(name: str, hint: str) -> Meaning | None:
    """A hint may change what a name means, as in "Name (mother)", "GA (corrected)" and "GA (total days)"."""
    hint = re.sub(r"\b(not|never|if)\b[^,;)]*", "", hint)  # "Not corrected" does not say that it is corrected.
    speaks_of_days = re.search(r"\bdays?\b", hint)
    speaks_of_weeks = re.search(r"week|\bwks?\b|\bw\b|\d\s*\+", hint)
    if speaks_of_days and not speaks_of_weeks and meaning_of_name(name + "days"):
        name += "days"
    if name == "days" and re.search("[a-z]", hint):  # Such as "Days (on oxygen)".
        return None
    at_birth = meaning_of_name("birth" + name)
    if "birth" in hint and at_birth:
        return at_birth
    meaning = meaning_of_name(letters(hint) + name) or meaning_of_name(name)
    if meaning and meaning.key in _RULED_OUT_BY and re.search(rf"\b({_RULED_OUT_BY[meaning.key]})\b", hint):
        return None
    return meaning


def _name_in(text: str) -> str:
    """Return a cell's letters, without what stands in brackets or gives the order of a date."""
    return letters(without_order_hint(re.sub(_BRACKETS, "", text)))
