import struct

import pytest

from dicom_node import read_dataset

pytestmark = pytest.mark.filterwarnings("ignore:::pydicom")

# The single-byte sets of PS3.3 C.12.1.1.2: registration number, final byte of the escape sequence, codec, a name.
SINGLE_BYTE = [
    (100, b"A", "iso8859_1", "Müller"),
    (101, b"B", "iso8859_2", "Dvořák"),
    (109, b"C", "iso8859_3", "Ġużè"),
    (110, b"D", "iso8859_4", "Bērziņš"),
    (144, b"L", "iso8859_5", "Иванов"),
    (127, b"G", "iso8859_6", "قباني"),
    (126, b"F", "iso8859_7", "Διονυσιος"),
    (138, b"H", "iso8859_8", "שרון"),
    (148, b"M", "iso8859_9", "Erdoğan"),
    (203, b"b", "iso8859_15", "Lebœuf"),
    (166, b"T", "tis_620", "นามสกุล"),
]
NAMES = [
    *((f"ISO_IR {number}", name.encode(codec), name) for number, _, codec, name in SINGLE_BYTE),
    *((f"\\ISO 2022 IR {n}", b"\x1b-" + final + name.encode(codec), name) for n, final, codec, name in SINGLE_BYTE),
    ("ISO_IR 13", "ﾔﾏﾀﾞ".encode("shift_jis"), "ﾔﾏﾀﾞ"),
    ("ISO 2022 IR 13\\ISO 2022 IR 87", "ﾔﾏ=".encode("shift_jis") + b"\x1b$B;3ED\x1b(J", "ﾔﾏ=山田"),
    ("\\ISO 2022 IR 87", "山田".encode("iso2022_jp"), "山田"),
    ("\\ISO 2022 IR 87\\ISO 2022 IR 159", "鷗".encode("iso2022_jp_2"), "鷗"),
    ("\\ISO 2022 IR 149", b"\x1b$)C" + "홍길동".encode("euc_kr"), "홍길동"),
    ("\\ISO 2022 IR 58", b"\x1b$)A" + "张小东".encode("gb2312"), "张小东"),
    ("GBK", "張小東".encode("gbk"), "張小東"),
    ("GB18030", "王小东".encode("gb18030"), "王小东"),
    ("ISO_IR 192", "Nguyễn".encode(), "Nguyễn"),
    # Not the defined terms, but they can mean nothing else.
    ("ISO_IR192", "Nguyễn".encode(), "Nguyễn"),
    ("iso-ir-144", "Иванов".encode("iso8859_5"), "Иванов"),
    ("ISO_IR 149", "홍길동".encode("euc_kr"), "홍길동"),
    ("\\ISO2022_IR87", "山田".encode("iso2022_jp"), "山田"),
    ("gb-18030", "王小东".encode("gb18030"), "王小东"),
    ("", "Müller".encode("latin_1"), "Müller"),
]


def element(group, number, value):
    value += b" " * (len(value) % 2)
    return struct.pack("<2HL", group, number, len(value)) + value


@pytest.mark.parametrize(("label", "written", "name"), NAMES, ids=[label for label, *_ in NAMES])
def test_every_character_set_decodes_in_and_out_of_sequences(label, written, name):
    patient_name = element(0x10, 0x10, written)
    other_ids = element(0x10, 0x1002, element(0xFFFE, 0xE000, patient_name))
    dataset = read_dataset(element(8, 5, label.encode()) + element(8, 0x18, b"2.25.1") + patient_name + other_ids)
    assert (dataset.PatientName, dataset.OtherPatientIDsSequence[0].PatientName) == (name, name)
