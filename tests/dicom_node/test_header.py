import errno
import subprocess
import sys
from contextlib import suppress
from datetime import date, datetime, time
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset, dcmread, uid

from dicom_node import (
    MAX_FRAMES,
    ObjectKind,
    UnreadableError,
    ophthalmic_photograph,
    read_dataset,
    read_frames,
    read_header,
)
from dicom_node.objects.header import header_of
from harness.tools import dciodvfy_errors
from tests.support.spoiling import field, pdf_with

pytestmark = pytest.mark.filterwarnings("ignore:::pydicom")


@pytest.mark.parametrize("side", ["R", "L", None])
def test_a_photograph_is_valid_and_reads_back(picture, tmp_path, side):
    path = tmp_path / "photograph.dcm"
    ophthalmic_photograph(
        picture,
        laterality=side,
        patient_id="Ü-7",
        patient_name="山田^太郎",
        patient_birth_date=date(2025, 1, 2),
        issuer="NICU",
        study_uid="1.2.3",
        acquired_at=datetime(2025, 3, 4, 5, 6, 7),
    ).save_as(path)
    assert dciodvfy_errors(path) == []
    header = read_header(path)
    assert (header.patient_id, header.issuer, header.study_uid) == ("Ü-7", "NICU", "1.2.3")
    assert (header.study_date, header.acquisition_time) == (date(2025, 3, 4), time(5, 6, 7))
    assert (header.kind, header.frames, header.rows, header.columns) == (ObjectKind.STILL_IMAGE, 1, 74, 101)
    assert header.lateralities == (side,)
    assert "Ü-7" not in repr(header)
    assert "PixelData" not in read_dataset(path)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        *((spelling, date(2025, 3, 4)) for spelling in ("20250304", "2025.03.04", "2025-03-04", "2025/03/04")),
        *((spelling, None) for spelling in ("", "00000000", "20251340", "04/03/2025", "soon")),
    ],
)
def test_date_spellings(encode, written, expected):
    assert read_header(encode(StudyDate=written)).study_date == expected


def test_a_time_is_never_paired_with_another_attributes_date(encode):
    header = read_header(
        encode(AcquisitionDateTime="junk", AcquisitionTime="2359", ContentDate="20250304", ContentTime="00:01:02")
    )
    assert (header.acquisition_date, header.acquisition_time) == (date(2025, 3, 4), time(0, 1, 2))


def test_kinds(encode, data_dir):
    assert read_header(encode(TransferSyntaxUID=uid.MPEG4HP41, PixelData=None)).kind is ObjectKind.VIDEO
    assert read_header(encode(Rows=None, PixelData=None)).kind is ObjectKind.STILL_IMAGE
    for name in ("pdf_dcm4che", "sr_tid1500_highdicom"):
        header = read_header(data_dir / "dicom" / f"{name}.dcm")
        assert (header.kind, header.frames, header.lateralities) == (ObjectKind.NOT_AN_IMAGE, 0, ())


def test_a_claimed_frame_count_costs_no_memory(encode):
    header = read_header(encode(NumberOfFrames=2_000_000_000))
    assert (header.frames, len(header.lateralities)) == (2_000_000_000, MAX_FRAMES)


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("arabic", "قباني^لنزار"),
        ("chinese_gb18030", "Wang^XiaoDong=王^小东"),
        ("chinese_utf8", "Wang^XiaoDong=王^小東"),
        ("japanese_iso2022", "Yamada^Tarou=山田^太郎=やまだ^たろう"),
        ("korean_iso2022", "Hong^Gildong=洪^吉洞=홍^길동"),
    ],
)
def test_a_name_survives_being_copied_into_a_utf8_object(data_dir, file, name):
    source = read_dataset(data_dir / "dicom" / f"charset_{file}.dcm")
    copy, written = Dataset(), BytesIO()
    copy.add(source["SpecificCharacterSet"])
    copy.add(source["PatientName"])
    copy.save_as(written, implicit_vr=True)
    assert name.encode() in written.getvalue()
    assert dcmread(BytesIO(written.getvalue()), force=True).PatientName == name


@pytest.mark.parametrize("label", [b"ISO IR 192", b"ISO-IR 192", b"UTF-8     ", b"ISO_IR192 ", b"iso_ir_192"])
def test_a_misspelt_character_set_still_decodes(encode, label):
    data = encode(PatientName="Müller", PatientID="Ü-7").replace(b"ISO_IR 192", label)
    assert (read_dataset(data).PatientName, read_header(data).patient_id) == ("Müller", "Ü-7")


@pytest.mark.parametrize(
    "label", [b"nonsense!!", b"ISO_IR 999", b"\\\\\\\\\\\\\\\\\\\\", b"\xff\0" * 5, b"hex       ", b" " * 10]
)
def test_a_junk_character_set_loses_nothing(encode, label):
    assert read_header(encode(PatientName="Müller").replace(b"ISO_IR 192", label)).patient_id == "P-1"


def test_a_file_without_preamble_or_meta_is_read(encode):
    data = encode()
    assert read_header(data[data.index(b"\x08\0\x05\0CS") :]).patient_id == "P-1"


@pytest.mark.parametrize("data", [b"", b"hello, world\n" * 40, b"\xff\xd8\xff\xe0" + bytes(500), bytes(128) + b"DICM"])
def test_other_files_are_unreadable(data):
    with pytest.raises(UnreadableError, match="not a DICOM file"):
        read_header(data)


@given(st.dictionaries(st.integers(132, 1300), st.integers(0, 255), min_size=1, max_size=6))
def test_damage_gives_a_header_or_the_one_error(encode, damage):
    data = bytearray(encode())
    for position, value in damage.items():
        data[position] = value
    with suppress(UnreadableError):
        header = read_header(bytes(data))
        assert header == header_of(read_dataset(bytes(data)))
        assert len(header.lateralities) == min(header.frames, MAX_FRAMES)


def test_malformed_values_are_not_logged(encode, tmp_path):
    path = tmp_path / "malformed.dcm"
    path.write_bytes(encode(StudyInstanceUID="Doe.Baby", PatientID="Doe" * 40).replace(b"ISO_IR 192", b"Doe^Baby  "))
    setup = "import logging, sys; from dicom_node import read_header; logging.basicConfig(level=0)"
    script = f"{setup}; read_header(sys.argv[1])"
    result = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, check=True)
    assert result.stdout + result.stderr == ""


@pytest.mark.parametrize(
    ("pdf", "kind"),
    [
        *((pdf_with(field(), kind=kind), ObjectKind.PHOTOGRAPHS_IN_DOCUMENT) for kind in ("JPEG", "PNG")),
        (pdf_with(field(), inline=True), ObjectKind.PHOTOGRAPHS_IN_DOCUMENT),
        (pdf_with(*(field()[row : row + 40] for row in range(0, 240, 40))), ObjectKind.PHOTOGRAPHS_IN_DOCUMENT),
        (pdf_with(), ObjectKind.NOT_AN_IMAGE),
        (pdf_with(field()[:120, :120], np.tile(field(), (1, 4, 1))), ObjectKind.NOT_AN_IMAGE),
        (pdf_with(np.full((600, 600, 3), 90, np.uint8), kind="PNG"), ObjectKind.NOT_AN_IMAGE),
    ],
    ids=["JPEG", "lossless", "inline", "in strips", "text", "logo and banner", "large flat logo"],
)
def test_a_pdf_of_photographs_is_told_from_one_with_a_logo(encode, pdf, kind):
    data = encode(SOPClassUID=uid.EncapsulatedPDFStorage, EncapsulatedDocument=pdf, Rows=None, PixelData=None)
    assert (read_header(data).kind, read_header(data).frames) == (kind, kind is ObjectKind.PHOTOGRAPHS_IN_DOCUMENT)
    assert read_header(data[:-300]).kind is kind


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
def test_an_object_cut_off_anywhere_gives_the_attributes_that_are_whole(encode, syntax):
    dataset, file = dcmread(BytesIO(encode(TransferSyntaxUID=syntax, StudyInstanceUID="1.2.345"))), BytesIO()
    for sequence in ("AnatomicRegionSequence", "AcquisitionDeviceTypeCodeSequence"):
        dataset[sequence].is_undefined_length = True
    dataset.save_as(file)
    data = file.getvalue()
    patient_ends, study_ends = data.index(b"P-1 ") + 4, data.index(b"1.2.345\0") + 8
    for length in range(data.index(b"Eye") - 99, len(data) - 22_000):
        header = read_header(data[:length])
        assert header.patient_id == ("P-1" if length >= patient_ends else "")
        assert header.study_uid == ("1.2.345" if length >= study_ends else "")


def test_a_deflated_object_cut_off_gives_its_header(encode):
    assert read_header(encode(TransferSyntaxUID=uid.DeflatedExplicitVRLittleEndian)[:-500]).patient_id == "P-1"


def test_a_failed_read_is_never_blamed_on_the_object(encode, photograph, monkeypatch):
    dataset, file = dcmread(photograph), BytesIO()
    dataset["AnatomicRegionSequence"].is_undefined_length = True
    dataset.save_as(file)

    class Failing(BytesIO):
        def read(self, size=-1):
            if size < 0 or self.tell() + size > fails_at:
                raise OSError(errno.ESTALE, "Stale file handle")
            return super().read(size)

    monkeypatch.setattr(Path, "open", lambda *_, **__: Failing(file.getvalue()))
    for fails_at in range(0, 1_000, 4):  # noqa: B007
        with pytest.raises(OSError, match="Stale"):
            read_header(photograph)
    with pytest.raises(OSError, match="Stale"):
        next(read_frames(photograph))
