import pytest
from pydicom import Dataset

from dicom_node import read_header
from dicom_node.objects.laterality import frame_lateralities


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def region(code):
    return [item(CodeValue="81745001", AnatomicRegionModifierSequence=[item(CodeValue=code)])]


def group(side):
    return item(FrameAnatomySequence=[item(FrameLaterality=side)])


@pytest.mark.filterwarnings("ignore:::pydicom")
@pytest.mark.parametrize(
    ("attributes", "side"),
    [
        ({}, None),
        ({"ImageLaterality": "R"}, "R"),
        ({"ImageLaterality": "l"}, "L"),
        ({"ImageLaterality": "OS"}, "L"),
        ({"ImageLaterality": "B"}, None),
        ({"ImageLaterality": ["R", "L"]}, None),
        ({"Laterality": "L"}, "L"),
        ({"AnatomicRegionSequence": region("24028007")}, "R"),
        ({"AnatomicRegionSequence": region("G-A101")}, "L"),
        (
            {
                "PrimaryAnatomicStructureSequence": [
                    item(PrimaryAnatomicStructureModifierSequence=[item(CodeValue="7771000")])
                ]
            },
            "L",
        ),
        ({"SharedFunctionalGroupsSequence": [group("R")]}, "R"),
        ({"ProtocolName": "ROP OS"}, "L"),
        ({"ImageLaterality": "R", "Laterality": "L"}, None),
        ({"ImageLaterality": "R", "AnatomicRegionSequence": region("7771000")}, None),
        ({"ImageLaterality": "R", "ImageComments": "left eye"}, "R"),
        ({"Laterality": "R", "ImageComments": "worse than left eye"}, "R"),
        ({"Laterality": "B", "ImageComments": "OS"}, "L"),
        ({"Laterality": "B", "SeriesDescription": "OS"}, None),
        ({"ImageComments": "OS", "SeriesDescription": "OD"}, None),
        ({"ImageLaterality": "R", "SeriesDescription": "OS"}, "R"),
        ({"ImageLaterality": "B", "SeriesDescription": "OD"}, None),
        ({"ImageLaterality": "R", "SeriesDescription": "ROP screening OU"}, "R"),
        ({"ImageLaterality": "L", "ImageComments": "OD centred"}, "L"),
        ({"SeriesDescription": "both eyes", "ProtocolName": "OD"}, None),
    ],
)
def test_coded_sides_must_agree_and_outrank_text(encode, attributes, side):
    assert read_header(encode(**attributes)).lateralities == (side,)


@pytest.mark.parametrize(
    ("side", "phrases"),
    [
        ("R", ["OD", "od", "Fundus_OD_03", "O.D. temporal", "Right Eye", "RE nasal", "right eye, looking left"]),
        ("L", ["OS", "img3os", "LEFT", "LE", "photo of the left eye", "OS, temporal to OD", "os temporal"]),
        (None, ["OU", "OD/OS", "right and left", "bright photos", "PERIOD", "RE-SCREEN", "OD-centered", "gaze right"]),
        ("R", ["Photographer: Dr Le; Eye: OD", "Right eye, worse than left eye", "RightEye", "R eye"]),
        (None, ["Photographer: Dr Le", "DR. LE", "Le, Minh", "worse than left eye", "baby left early", "L", "RE: ROP"]),
        (None, ["laser last week (left eye)", "left eye not imaged", "compare OS"]),
        (None, ["examinar os olhos", "le fond d'oeil", "od urodzenia", "ridge at upper left"]),
    ],
)
def test_free_text(side, phrases):
    found = {phrase: frame_lateralities(item(ImageComments=phrase), 1)[0] for phrase in phrases}
    assert found == dict.fromkeys(phrases, side)


@pytest.mark.parametrize(("vr", "value", "side"), [("LO", "OS", "L"), ("UN", b"OD", "R"), ("LO", "LEFT", None)])
def test_private_attributes(vr, value, side):
    dataset = Dataset()
    dataset.private_block(0x0011, "CAMERA", create=True).add_new(1, vr, value)
    assert frame_lateralities(dataset, 1) == (side,)


def test_each_frame_has_its_own_side(encode):
    data = encode(NumberOfFrames=4, PerFrameFunctionalGroupsSequence=[group("R"), group("L"), group("B")])
    assert read_header(data).lateralities == ("R", "L", None, None)


def test_an_object_of_both_eyes_leaves_the_side_to_its_frames(encode):
    data = encode(ImageLaterality="B", NumberOfFrames=2, PerFrameFunctionalGroupsSequence=[group("R"), group("L")])
    assert read_header(data).lateralities == ("R", "L")


@pytest.mark.parametrize(
    ("attributes", "is_external"),
    [
        ({}, False),
        *(({"ImageComments": label}, True) for label in ("Iris", "OD external view", "Anterior segment, left eye")),
        ({"SeriesDescription": "Anterior Segment OS"}, True),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "", "EXTERNAL"]}, True),
        ({"AnatomicRegionSequence": [item(CodeValue="41296002")]}, True),
        *(
            ({"ImageComments": remark}, False)
            for remark in ("Photographer: Iris Wong", "ridge anterior to the equator", "anterior temporal", "no iris")
        ),
        *(({"SeriesDescription": series}, False) for series in ("Iris and fundus", "External referral")),
        ({"SeriesDescription": "Iris", "ImageComments": "OD temporal"}, False),
    ],
)
def test_only_a_code_or_a_label_makes_an_external_view(encode, attributes, is_external):
    assert read_header(encode(**attributes)).external_view is is_external
