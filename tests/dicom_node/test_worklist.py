"""Matching, character sets, and the course of a query, with a list that knows nothing of infants."""

import time
from io import BytesIO

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from pynetdicom.dsutils import decode, encode

from dicom_node import Listener, OutOfResourcesError
from dicom_node.conformance import MODALITY_WORKLIST
from dicom_node.scp import worklist
from dicom_node.scp.matching import START_DATE, START_TIME, Query
from dicom_node.scp.responses import response_to
from harness.servers.worklist import STEPS, ask, calling, keys
from harness.tools import run, wait_for

STEP = {"Modality": "OP", START_DATE: "20260706", START_TIME: "080000", "ScheduledStationName": None}
ENTRY = {
    "PatientName": "Yamada^Taro=山田^太郎",
    "PatientID": "N[1].a",
    "PatientSex": "",
    "StudyInstanceUID": "2.25.7",
    "ReferencedStudySequence": [],
    STEPS: [STEP],
}


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({"PatientName": "yamada^TARO^^"}, True),
        ({"PatientName": "Yamada"}, False),
        ({"PatientName": "Yam*^*^*"}, True),
        ({"PatientName": "Yamada^Taro?"}, False),
        ({"PatientName": "山?^*"}, True),
        ({"PatientName": "=山田*"}, True),
        ({"PatientName": "Yamada*=鈴木*"}, False),
        ({"PatientID": "N[1].a"}, True),
        ({"PatientID": "n[1].a"}, False),
        ({"PatientID": "N[1]"}, False),
        ({"PatientSex": "F"}, False),
        ({"PatientSex": "*"}, True),
        ({"StudyInstanceUID": "2.25.6\\2.25.7"}, True),
        ({"StudyInstanceUID": "2.25.*"}, False),
        ({"ReferencedStudySequence": [keys(ReferencedSOPInstanceUID="")]}, True),
        ({"ReferencedStudySequence": [keys(ReferencedSOPInstanceUID="2.25.7")]}, False),
        ({"step": {"Modality": "XC\\OP", "ScheduledStationName": "Any"}}, True),
        ({"step": {"Modality": "CT"}}, False),
        ({"step": {START_DATE: "2026.07.06", START_TIME: "-08"}}, True),
        ({"step": {START_DATE: "20260706", START_TIME: "1000-1800"}}, False),
        ({"step": {START_DATE: "20260705-20260707", START_TIME: "1000-1800"}}, True),
        ({"step": {START_DATE: "20260706-20260707", START_TIME: "1000-1800"}}, False),
    ],
    ids=ascii,
)
def test_matching(asked, expected):
    assert Query(keys(**asked)).matches(ENTRY) is expected


def fits(pattern, value):
    """Wild card matching, written straight from the standard."""
    if pattern.startswith("*"):
        return any(fits(pattern[1:], value[start:]) for start in range(len(value) + 1))
    if not pattern or not value:
        return pattern == value
    return pattern[0] in ("?", value[0]) and fits(pattern[1:], value[1:])


@given(st.text("aA[]!-.", min_size=1, max_size=5), st.data())
def test_only_stars_and_question_marks_are_special(value, data):
    pattern = "".join(data.draw(st.sampled_from([letter, letter, letter, "?", "*", "a", "*?"])) for letter in value)
    assert Query(keys(PatientID=pattern)).matches({"PatientID": value}) is fits(pattern, value)


@given(st.lists(st.integers(10, 14), min_size=3, max_size=3), st.booleans(), st.booleans())
def test_a_date_range_includes_its_ends(days, has_first, has_last):
    first, day, last = (f"202607{number}" for number in days)
    asked = f"{first if has_first else ''}-{last if has_last else ''}"
    expected = (not has_first or first <= day) and (not has_last or day <= last)
    assert Query(keys(PatientBirthDate=asked)).matches({"PatientBirthDate": day}) is expected


def test_many_stars_are_quick():
    began = time.process_time()
    assert not Query(keys(PatientID="*a" * 30 + "b")).matches({"PatientID": "a" * 64})
    assert time.process_time() - began < 0.5


def name_as_received(name, asked_in):
    response = response_to(Query(keys(PatientName="")), {"PatientName": name}, asked_in)
    received = decode(BytesIO(encode(response, True, True)), True, True)
    return str(received.PatientName), received.get("SpecificCharacterSet")


@pytest.mark.parametrize(
    ("name", "asked_in", "expected"),
    [
        ("Smith^Ada", "", ("Smith^Ada", None)),
        ("Müller^Ada", "", ("Müller^Ada", "ISO_IR 100")),
        ("Müller^Ada", "nonsense", ("Müller^Ada", "ISO_IR 100")),
        ("Иванова^Ада", "ISO_IR 144", ("Иванова^Ада", "ISO_IR 144")),
        ("शर्मा^आदि", "ISO_IR 100", ("शर्मा^आदि", "ISO_IR 192")),
        ("Müller^Ada", "\\ISO 2022 IR 87", ("Müller^Ada", "ISO_IR 192")),
        (ENTRY["PatientName"], "ISO_IR 100", ("Yamada^Taro", "ISO_IR 100")),
        (ENTRY["PatientName"], "\\ISO 2022 IR 87", (ENTRY["PatientName"], ["", "ISO 2022 IR 87"])),
    ],
    ids=ascii,
)
def test_character_sets(name, asked_in, expected):
    assert name_as_received(name, asked_in) == expected


@given(
    st.text("aZéŁЖ山ｱ한श€", min_size=1, max_size=4),
    st.sampled_from(["", "ISO_IR 100", "ISO_IR 101", "ISO_IR 13", "GB18030", "\\ISO 2022 IR 87", "\\ISO 2022 IR 149"]),
)
def test_no_letter_is_ever_replaced(name, asked_in):
    assert name_as_received(f"{name}^{name}", asked_in)[0] == f"{name}^{name}"


class Listed:
    def __init__(self):
        self.listed, self.error, self.endings = [ENTRY], None, []

    def why_declined(self, _association):
        return None

    def entries(self, _association, _query):
        return self.listed

    def on_matches(self, _association, _count):
        if self.error:
            raise self.error

    def on_end(self, ending):
        self.endings.append(ending)


@pytest.fixture
def node():
    listed = Listed()
    with Listener(print, port=0, worklist=listed) as listener:
        yield listener, listed


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian])
def test_only_the_keys_asked_for_are_returned(node, syntax):
    with calling(node[0].port, syntax=syntax) as association:
        matches, statuses = ask(association, keys(PatientID="", PatientWeight=None, step={"Modality": ""}))
        assert matches == [keys(PatientID="N[1].a", PatientWeight=None, step={"Modality": "OP"})]
        assert statuses == [0xFF00, 0]
        (match,), _ = ask(association, keys(step={}))
        assert {element.keyword for element in match[STEPS][0]} == STEP.keys()
        assert ask(association, keys(step={"ScheduledStationName": "NICU"}))[1] == [0xFF01, 0]
        in_japanese = keys(SpecificCharacterSet="\\ISO 2022 IR 87", PatientName="山田*")
        assert ask(association, in_japanese)[1] == [0xFF00, 0]


def test_a_failure_is_never_an_empty_list_and_quotes_no_patient(node, caplog, monkeypatch):
    listener, listed = node
    with calling(listener.port) as association:
        for illegal in (
            keys(PatientBirthDate="SECRET"),
            keys(PatientBirthDate="20261301"),
            keys(step={START_TIME: "25"}),
            keys(PatientID="SECRET" * 200),
            keys(SpecificCharacterSet="ISO_IR 100"),
            keys(**{STEPS: [keys(Modality="OP"), keys(Modality="XC")]}),
        ):
            assert ask(association, illegal) == ([], [0xA900])
        for error, status in ((KeyError("SECRET"), 0xC000), (OutOfResourcesError("away"), 0xA700)):
            listed.error = error
            assert ask(association, keys(PatientID="")) == ([], [status])
        listed.error = None
        monkeypatch.setattr(worklist, "MAX_MATCHES", 0)
        assert ask(association, keys(PatientID="")) == ([], [0xA700])
        assert association.send_c_echo().Status == 0
    assert listed.endings == ["refused"] * 6 + ["failed"] * 3
    assert "SECRET" not in caplog.text


def test_a_cancellation_stops_the_list(node):
    listener, listed = node
    listed.listed = [ENTRY] * 5000
    found = run("findscu", "-v", "-W", "--cancel", 2, "-k", "PatientID", "127.0.0.1", listener.port, timeout=20).stdout
    assert "Cancel: MatchingTerminated" in found.replace("(", "")
    assert found.count("N[1].a") < 2500
    assert listed.endings == ["cancelled"]


def test_a_cancellation_that_comes_too_late_does_not_touch_the_next_query(node):
    with calling(node[0].port) as association:
        for _ in range(12):
            assert ask(association, keys(PatientID=""))[1] == [0xFF00, 0]
            association.send_c_cancel(1, query_model=MODALITY_WORKLIST)
    assert association.is_released


@pytest.mark.parametrize("leave", ["abort", "release"])
def test_a_caller_that_leaves_in_the_middle_frees_its_place(node, leave):
    listener, listed = node
    listed.listed = [ENTRY] * 5000
    with calling(listener.port) as association:
        next(association.send_c_find(keys(PatientID=""), MODALITY_WORKLIST))
        getattr(association, leave)()
    wait_for(lambda: not listener.associations, timeout=5)
    assert listed.endings == ["cancelled"]
