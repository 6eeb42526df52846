"""Send a drawn exam to the trial's PACS: python camera.py HOST PORT."""

import sys
import tempfile
from pathlib import Path

from pydicom import dcmread
from pynetdicom import AE

from rop_worker.demo.exam import SYNTHETIC_TRUTH, draw_exam


def main(host: str, port: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        images = [dcmread(drawn.path) for drawn in draw_exam(Path(scratch))]
    camera = AE("CAMERA")
    camera.add_requested_context(images[0].SOPClassUID, images[0].file_meta.TransferSyntaxUID)
    association = camera.associate(host, int(port), ae_title="ORTHANC")
    if not association.is_established:
        sys.exit(f"Orthanc does not answer at {host}:{port}")
    stored = sum(association.send_c_store(image).get("Status") == 0 for image in images)
    association.release()
    if stored < len(images):
        sys.exit(f"Orthanc stored only {stored} of {len(images)} images")
    print(f"Sent {stored} drawn images, showing {SYNTHETIC_TRUTH}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
