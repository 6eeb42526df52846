import pytest
from hypothesis import given
from hypothesis import strategies as st

from dicom_node import AllowedCaller, DicomNode


def test_a_destination_keeps_its_titles_case():
    assert DicomNode.parse(" DICOM://My_Pacs@PACS.example:104/ ") == DicomNode("My_Pacs", "pacs.example", 104)


@given(
    st.text(st.characters(min_codepoint=32, max_codepoint=126, exclude_characters="\\"), max_size=16)
    .map(str.strip)
    .filter(bool),
    st.sampled_from(["localhost", "127.0.0.1", "::1"]),
    st.integers(1, 65535),
)
def test_a_printed_destination_parses_back(title, host, port):
    assert DicomNode.parse(str(DicomNode(title, host, port))) == DicomNode(title, host, port)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("PACS@localhost:104", "does not start with dicom://"),
        ("dicom://localhost:104", "no AE title"),
        ("dicom://PACS@:104", "no host"),
        ("dicom://PACS@localhost", "no port"),
        ("dicom://PACS@localhost:99999", "malformed"),
        ("dicom://PACS@a..b:104", "malformed"),
        ("dicom://PACS@localhost:104/x", "after the port"),
        ("dicom://SEVENTEEN_LETTERS@localhost:104", "1 to 16"),
    ],
)
def test_a_mistyped_destination_names_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        DicomNode.parse(text)


@pytest.mark.parametrize(
    ("rule", "title", "host", "admitted"),
    [
        ("CAM", "CAM", "192.0.2.1", True),
        ("CAM", "OTHER", "192.0.2.1", False),
        ("CAM@192.0.2.0/24", "CAM", "::ffff:192.0.2.9", True),
        ("CAM@192.0.2.0/24", "CAM", "198.51.100.1", False),
        ("*@192.0.2.1", "ANY", "192.0.2.1", True),
        ("192.0.2.1", "ANY", "::1", False),
    ],
)
def test_allowed_callers(rule, title, host, admitted):
    assert AllowedCaller.parse(rule).admits(title, host) is admitted


@pytest.mark.parametrize("rule", ["", "*", "CAM@", "CAM@camera.example", "192.0.2.300", "192.0.2.0/40"])
def test_a_mistyped_caller_is_refused(rule):
    with pytest.raises(ValueError, match="not an allowed caller"):
        AllowedCaller.parse(rule)
