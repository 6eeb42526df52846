"""Birth data in a DICOM header, which has no attribute for it: coded context items, or labelled comments.

Patient's Weight is the weight on the day of the exam, and is never taken for the birth weight.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import TypeVar

from pydicom import Dataset

from dicom_node.objects.dataset import items, text
from reports import Birth
from rop_clinical import Age
from rop_worker.records.birth.measured import GESTATION_CODES, WEIGHT_CODES, Measured, weight_measured
from rop_worker.records.birth.values import UNITS, gestation_of, read_gestation, read_weight

T = TypeVar("T")

_COMMENTS = ("PatientComments", "AdditionalPatientHistory", "ImageComments", "StudyComments")
# These words mark a gestational age as today's, when they stand before it.
_TODAY = ("corrected", "corr", r"corr\.", "current", "adjusted", "postmenstrual", "post-menstrual")
_TODAYS = "".join(rf"(?<!{word}[ -])" for word in _TODAY) + r"(?<!\bc\.)"
# They also do after it, unless the word begins the next statement, as in "GA 26+3 corrected GA 34+1".
_TODAYS_AFTER = r"(?! ?\(?(?:corrected|corr|adjusted)\b(?![ .:=-]*(?:\d|ga\b|gest|age\b|to\b)))"
_IS = r"(?: at birth)?\s*[:=]?\s*"
_WEEKS = r"(?: ?(?:weeks?|wks?|w))?"
_DAYS = r"(?: ?(?:days?|d|/7)\b)"
# An age is taken whole or not at all, so that the "26" of "26.5" or of "26+9" is never read as 26+0.
_AGE = rf"\d\d{_WEEKS}(?: ?\+ ?\d{_DAYS}?|(?:,| and)? ?\d{_DAYS}|(?<=w)\d)?(?: ?(?:weeks|wks))?"
_GESTATION = re.compile(
    rf"{_TODAYS}\b(?:ga|gestational age|gestation){_IS}((?>{_AGE}))(?!\w|[.,/-]\d| ?\+){_TODAYS_AFTER}"
)
_AMOUNT = rf"(?:\d (?=\d{{3}}))?[\d.,]*\d(?:\s*(?:{'|'.join(UNITS)})\b)?"
_WEIGHT = re.compile(rf"\b(?:bw|birth ?weight){_IS}((?>{_AMOUNT}))(?!(?<=kg) ?\d)")  # Not the "1kg" of "1kg 200g".


def birth_in_header(header: Dataset) -> Birth:
    """Return the gestational age and birth weight that the header states without contradiction."""
    comments = " ; ".join(text(header, keyword)[:10_240] for keyword in _COMMENTS)
    comments = " ".join(comments.casefold().split())
    gestation = _only(_coded_gestation, _items(header, GESTATION_CODES))
    if gestation is None:
        gestation = _only(read_gestation, _GESTATION.findall(comments))
    weight = _only(_coded_weight, _items(header, WEIGHT_CODES))
    if weight is None:
        weight = _only(partial(read_weight, unit=None), _WEIGHT.findall(comments))
    return Birth(gestation, weight)


def _only(read: Callable[..., T], written: Iterable[object]) -> T | None:
    """Read each text, and return the value if all that can be read agree."""
    values = set()
    for one in written:
        with suppress(ValueError):
            values.add(read(one))
    if len(values) != 1:
        return None
    return values.pop()


def _items(header: Dataset, codes: tuple[str, ...]) -> Iterator[Dataset]:
    for item in items(header, "AcquisitionContextSequence"):
        if _code(item, "ConceptNameCodeSequence") in codes:
            yield item


def _coded_gestation(item: Dataset) -> Age:
    written = text(item, "TextValue")
    if written:
        return read_gestation(written)
    unit = {"d": 1, "wk": 7}.get(_code(item, "MeasurementUnitsCodeSequence"), math.nan)
    days = float(text(item, "NumericValue")) * unit
    if not math.isfinite(days):
        raise ValueError("the gestational age is not a number of days or weeks")
    return gestation_of(round(days))


def _coded_weight(item: Dataset) -> int:
    written = text(item, "TextValue")
    unit = _code(item, "MeasurementUnitsCodeSequence")
    if written or not unit:
        return read_weight(written or text(item, "NumericValue"), None)
    return weight_measured(Measured("", text(item, "NumericValue")[:16], unit))


def _code(item: Dataset, keyword: str) -> str:
    return next((text(code, "CodeValue") for code in items(item, keyword)), "")
