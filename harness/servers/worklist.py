"""Asking for a Modality Worklist, as a camera does, and DCMTK's server of one."""

import subprocess
from contextlib import contextmanager

from pydicom import DataElement, Dataset, config
from pydicom.datadict import dictionary_VR
from pydicom.uid import ExplicitVRLittleEndian
from pynetdicom import AE

from dicom_node.conformance import MODALITY_WORKLIST, VERIFICATION
from harness.tools import free_port, is_listening, require, wait_for

STEPS = "ScheduledProcedureStepSequence"


def keys(step=None, **values):
    """A data set whose values are not checked. `step` has the keys of its scheduled step."""
    dataset = Dataset()
    for keyword, value in values.items():
        dataset.add(DataElement(keyword, dictionary_VR(keyword), value, validation_mode=config.IGNORE))
    if step is not None:
        setattr(dataset, STEPS, [keys(**step)])
    return dataset


@contextmanager
def calling(port, title="CAMERA", syntax=ExplicitVRLittleEndian):
    camera = AE(title)
    camera.dimse_timeout = 10
    camera.add_requested_context(MODALITY_WORKLIST, syntax)
    camera.add_requested_context(VERIFICATION)
    association = camera.associate("127.0.0.1", port, ae_title="ROP")
    try:
        yield association
    finally:
        association.release()


def ask(association, query):
    """The matches, and the status of every response."""
    responses = list(association.send_c_find(query, MODALITY_WORKLIST))
    return [match for _, match in responses if match], [status.get("Status") for status, _ in responses]


@contextmanager
def wlmscpfs(folder, entries):
    """DCMTK's server, with these data sets as its list. Yields its port."""
    (folder / "ROP").mkdir(parents=True)
    (folder / "ROP" / "lockfile").touch()
    for number, entry in enumerate(entries):
        entry.save_as(folder / "ROP" / f"{number}.wl", implicit_vr=False, little_endian=True)
    port = free_port()
    command = [require("wlmscpfs"), "--quiet", "--keep-char-set", "--disable-file-reject", "-dfp", folder, str(port)]
    with subprocess.Popen(command) as server:
        try:
            wait_for(lambda: is_listening(port))
            yield port
        finally:
            server.terminate()
