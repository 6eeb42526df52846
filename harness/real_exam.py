"""An exam of real photographs, as DICOM files."""

import csv
from datetime import datetime

from pydicom.uid import generate_uid

from dicom_node import ophthalmic_photograph
from harness.data import data_path
from rop_worker.files.photographs import read_photograph


def twelve_photographs(camera="retcam", fold=0):
    """Pairs of side and pixels: a fold's first six healthy ones as a right eye, its first six ridges as a left."""
    with data_path("hvdropdb", "manifest.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if (row["camera"], row["fold"]) == (camera, str(fold))]
    eyes = {"R": [row for row in rows if row["rop"] == "no"], "L": [row for row in rows if row["ridge"]]}
    return [(side, read_photograph(data_path("hvdropdb", row["image"]))) for side in eyes for row in eyes[side][:6]]


def write_exam(photographs, folder, **fields):
    """The files by SOP Instance UID. Unless `fields` say otherwise, it is a new study of a new patient."""
    study = generate_uid()
    usual = {"study_uid": study, "patient_id": study[-12:], "acquired_at": datetime(2026, 2, 19, 9, 30)}
    paths = {}
    for number, (side, rgb) in enumerate(photographs, 1):
        place = {"series_number": "RL".index(side) + 1, "instance_number": number}
        dataset = ophthalmic_photograph(rgb, laterality=side, **(usual | place | fields))
        paths[dataset.SOPInstanceUID] = folder / f"{number}.dcm"
        dataset.save_as(paths[dataset.SOPInstanceUID])
    return paths
