import errno
import struct
import zipfile
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pydicom.fileset import FileSet

from dicom_node import DamagedError, OverLimitError, UndecodableError, ophthalmic_photograph
from rop_clinical import Refusal
from rop_worker.files.finding import find_files, refusal_of_file
from rop_worker.files.photographs import count_photographs, is_photograph, read_photograph, read_photographs
from rop_worker.files.sides import OwnNames, side_from_name
from rop_worker.text.errors import UserError
from tests.support.spoiling import FILLS, cut, encoded, field, filled, pdf_with

FIELD = field()
JPEG = encoded(FIELD, "JPEG")


@pytest.mark.parametrize(
    ("name", "side"),
    [
        ("OD_1.jpg", "R"),
        ("os3.PNG", "L"),
        ("17_2024-01-02_L_3.jpg", "L"),
        ("Right eye/1.jpg", "R"),
        ("RightEye_1.jpg", "R"),
        ("baby_OD1.jpg", "R"),
        ("07L.jpg", "L"),
        ("N-1-L.png", "L"),
        ("N-1-R-2.png", "R"),
        ("12R (3).jpg", "R"),
        ("baby_RE_temporal.jpg", "R"),
        ("LE_2.jpg", "L"),
        ("07LE.jpg", "L"),
        ("Minh_Le_OD_1.jpg", "R"),
        ("07L - Copy (2).jpg", "L"),
        ("OS (2)/1.jpg", "L"),
        (" OD /1.jpg", "R"),
        ("Left\N{NO-BREAK SPACE}eye photos/1.jpg", "L"),
        ("\N{FULLWIDTH LATIN CAPITAL LETTER O}\N{FULLWIDTH LATIN CAPITAL LETTER D}1.jpg", "R"),
        ("LE/1.jpg", "L"),
        ("Le/1.jpg", None),
        ("LE_MINH_1.jpg", None),
        ("Minh_Le_1.jpg", None),
        ("baby_re_take.jpg", None),
        ("J-L-Picard 1.jpg", None),
        ("Baby L Smith 1.jpg", None),
        ("Le_Minh_1.jpg", None),
        ("re-take 1.jpg", None),
        ("wright.jpg", None),
        ("left-overs/1.jpg", None),
        ("left/OD_1.jpg", None),
        ("retcam_001.jpg", None),
        ("R0001.jpg", "R"),
        ("R0010042.JPG", None),
    ],
)
def test_side_comes_from_whole_words_that_agree(name, side):
    assert side_from_name(Path(name)) == side


@pytest.mark.parametrize(
    ("patient_id", "patient_name", "name", "side"),
    [
        ("L1042", "", "l1042_3.jpg", None),
        ("L1042", "", "L1042R.jpg", "R"),
        ("L1042", "", "L1042_L_3.jpg", "L"),
        ("R-17", "", "R17.jpg", None),
        ("R-17", "", "OS/R-17 (2).jpg", "L"),
        ("R-17", "", "R-170.jpg", "R"),
        ("1042L", "", "1042L_3.jpg", None),
        ("OS/77", "", "OS_77_OD.jpg", "R"),
        ("17", "Okafor^Baby", "17_R_1.jpg", "R"),
        ("17", "Okafor^Baby", "baby_RE.jpg", "R"),
        ("17", "Le^Minh", "MINH_LE_1.jpg", None),
        ("17", "Le^Minh", "LE/OD_1.jpg", "R"),
        ("17", "Okafor^Ada^L", "Okafor_Ada_L_1.jpg", None),
        ("17", "Okafor^Ada^L", "L_1.jpg", "L"),
    ],
)
def test_the_infants_own_id_and_name_give_no_side(patient_id, patient_name, name, side):
    assert side_from_name(Path(name), OwnNames((patient_id,), (patient_name,))) == side


def test_nothing_to_grade_is_an_error(tmp_path):
    with pytest.raises(UserError, match="holds no"):
        find_files([tmp_path])
    with pytest.raises(UserError, match="does not exist"):
        find_files([tmp_path / "missing"])


def dicom(**changes):
    dataset, file = ophthalmic_photograph(FIELD, laterality="R"), BytesIO()
    for name, value in changes.items():
        setattr(dataset, name, value)
    dataset.save_as(file)
    return file.getvalue()


def archive(*names):
    file = BytesIO()
    with zipfile.ZipFile(file, "w") as members:
        for name in names:
            members.writestr(name, "x")
    return file.getvalue()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


PICTURES = {"a.jfif": JPEG, ".b.jpg": JPEG, "._c.jpg": JPEG, "d.dcm": JPEG, "e.txt": encoded(FIELD, "WEBP")}
PICTURES |= {"f": encoded(FIELD, "BMP"), "g.ridge.png": encoded(FIELD, "PNG"), "cut.jpg": JPEG[:30]}
DICOM = {
    "h.jpg": dicom(),
    "IM1": dicom()[dicom().index(b"\x08\0\x05\0CS") :],
    "i.tif": dicom(preamble=encoded(FIELD[:2, :2], "TIFF")[:128]),
}
REFUSED = {
    "film": (b"\0\0\0\x18ftypmp42" + bytes(99), Refusal.VIDEO),
    "film.avi": (b"RIFF\0\0\0\0AVI LIST", Refusal.VIDEO),
    "phone.heic": (b"\0\0\0\x18ftypheic" + bytes(99), Refusal.UNSUPPORTED),
    "exam.zip": (archive("1.jpg"), Refusal.UNSUPPORTED),
    "exam.bin": (b"\x17\x03 unknown", Refusal.UNSUPPORTED),
    "mail.eml": (b"Subject: eyes\n\n" + (b"QUJD" * 19 + b"\r\n") * 99, Refusal.UNSUPPORTED),
    "letter.docx": (archive("[Content_Types].xml", "word/media/image1.jpeg"), Refusal.IN_DOCUMENT),
    "print.pdf": (pdf_with(FIELD), Refusal.IN_DOCUMENT),
    "empty": (b"", Refusal.UNDECODABLE),
    "download.jpg": (b"<html>Not found</html>", Refusal.UNDECODABLE),
}
NO_EYE = {
    "notes.txt": "Größe".encode("cp1252"),
    "notes.csv": "a;b".encode("utf-16"),
    "letter.pdf": pdf_with(FIELD[:60, :60]),
    "labels.xlsx": archive("[Content_Types].xml", "xl/workbook.xml"),
}
LITTER = dict.fromkeys(["._a.jpg", ".DS_Store", "Thumbs.db", "~$letter.docx"], b"\0\5\x16\7")
LITTER |= {f"{folder}/1.jpg": JPEG for folder in ("@eaDir/a.jpg", "$RECYCLE.BIN", "__MACOSX", ".snapshot/daily")}
LITTER |= {"a.disc.png": encoded(FIELD[..., 0], "PNG"), "a.pdf": pdf_with(FIELD, creator="rop-worker 0.1.0")}


def test_everything_under_a_folder_is_accounted_for(tmp_path):
    write(tmp_path, PICTURES | DICOM | {name: content for name, (content, _) in REFUSED.items()} | NO_EYE | LITTER)
    FileSet().write(tmp_path)
    passed_over = []
    found = find_files([tmp_path, tmp_path / "f"], passed_over.append)
    assert sorted(path.name for path in found) == sorted([*PICTURES, *DICOM, *REFUSED])
    assert {path.name for path in passed_over} == set(NO_EYE)
    assert {path.name for path in found if is_photograph(path)} == set(PICTURES)
    assert {name: refusal_of_file(tmp_path / name) for name in REFUSED} == {n: r for n, (_, r) in REFUSED.items()}


def test_links_are_followed_and_what_cannot_be_read_is_found(tmp_path, monkeypatch):
    write(tmp_path, {"elsewhere/1.jpg": JPEG, "exam/locked/2.jpg": JPEG})
    for name, target in {"linked": "../elsewhere", "loop": ".", "broken": "gone", "knot": "knot"}.items():
        (tmp_path / "exam" / name).symlink_to(target)
    listing = Path.iterdir
    monkeypatch.setattr(Path, "iterdir", lambda path: listing(path / "gone" if path.name == "locked" else path))
    found = find_files([tmp_path / "exam"])
    assert [path.name for path in found] == ["broken", "knot", "1.jpg", "locked"]
    assert refusal_of_file(found[-1]) is Refusal.UNDECODABLE


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "picture").write_bytes(content)
        return tmp_path / "picture"

    return save


@pytest.mark.parametrize("kind", ["TIFF", "MPO", "GIF", "PNG", "WEBP"])
def test_no_page_is_lost(saved, kind):
    pages = [FIELD, FIELD[..., ::-1], FIELD // 2]
    path = saved(encoded(FIELD, kind, save_all=True, append_images=[Image.fromarray(page) for page in pages[1:]]))
    assert count_photographs(path) == 3
    assert np.abs(np.array(list(read_photographs(path)), int) - pages).mean() < 5


def test_a_page_that_is_cut_off_is_counted_and_damaged(saved):
    path = saved(cut(encoded(FIELD, "TIFF", save_all=True, append_images=[Image.fromarray(FIELD)]), 0.7))
    pages = read_photographs(path)
    assert count_photographs(path) == 2
    assert np.array_equal(next(pages), FIELD)
    with pytest.raises(DamagedError):
        next(pages)


@pytest.mark.parametrize("share", [0.15, 0.5, 0.8])
@pytest.mark.parametrize(
    ("kind", "options", "end"),
    [
        *(("JPEG", {}, end) for end in (b"", b"\xff\xd9", bytes(50_000), bytes(50_000) + b"\xff\xd9")),
        ("JPEG", {"progressive": True}, b"\xff\xd9"),
        ("JPEG", {"restart_marker_rows": 1, "optimize": True}, b"\xff\xd9"),
        *(("JPEG2000", {}, end) for end in (b"", b"\xff\xd9")),
        *((kind, {}, b"") for kind in ("PNG", "BMP", "TIFF", "WEBP")),
    ],
    ids=lambda value: str(len(value)) if isinstance(value, bytes) else None,
)
def test_a_picture_cut_short_is_damaged(saved, kind, options, end, share):
    whole = encoded(FIELD, kind, **options)
    assert np.abs(read_photograph(saved(whole)).astype(int) - FIELD).mean() < 5
    with pytest.raises(DamagedError):
        read_photograph(saved(cut(whole, share) + end))


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
@pytest.mark.parametrize("rows", [(0.15, 1), (0.8, 1), (0, 0.6), (0.3, 0.6)])
@pytest.mark.parametrize("fill", FILLS)
def test_a_picture_partly_filled_is_damaged(saved, kind, rows, fill):
    with pytest.raises(DamagedError):
        read_photograph(saved(encoded(filled(FIELD, fill, *rows), kind)))


def test_a_fill_is_found_through_lossy_compression(saved, data_dir):
    photo = read_photograph(data_dir / "hvdropdb/images/retcam_061.jpg")
    with pytest.raises(DamagedError):
        read_photograph(saved(encoded(filled(photo, "grey", 0.15), "WEBP")))


@pytest.mark.parametrize(
    "picture",
    [
        FIELD // 30,
        FIELD * 0,
        np.pad(FIELD, ((90, 90), (0, 0), (0, 0))),
        np.pad(FIELD, ((0, 0), (0, 200), (0, 0))),
        np.pad(FIELD, ((20, 300), (50, 50), (0, 0)), constant_values=255),
        np.vstack([FIELD, FIELD[:20] * 0, FIELD]),
    ],
    ids=["dark", "black", "letterbox", "side panel", "on a page", "gutter"],
)
def test_darkness_and_margins_are_no_damage(saved, picture):
    assert read_photograph(saved(encoded(picture, "JPEG"))).shape == picture.shape


def test_no_real_photograph_is_taken_for_damaged(data_dir):
    paths = [*data_dir.glob("*/images/*"), *data_dir.glob("atlas/*.png"), *data_dir.glob("laser/*.jpg")]
    assert len(paths) > 500
    assert all(read_photograph(path).ndim == 3 for path in paths)


@pytest.mark.parametrize(
    "fields",
    [
        [(0x0112, 3, 1, b"\6"), (0x011A, 2, 3, b"72")],
        [(0x0112, 2, 2, b"6"), (0x0128, 2, 3, b"in")],
        [(0x0112, 4, 1, b"\6"), (0x8769, 4, 1, b"\xff\xff\xff")],
        [(0x0112, 3, 1, b"\6"), (0x011A, 5, 1, b"\xff\xff"), (0x0128, 3, 1, b"\2")],
        [(0x010F, 2, 99, b"\xff\xff"), (0x0112, 3, 1, b"\6")],
    ],
)
@pytest.mark.filterwarnings("ignore:::PIL")
def test_sloppy_exif_still_turns_the_picture_upright(saved, fields):
    exif = b"Exif\0\0II*\0\x08\0\0\0" + struct.pack("<H", len(fields))
    exif += b"".join(struct.pack("<HHI4s", *each) for each in fields) + bytes(4)
    assert np.abs(read_photograph(saved(encoded(np.rot90(FIELD), "JPEG", exif=exif))).astype(int) - FIELD).mean() < 5


def test_faults_of_the_file_system_are_told_from_the_pictures(saved, tmp_path, monkeypatch):
    with pytest.raises(UndecodableError):
        read_photograph(saved(b"words"))
    with pytest.raises(OverLimitError):
        read_photograph(saved(JPEG.replace(struct.pack(">BHH", 8, 240, 320), struct.pack(">BHH", 8, 8000, 8000))))
    with pytest.raises(FileNotFoundError):
        read_photograph(tmp_path / "missing")

    def stale(*_, **__):
        raise OSError(errno.ESTALE, "Stale file handle")

    path = saved(JPEG)
    monkeypatch.setattr(Path, "open", stale)
    for read in (read_photograph, count_photographs, is_photograph):
        with pytest.raises(OSError, match="Stale"):
            read(path)
