from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from pydicom import dcmread, uid
from pydicom.encaps import encapsulate
from pydicom.pixels import get_decoder

from dicom_node import Kind, OverLimitError, UndecodableError, read_frames, read_header
from dicom_node.conformance import DECODERS, ENCAPSULATED_UNCOMPRESSED
from tests.support.tools import run

pytestmark = pytest.mark.filterwarnings("ignore:::pydicom")


def only_frame(source):
    (frame,) = read_frames(source)
    return frame


def difference(a, b):
    return np.abs(a.astype(int) - b).mean()


def jpeg(picture):
    file = BytesIO()
    Image.fromarray(picture).save(file, "JPEG", quality=95)
    return file.getvalue()


def as_jpeg(*frames):
    return {
        "TransferSyntaxUID": uid.JPEGBaseline8Bit,
        "PhotometricInterpretation": "YBR_FULL_422",
        "PixelData": encapsulate(list(frames)),
    }


def test_every_chosen_decoder_is_installed():
    assert [s.name for s, plugin in DECODERS.items() if plugin and plugin not in get_decoder(s).available_plugins] == []


@pytest.mark.parametrize(
    ("command", "tolerance"),
    [
        *((f"dcmconv {option}", 0) for option in ("+ti", "+tb", "+td")),
        *((f"dcmcjpeg {option}", 0) for option in ("+e1", "+el")),
        *((f"gdcmconv {option}", 0) for option in ("--j2k", "--jpeg", "--jpegls", "--rle", "--deflated")),
        ("gdcmconv --raw --planar-configuration 1", 0),
        ("dcmcrle", 0),
        *((f"dcmcjpls {option}", 0) for option in ("+il", "+is", "+in")),
        ("dcmcjpls +en", 2),
        *((f"dcmcjpeg {option}", 2) for option in ("+eb", "+eb +s4", "+eb +cr", "+ee +be")),
    ],
)
def test_copies_transcoded_by_other_toolkits(photograph, picture, tmp_path, command, tolerance):
    run(*command.split(), photograph, tmp_path / "copy.dcm")
    assert difference(only_frame(tmp_path / "copy.dcm"), picture) <= tolerance


@pytest.mark.parametrize(
    ("command", "tolerance"),
    [
        *((command, 0) for command in ("dcmconv +tb", "dcmcjpeg +e1", "dcmcjpls", "dcmcrle", "gdcmconv --j2k")),
        *((f"dcmcjpeg +ee +bt {option}", 2) for option in ("+cy", "+cr")),
    ],
)
def test_transcoded_copies_of_two_12_bit_frames(photograph, picture, tmp_path, command, tolerance):
    dataset, frames = dcmread(photograph), np.stack([picture, picture[::-1]])
    dataset.update({"BitsAllocated": 16, "BitsStored": 12, "HighBit": 11, "NumberOfFrames": 2})
    dataset.add_new("PixelData", "OW", (frames.astype("<u2") << 4).tobytes())
    dataset.save_as(photograph)
    run(*command.split(), photograph, tmp_path / "copy.dcm")
    assert difference(np.stack(list(read_frames(tmp_path / "copy.dcm"))), frames) <= tolerance


@pytest.mark.parametrize("entries", [[], ["+pe"]], ids=["8-bit", "16-bit"])
@pytest.mark.parametrize("command", ["dcmconv +te", "dcmconv +tb", "dcmconv +ti", "dcmcrle"])
def test_transcoded_copies_with_a_palette(photograph, picture, tmp_path, entries, command):
    run("dcmquant", *entries, photograph, tmp_path / "palette.dcm")
    run(*command.split(), tmp_path / "palette.dcm", tmp_path / "copy.dcm")
    assert difference(only_frame(tmp_path / "copy.dcm"), picture) < 2


def test_uncompressed_frames_may_be_encapsulated(encode, picture):
    frames = [picture, picture[::-1]]
    pixels = encapsulate([frame.tobytes() for frame in frames])
    data = encode(TransferSyntaxUID=ENCAPSULATED_UNCOMPRESSED, PixelData=pixels, NumberOfFrames=2)
    assert np.array_equal(list(read_frames(data)), frames)


def test_every_sample_image_decodes_as_its_header_says(data_dir):
    headers = {path: read_header(path) for path in (data_dir / "dicom").glob("*.dcm")}
    images = {path: header for path, header in headers.items() if header.kind is Kind.STILL_IMAGE}
    assert len(images) >= 30
    for path, header in images.items():
        frames = [(frame.shape, frame.dtype) for frame in read_frames(path)]
        assert frames == [((header.rows, header.columns, 3), np.uint8)] * header.frames, path.name


@pytest.mark.parametrize(
    ("name", "reference", "tolerance"),
    [
        *(
            (f"pattern_{name}", "pattern_rgb_reference", tolerance)
            for name, tolerance in {
                "j2k_lossless": 0,
                "jpeg_lossless": 0,
                "jpegls_lossless": 0,
                "rle": 0,
                "j2k_lossy": 2,
                "jpegls_nearlossless": 2,
                "jpeg_baseline_ybr422": 2,
                "jpeg_baseline_ybrfull": 2,
                "palette16": 2,
            }.items()
        ),
        ("us_rgb_planar1", "us_rgb_planar0", 0),
        ("sc_ybr_full_native", "sc_rgb_big_endian", 2),
        ("sc_ybr_full_422_native", "sc_rgb_big_endian", 2),
        ("sc_jpeg_implicit_dataset", "sc_rgb_implicit_le", 2),
        ("sc_jpeg_rgb_app14", "sc_rgb_implicit_le", 2),  # another tile of the same pale slide
        ("sc_jpeg_rgb_no_transform", "sc_rgb_implicit_le", 2),
    ],
)
def test_samples_match_their_reference(data_dir, name, reference, tolerance):
    frame, expected = (only_frame(data_dir / "dicom" / f"{stem}.dcm") for stem in (name, reference))
    below_caption = slice(100 if name.startswith("pattern") else 0, None)  # each test card names its own syntax
    assert difference(frame[below_caption], expected[below_caption]) <= tolerance


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_deep_samples_are_scaled(encode, picture, bits):
    pixels = (picture.astype("<u2") << (bits - 8)).tobytes()
    data = encode(BitsAllocated=16, BitsStored=bits, HighBit=bits - 1, PixelData=pixels)
    assert np.array_equal(only_frame(data), picture)


@pytest.mark.parametrize("colour", ["MONOCHROME1", "MONOCHROME2"])
def test_grey_is_repeated(encode, picture, colour):
    grey = picture[..., 0]
    stored = 255 - grey if colour == "MONOCHROME1" else grey
    data = encode(SamplesPerPixel=1, PhotometricInterpretation=colour, PixelData=stored.tobytes())
    assert np.array_equal(only_frame(data), np.dstack([grey] * 3))


@pytest.mark.parametrize("attribute", ["PlanarConfiguration", "NumberOfFrames", "PixelRepresentation", "BitsStored"])
def test_an_attribute_with_one_usual_value_may_be_missing(encode, picture, attribute):
    assert np.array_equal(only_frame(encode(**{attribute: None})), picture)


def test_a_jpeg_labelled_rgb_is_decoded_by_its_own_markers(encode, picture):
    data = encode(**as_jpeg(jpeg(picture)) | {"PhotometricInterpretation": "RGB"})
    assert difference(only_frame(data), picture) < 2


def test_an_adobe_marker_does_not_convert_colours_twice(encode, picture):
    adobe = b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\1"
    stream = jpeg(picture)
    assert difference(only_frame(encode(**as_jpeg(stream[:2] + adobe + stream[20:]))), picture) < 2


def test_a_compressed_frame_labelled_planar_is_not_scrambled(encode, picture):
    assert difference(only_frame(encode(**as_jpeg(jpeg(picture)), PlanarConfiguration=1)), picture) < 2


def test_frames_before_a_damaged_one_are_given(encode, picture):
    frames = read_frames(encode(**as_jpeg(jpeg(picture), jpeg(picture)[:700]), NumberOfFrames=2))
    assert difference(next(frames), picture) < 2
    with pytest.raises(UndecodableError, match="damaged"):
        next(frames)


def test_frames_are_never_lost_silently(encode, picture):
    for attributes in (
        {**as_jpeg(jpeg(picture)), "NumberOfFrames": 2},
        {**as_jpeg(jpeg(picture), jpeg(picture)), "NumberOfFrames": 1},
        {"PixelData": picture.tobytes() * 2, "NumberOfFrames": None},
    ):
        with pytest.raises(UndecodableError):
            list(read_frames(encode(**attributes)))


def test_a_header_that_disagrees_with_the_codestream_is_not_believed(encode, picture):
    with pytest.raises(UndecodableError, match="does not match"):
        only_frame(encode(**as_jpeg(jpeg(picture)), Rows=101, Columns=74))


@pytest.mark.parametrize(
    ("attributes", "error", "message"),
    [
        ({"PixelData": None}, UndecodableError, "missing"),
        ({"PixelData": bytes(100)}, UndecodableError, "damaged"),
        ({"Rows": None}, UndecodableError, "damaged"),
        ({"PhotometricInterpretation": "CMYK"}, UndecodableError, "colour space"),
        ({"SOPClassUID": uid.VideoPhotographicImageStorage}, UndecodableError, "video"),
        ({"Rows": 8000, "Columns": 8000}, OverLimitError, "50 megapixels"),
        ({"NumberOfFrames": 2001}, OverLimitError, "2,000"),
    ],
)
def test_refusals_name_their_cause(encode, attributes, error, message):
    with pytest.raises(error, match=message):
        only_frame(encode(**attributes))


def test_the_limit_holds_for_the_size_that_a_codestream_declares(encode, picture):
    stream = jpeg(picture).replace(b"\x08\0\x4a\0\x65", b"\x08\x20\0\x20\0")
    with pytest.raises(OverLimitError, match="8192 x 8192"):
        only_frame(encode(**as_jpeg(stream)))


def test_the_limit_holds_for_an_inflated_object(encode, monkeypatch):
    data = encode(TransferSyntaxUID=uid.DeflatedExplicitVRLittleEndian, PixelData=bytes(2**21))
    monkeypatch.setattr("dicom_node.objects.dataset.MAX_OBJECT_BYTES", 2**20)
    with pytest.raises(OverLimitError, match="1 MiB"):
        read_header(data)
