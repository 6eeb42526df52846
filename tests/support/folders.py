"""Folders of photographs, and infants to import them for."""

import itertools
import os
from datetime import datetime, time

from PIL import ExifTags, Image

from harness.fake_grader import Shows, picture
from rop_clinical.record import Details
from rop_worker.ledger import RECORDS
from rop_worker.records.patients.details import IdInUnit, enrol
from rop_worker.records.writer import Actor
from tests.support.infants import BORN

NURSE = Actor("nurse")
BOTH_EYES = [f"{side}/{number}.png" for side in ("OD", "OS") for number in (1, 2, 3)]
_seeds = itertools.count(10_000)


def folder_of(folder, names=BOTH_EYES, shows=Shows.NORMAL, taken=None, modified=None):
    """New pictures under these names. The first shows what is asked for, and the rest are healthy.

    `taken` is the day in their EXIF, and `modified` that of their files.
    """
    options = {"exif": exif_of(taken)} if taken else {}
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture(shows if name == names[0] else Shows.NORMAL, next(_seeds))).save(
            folder / name, **options
        )
        if modified:
            moment = datetime.combine(modified, time(9)).timestamp()
            os.utime(folder / name, (moment, moment))
    return folder


def exif_of(day):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"{day:%Y:%m:%d} 09:00:00"
    return exif.tobytes()


def enrolled(pipeline, patient_id="A1", unit=""):
    """The id of a new infant, with the name and birth date that `images_of` gives."""
    details = Details(name=f"Family{patient_id}^Baby", born=BORN, gestation_days=185, weight_grams=840)
    with pipeline.ledger.write(lock=RECORDS) as session:
        return enrol(session, pipeline.settings, NURSE, IdInUnit(unit, patient_id), details, is_new=True).id
