from io import BytesIO
from itertools import islice

import numpy as np
import pytest
from PIL import Image
from pydicom import dcmread, uid
from pydicom.encaps import encapsulate, generate_frames
from pydicom.pixels import convert_color_space, get_decoder

from dicom_node import (
    DamagedError,
    ObjectKind,
    OverLimitError,
    UndecodableError,
    ophthalmic_photograph,
    read_frames,
    read_header,
)
from dicom_node.conformance import DECODERS, ENCAPSULATED_UNCOMPRESSED
from dicom_node.objects.dataset import parse_received
from dicom_node.objects.header import header_of
from harness.tools import run
from tests.support.spoiling import FILLS, cut, field, filled

pytestmark = pytest.mark.filterwarnings("ignore:::pydicom")

FIELD = field()
COMPRESSED = (uid.JPEGBaseline8Bit, uid.JPEG2000Lossless, uid.JPEGLSLossless, uid.RLELossless)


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
    images = {path: header for path, header in headers.items() if header.kind is ObjectKind.STILL_IMAGE}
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


def test_sloppy_exif_in_a_frame_is_no_damage(encode, picture):
    resolution_beyond_the_end = b"\x1a\x01\5\0\1\0\0\0\xff\xff\0\0"
    exif = b"Exif\0\0II*\0\x08\0\0\0\1\0" + resolution_beyond_the_end + bytes(4)
    Image.fromarray(picture).save(file := BytesIO(), "JPEG", quality=95, exif=exif)
    assert difference(only_frame(encode(**as_jpeg(file.getvalue()))), picture) < 3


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


def stored(pictures, syntax=uid.ExplicitVRLittleEndian, **options):
    """The attributes of one or more frames, as their syntax stores them."""
    frames = np.array(pictures, ndmin=4)
    attributes = {"Rows": frames.shape[1], "Columns": frames.shape[2], "TransferSyntaxUID": syntax}
    if not syntax.is_encapsulated:
        return attributes | {"PixelData": frames.tobytes()}
    return attributes | {"PixelData": encapsulate([stream_of(frame, syntax) for frame in frames], **options)}


def stream_of(picture, syntax):
    if syntax == uid.JPEGBaseline8Bit:
        return jpeg(picture)
    if syntax == ENCAPSULATED_UNCOMPRESSED:
        return picture.tobytes()
    dataset = ophthalmic_photograph(picture, laterality=None)
    dataset.compress(syntax)
    return next(generate_frames(dataset.PixelData, number_of_frames=1))


@pytest.mark.parametrize("declared", [None, 0, 1, 2, 3])
@pytest.mark.parametrize(
    ("syntax", "options"),
    [
        *((syntax, {}) for syntax in (*COMPRESSED, uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian)),
        (ENCAPSULATED_UNCOMPRESSED, {"has_bot": False}),
        (uid.JPEGBaseline8Bit, {"has_bot": False, "fragments_per_frame": 3}),
    ],
)
def test_frames_are_never_lost_silently(encode, picture, syntax, options, declared):
    """As the service does it: the header says how many frames to ask for, and no more are read."""
    frames = [picture, picture[::-1], picture[:, ::-1]]
    data = encode(**stored(frames, syntax, **options), NumberOfFrames=declared)
    header = read_header(data)
    assert header == header_of(parse_received(data)[0])
    assert (header.frames, len(header.lateralities)) == (3, 3)
    assert difference(np.array(list(islice(read_frames(data), header.frames))), frames) < 2


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, *COMPRESSED])
def test_a_frame_that_is_missing_or_cut_off_is_counted_and_damaged(encode, picture, syntax):
    whole = encode(**stored([picture] * 2, syntax), NumberOfFrames=None)
    for data in (encode(**stored(picture, syntax), NumberOfFrames=2), whole[:-100]):
        frames = read_frames(data)
        assert read_header(data).frames == 2
        assert difference(next(frames), picture) < 2
        with pytest.raises(DamagedError):
            next(frames)


def test_padding_is_no_frame(encode, picture):
    assert np.array_equal(only_frame(encode(PixelData=picture.tobytes() + bytes(512))), picture)
    fragments = encapsulate([jpeg(picture), bytes(2)], has_bot=False)
    assert difference(only_frame(encode(**as_jpeg(jpeg(picture)) | {"PixelData": fragments})), picture) < 2


@pytest.mark.parametrize("end", [b"", b"\xff\xd9"])
@pytest.mark.parametrize("share", [0.15, 0.6, 0.9])
@pytest.mark.parametrize("syntax", COMPRESSED)
def test_a_frame_cut_short_is_damaged(encode, syntax, share, end):
    attributes = stored(FIELD, syntax) | {"PixelData": encapsulate([cut(stream_of(FIELD, syntax), share) + end])}
    with pytest.raises(DamagedError):
        only_frame(encode(**attributes))


@pytest.mark.parametrize("fill", FILLS)
def test_a_frame_partly_filled_is_damaged(encode, fill):
    with pytest.raises(DamagedError):
        only_frame(encode(**stored(filled(FIELD, fill, 0.4))))


def unmarked_jpeg(samples):
    """With no JFIF marker, and the samples stored as they are."""
    file = BytesIO()
    Image.frombytes("YCbCr", samples.shape[1::-1], samples.tobytes()).save(file, "JPEG", quality=98, subsampling=0)
    return encapsulate([file.getvalue()[:2] + file.getvalue()[20:]])


YCBCR = convert_color_space(FIELD, "RGB", "YBR_FULL")
PLANES = np.moveaxis(FIELD, 2, 0).tobytes()
EXCHANGED = {"Rows": 320, "Columns": 240}


@pytest.mark.parametrize(
    ("syntax", "lie"),
    [
        *((syntax, EXCHANGED) for syntax in (uid.ExplicitVRLittleEndian, *COMPRESSED)),
        *(
            (syntax, {"PhotometricInterpretation": colour})
            for syntax in (uid.ExplicitVRLittleEndian, *COMPRESSED)
            for colour in ("YBR_RCT", "YBR_ICT", "YBR_FULL", "YBR_FULL_422", "MONOCHROME2", None)
        ),
        *(
            (uid.ExplicitVRLittleEndian, lie)
            for lie in (
                {"PixelData": YCBCR.tobytes()},
                {"PixelData": YCBCR.tobytes(), "PhotometricInterpretation": "YBR_FULL_422"},
                {"PixelData": PLANES},
                {"PixelData": PLANES, **EXCHANGED},
                {"PlanarConfiguration": 1},
                {"SamplesPerPixel": 1},
                {"SamplesPerPixel": None, "BitsAllocated": None},
                {"PixelRepresentation": 1},
                {"BitsAllocated": 16, "BitsStored": 16},
                {"BitsAllocated": 16, "BitsStored": 16, "PixelData": FIELD.astype("<u2").tobytes()},
                {"BitsAllocated": 16, "BitsStored": 16, "PixelData": (FIELD.astype("<u2") << 4).tobytes()},
                {"PixelData": np.dstack([FIELD, np.full(FIELD.shape[:2], 255, np.uint8)]).tobytes()},
                {"PixelData": jpeg(FIELD)},
                {"PixelData": encapsulate([jpeg(FIELD)])},
            )
        ),
        *(
            (uid.JPEGBaseline8Bit, lie)
            for lie in (
                {"Rows": 100, "Columns": None, "SamplesPerPixel": 1, "BitsAllocated": 16},
                {"TransferSyntaxUID": uid.JPEG2000},
                {"PixelData": unmarked_jpeg(YCBCR)},
                {"PixelData": unmarked_jpeg(FIELD), "PhotometricInterpretation": "YBR_FULL"},
            )
        ),
        (uid.JPEG2000Lossless, {"TransferSyntaxUID": uid.JPEGBaseline8Bit}),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else value.keyword,
)
def test_the_pixels_decide_where_the_header_contradicts_them(encode, syntax, lie):
    assert difference(only_frame(encode(**stored(FIELD, syntax) | lie)), FIELD) < 3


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
