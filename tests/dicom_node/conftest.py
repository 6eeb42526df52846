from io import BytesIO

import numpy as np
import pytest

from dicom_node import ophthalmic_photograph


@pytest.fixture(scope="session")
def picture():
    """Smooth, of odd width and different in each channel, so that any swap, shift or wrong colour space shows."""
    y, x = np.mgrid[:74, :101]
    return np.dstack([100 + x, 40 + y, 20 + (x + y) // 4]).astype(np.uint8)


@pytest.fixture(scope="session")
def encode(picture):
    """The bytes of a photograph that names no side, with attributes set, or removed where the value is None."""

    def encode(**attributes):
        dataset = ophthalmic_photograph(picture, laterality=None, patient_id="P-1", patient_name="Doe^Baby")
        for keyword, value in {"ImageLaterality": None, **attributes}.items():
            target = dataset.file_meta if keyword == "TransferSyntaxUID" else dataset
            if value is None:
                target.pop(keyword, None)
            else:
                setattr(target, keyword, value)
        file = BytesIO()
        dataset.save_as(file)
        return file.getvalue()

    return encode


@pytest.fixture
def photograph(encode, tmp_path):
    path = tmp_path / "photograph.dcm"
    path.write_bytes(encode(ImageLaterality="R"))
    return path
