"""One exam through `rop serve --model`, from DICOM to its report."""

import json
import tempfile
from pathlib import Path

from pydicom.uid import generate_uid

from dicom_node import ophthalmic_photograph
from harness.service import Service
from harness.tools import wait_for


def served_report(folder, bundle, eyes):
    """The result and the PDF. `eyes` gives each side's photographs."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        home = Path(scratch)
        study = generate_uid()
        files = []
        for side, photographs in eyes.items():
            for rgb in photographs:
                files.append(home / f"{len(files)}.dcm")
                ophthalmic_photograph(rgb, laterality=side, patient_id="phantom", study_uid=study).save_as(files[-1])
        with Service(home, "--model", bundle) as service:
            service.send(*files)
            wait_for(lambda: list(service.data_dir.glob("reports/**/*.json")), 120, "the report")
            (result,) = service.data_dir.glob("reports/**/*.json")
            return json.loads(result.read_bytes()), result.with_suffix(".pdf").read_bytes()
