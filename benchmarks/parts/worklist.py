"""`findscu -W` against `rop serve`, and against DCMTK's `wlmscpfs` with the same entries."""

import tempfile
from datetime import date, timedelta
from functools import partial
from pathlib import Path

from pydicom import Dataset

from benchmarks.installation import service_in, started
from benchmarks.table import OTHER, SMALL, Table
from dicom_node import Association
from dicom_node.scp.matching import Query
from dicom_node.scp.responses import whole_identifier
from harness.servers.worklist import STEPS, keys, wlmscpfs
from harness.tools import run
from rop_clinical.record import Details
from rop_worker.config.settings import Settings
from rop_worker.ledger import RECORDS, open_ledger
from rop_worker.ledger.storage.spool import Spool
from rop_worker.monitoring.metrics import Metrics
from rop_worker.pipeline.receive.worklist import CameraWorklist
from rop_worker.records.patients.details import IdInUnit, enrol
from rop_worker.records.writer import Actor

_OF_PATIENT = ("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyInstanceUID", "AccessionNumber")
_OF_STEP = ("Modality=OP", "ScheduledStationAETitle=CAMERA", "ScheduledProcedureStepID")


def measure(table: Table, folder: Path) -> None:
    for infants in (20, table.size(2_000, 30)):
        service = service_in(folder, allowed_callers="CAMERA", guideline="aap-2018")
        entries = _enrol_due_infants(service.data_dir, infants)
        with started(service), wlmscpfs(Path(tempfile.mkdtemp(dir=folder), "dcmtk"), entries) as dcmtk_port:
            ports = {SMALL: service.port, OTHER: dcmtk_port}
            what = f"A worklist of {infants:,} infants against `wlmscpfs`"
            table.time(f"{what}: all of it", partial(_query, (), infants), ports, "ms", runs=5)
            table.time(f"{what}: one ID", partial(_query, ("PatientID=N7",), 1), ports, "ms", runs=5)


def _enrol_due_infants(data_dir: Path, infants: int) -> list[Dataset]:
    """Make a ledger in which this many infants are due, and return their worklist entries."""
    settings = Settings(data_dir=data_dir, guideline="aap-2018", allowed_callers=("CAMERA",))
    spool = Spool(data_dir)
    spool.prepare()
    born = date.today() - timedelta(weeks=10)
    with open_ledger(settings, upgrade=True) as ledger:
        with ledger.write(lock=RECORDS) as session:
            for number in range(infants):
                details = Details(name=f"Family{number}^Baby", sex="F", born=born, gestation_days=190, weight_grams=900)
                enrol(session, settings, Actor("benchmark"), IdInUnit("", f"N{number}"), details, is_new=True)
        camera = Association("", "CAMERA", "ROP", "127.0.0.1", 0)
        worklist = CameraWorklist(settings, ledger, Metrics(settings, ledger, spool))
        return [whole_identifier(entry) for entry in worklist.entries(camera, Query(keys()))]


def _query(more_keys: tuple[str, ...], matches: int, port: int) -> None:
    """Run findscu, and check how many entries it was given."""
    step_keys = [f"{STEPS}[0].{key}" for key in _OF_STEP]
    options = []
    for key in (*_OF_PATIENT, *step_keys, *more_keys):
        options += ["-k", key]
    found = run("findscu", "-W", "-aet", "CAMERA", "-aec", "ROP", *options, "127.0.0.1", port)
    assert found.stdout.count("(0010,0020)") == matches, found.stdout[-2000:]
