"""Each destination, and each way in but C-STORE. One report goes to all the destinations at once."""

import socket
from contextlib import ExitStack
from datetime import date, datetime
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import mkdtemp

from sqlalchemy import func, select

from benchmarks.installation import Pacs, command, command_on, new_visit, service_in, started
from benchmarks.table import LARGE, SMALL, Table
from harness.servers.certificates import Authority
from harness.servers.ehr import MRN, serving_ehr
from harness.servers.orthanc import dicomweb
from harness.tools import free_port, run, wait_for
from rop_worker.config.settings import Settings
from rop_worker.ledger import Delivery, Exam, Outbox, Revision, open_ledger
from rop_worker.pipeline.mllp import framed


def measure(table: Table, folder: Path) -> None:
    identity = Authority(folder / "tls").issue("hospital")
    hl7_port = free_port()
    files = {"Certificate": identity.certificate, "PrivateKey": identity.key, "TrustedCertificates": identity.ca}
    tls = {f"DicomTls{name}": str(path) for name, path in files.items()}
    with ExitStack() as stack:
        pacs = stack.enter_context(Pacs(folder, DicomAlwaysAllowFind=True, DicomAlwaysAllowGet=True, **dicomweb()))
        secured = stack.enter_context(
            Pacs(folder, DicomTlsEnabled=True, DicomTlsRemoteCertificateRequired=False, **tls)
        )
        ehr = stack.enter_context(serving_ehr(identity))
        archives = [pacs.url, f"{pacs.http_url}/dicom-web"]
        others = [secured.url.replace("dicom", "dicom+tls"), Path(mkdtemp(dir=folder)).as_uri()]
        records = [ehr.url("hl7"), ehr.url("hl7+tls"), f"{ehr.url('fhir+https')}?system={MRN}"]
        send_to = ",".join([*archives, *others, *records])
        service = service_in(folder, send_to=send_to, tls_ca=identity.ca, hl7_port=hl7_port)
        stack.enter_context(started(service))
        ledger = stack.enter_context(open_ledger(Settings(data_dir=service.data_dir), upgrade=False))

        def delivered(patient_id: str) -> dict[str, float] | None:
            """Seconds from the report to its last object's delivery, by scheme, once all have it."""
            times = select(Outbox.destination, func.min(Revision.created_at), func.max(Delivery.delivered_at))
            times = times.select_from(Delivery).join(Outbox).join(Revision).join(Exam)
            with ledger.read() as session:
                if session.scalar(select(Delivery.id).where(Delivery.undelivered()).limit(1)):
                    return None
                rows = session.execute(times.where(Exam.patient_id == patient_id).group_by(Outbox.destination))
                return {url.partition(":")[0]: (end - start).total_seconds() for url, start, end in rows}

        sizes = {"warm-up": 2, SMALL: table.size(12, 2), LARGE: table.size(120, 2)}
        visits = {column: new_visit(folder, images) for column, images in sizes.items()}
        times = {}
        for column, visit in visits.items():
            ehr.admit(visit.patient_id)
            service.send(*visit.files)
            pacs.wait_for_report(visit)
            times[column] = wait_for(partial(delivered, visit.patient_id), 60, "every delivery")
        for scheme in times[SMALL]:
            what = f"Delivery to `{scheme}://` (12; 120 images)"
            table.show(what, "s", {column: found[scheme] for column, found in times.items()})

        numbers = count()

        def admit(engine: socket.socket) -> None:
            number = next(numbers)
            moment = f"{datetime.now():%Y%m%d%H%M%S}"
            header = f"MSH|^~\\&|EHR|GENERAL|ROP||{moment}||ADT^A01|M{number}|P|2.5.1\rEVN|A01|{moment}"
            engine.sendall(framed(f"{header}\rPID|1||A{number}||Example^Ada||{date.today():%Y%m%d}|F".encode()))
            assert b"MSA|AA" in engine.recv(4096)

        with socket.create_connection(("127.0.0.1", hl7_port), timeout=30) as engine:
            table.time("An HL7 ADT message", admit, {SMALL: engine}, "ms", runs=21)
        table.time("`rop check` of all seven", lambda each: command_on(each, "check"), {SMALL: service}, runs=1)

        del visits["warm-up"]
        for visit in visits.values():
            run("storescu", "-R", "127.0.0.1", pacs.port, *visit.files)
        for url in archives:
            pull = partial(command, "pull", url, "--patient", data_dir=mkdtemp(dir=folder))
            command("migrate", **pull.keywords)
            what = f"`rop pull {url.partition(':')[0]}://` (12; 120 images)"
            table.time(what, pull, {column: visit.patient_id for column, visit in visits.items()}, runs=1)
