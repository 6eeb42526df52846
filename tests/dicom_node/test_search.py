"""Studies are all found, or the list is said to be cut, whatever an archive's limit."""

import random
from dataclasses import dataclass, field
from datetime import date, timedelta

import pytest
from pydicom import Dataset

from dicom_node.errors import ArchiveError
from dicom_node.scu.multipart import objects_in
from dicom_node.scu.query import Archive, StudyQuery
from dicom_node.scu.search import find_studies

DAY = date(2026, 3, 1)


@dataclass(frozen=True)
class Limited(Archive):
    held: list
    most: int | None
    ignored: tuple = ()
    asked: list = field(default_factory=list)

    def retrieve(self, retrieval, on_object):
        raise NotImplementedError

    def _find(self, level, keys, *_):
        self.asked.append(keys)
        given = {name: value for name, value in keys.items() if value and name not in self.ignored}
        matching = [row for row in self.held if all(matches(row[name], value) for name, value in given.items())]
        for row in matching[: self.most]:
            match = Dataset()
            match.update(row)
            yield match


def matches(value, wanted):
    first, dash, last = wanted.partition("-")
    return bool(value) and first <= value <= (last or "9") if dash else value == wanted


def study(number, days=0, time="", patient="A", modality="OP"):
    when = {"StudyDate": f"{DAY + timedelta(days=days):%Y%m%d}", "StudyTime": time}
    return {"StudyInstanceUID": f"2.25.{number}", "PatientID": patient, "ModalitiesInStudy": modality, **when}


@pytest.mark.parametrize("query", [StudyQuery(since=DAY), StudyQuery("A")])
def test_all_are_found_at_any_limit_in_few_queries(query):
    draw = random.Random(1)
    for most in (2, 3, 7, 20, 59, 60, None):
        held = [study(number, draw.choice([0, 1, 5, 900]), f"09{number:02}00") for number in range(60)]
        draw.shuffle(held)
        archive = Limited(held, most)
        found = find_studies(archive, query, ["OP"])
        assert (len(found.studies), found.fault) == (60, None)
        assert len(archive.asked) <= 3 + 5 * 60 / (most or 60)


@pytest.mark.parametrize("ignored", [(), ("StudyTime",), ("StudyDate", "StudyTime")])
@pytest.mark.parametrize("query", [StudyQuery(since=DAY, until=DAY), StudyQuery("A")])
def test_a_day_that_cannot_be_split_is_said_to_be_cut(query, ignored):
    archive = Limited([study(number, time="0900") for number in range(51)], 50, ignored)
    assert "may be cut short" in find_studies(archive, query, ["OP"]).fault
    assert len(archive.asked) < 30


@pytest.mark.parametrize("days", [-3, -400, 400])
@pytest.mark.parametrize("most", [1, 3])
def test_a_small_limit_shows_in_other_days(most, days):
    held = [*map(study, range(4)), study(9, days, patient="B")]
    assert "2026-03-01" in find_studies(Limited(held, most), StudyQuery("A"), ["OP", ""]).fault


def test_a_small_limit_shows_for_studies_without_a_date():
    held = [*(study(number) | {"StudyDate": ""} for number in range(4)), study(9, patient="B")]
    assert find_studies(Limited(held, 2), StudyQuery("A"), ["OP", ""]).fault
    assert find_studies(Limited(held, None), StudyQuery("A"), ["OP", ""]).fault is None


@pytest.mark.parametrize("others", [[], [study(9, -3, patient="B")], [study(9, patient="B")]])
@pytest.mark.parametrize("count", [0, 1, 4])
def test_an_archive_without_a_limit_is_not_doubted(count, others):
    found = find_studies(Limited([*map(study, range(count)), *others], None), StudyQuery("A"), ["OP", ""])
    assert (len(found.studies), found.fault) == (count, None)


def test_a_study_without_a_date_is_no_sign_of_a_limit():
    held = [study(1), study(2) | {"StudyDate": ""}, study(9, -3, patient="B")]
    assert find_studies(Limited(held, None), StudyQuery("A"), ["OP", ""]).fault is None


def test_a_day_full_of_radiology_is_asked_for_by_modality():
    held = [*(study(number, modality="CT") for number in range(50)), study(99)]
    found = find_studies(Limited(held, 50), StudyQuery(since=DAY, until=DAY), ["OP", "XC"])
    assert "2.25.99" in [each.uid for each in found.studies] and found.fault is None


@pytest.mark.parametrize("size", [1, 5, 1000])
def test_a_multipart_answer_is_read_in_any_pieces_and_its_cut_is_noticed(size):
    def read(body):
        return objects_in("multipart/related; boundary=B", (body[at : at + size] for at in range(0, len(body), size)))

    body = b"--B\r\nContent-Type: x\r\n\r\none\r\n\r\n\r\n--B\r\n\r\ntwo\r\n--B--\r\n"
    assert list(read(body)) == [b"one\r\n\r\n", b"two"]
    with pytest.raises(ArchiveError, match="cut short"):
        list(read(body[: body.index(b"two")]))
