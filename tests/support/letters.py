"""Records made from facts alone, with the readings behind them, and the words of a PDF."""

import subprocess
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta

from harness.tools import require
from rop_clinical import DEFAULT_ADVICE, Decision, Laterality, Priority, Reading, plan_of
from rop_clinical.letter import letter_for
from rop_clinical.record import (
    Details,
    DetailsGiven,
    Enrolled,
    Examined,
    Interval,
    Read,
    Reported,
    Source,
    derive,
    unstored_fact,
)
from tests.support.infants import CLEAR

TODAY = date(2027, 1, 12)


def day(days_from_today):
    return TODAY + timedelta(days=days_from_today)


class Story:
    """One infant's facts, each entered a minute after the last, at about noon on its day."""

    def __init__(self):
        self.facts, self.readings = [], {}
        self.add(DetailsGiven(Details("Example^Ada", "F", day(-50), 27 * 7, 980)), -50)
        self.add(Enrolled(), -50)

    def add(self, event, on=0):
        number = len(self.facts) + 1
        at = datetime.combine(day(on), time(12), UTC) + timedelta(minutes=number)
        self.facts.append(replace(unstored_fact("A", event, at, number), source=Source.PERSON))
        return self

    def exam(self, on, *, is_urgent=False, **changes):
        """Photographs that the model has reported."""
        priority, days = (Priority.URGENT, 0) if is_urgent else (Priority.ROUTINE, 7)
        taken = datetime.combine(day(on), time(9, len(self.facts)))
        self.last = Examined(
            exam_id=f"exam{len(self.facts)}",
            taken=taken,
            arrived=taken.replace(tzinfo=UTC),
            photographs=frozenset({"1:R", "2:L"}),
            report=Reported(priority, Interval(days, is_urgent)),
            **changes,
        )
        return self.add(self.last, on)

    def sign(self, right=CLEAR, left=CLEAR, decision=Decision.RE_IMAGE, *, next_exam=None, **changes):
        """A reading of the last exam."""
        eyes = {Laterality.RIGHT: right, Laterality.LEFT: left}
        reading = Reading(eyes=eyes, decision=decision, next_exam=next_exam, reader="R", signed_at=self.last.arrived)
        self.readings.setdefault(self.last.exam_id, []).append(reading)
        read = Read(
            exam_id=self.last.exam_id,
            reading_id=len(self.facts),
            signed_for="A",
            photographs=self.last.photographs,
            plan=plan_of(reading, DEFAULT_ADVICE),
        )
        return self.add(replace(read, **changes), (self.last.taken.date() - TODAY).days)

    def letter(self, form=None):
        return letter_for(derive("A", self.facts), self.readings, TODAY, form)


def pages_of(pdf):
    """The words on each page, as a viewer would copy them."""
    command = [require("pdftotext"), "-raw", "-", "-"]
    printed = subprocess.run(command, input=pdf, capture_output=True, check=True).stdout
    return [" ".join(page.split()) for page in printed.decode().split("\f")[:-1]]
