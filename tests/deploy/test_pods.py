"""An exam through the commands, settings and probes that the chart renders."""

import socket
from io import BytesIO

import httpx
import psycopg
import pytest
from PIL import Image
from pypdf import PdfReader

from harness.fake_grader import Shows
from harness.servers.certificates import Authority
from harness.servers.postgres import Postgres
from harness.servers.redis import Redis
from harness.tools import run
from rop_worker.grading.bundle.folder import SHIPPED
from tests.support.chart import render
from tests.support.pipeline import photograph
from tests.support.pods import Pods


def local(orthanc):
    return {
        "settings.allowed_callers": ["RETCAM@127.0.0.0/8"],
        "settings.send_to": [orthanc.url],
        "settings.quiet_seconds": 0.2,
        "settings.min_free_megabytes": 1,
    }


def pass_an_exam(release, orthanc, folder, *tls):
    """Returns the text of the report that reaches the PACS."""
    photograph(shows=Shows.RIDGE, patient_id="N-1042").save_as(folder / "image.dcm")
    [dicom] = release.endpoints("rop-dicom")
    run("storescu", "-R", "-aet", "RETCAM", "-aec", "ROP", *tls, *dicom, folder / "image.dcm")
    stored = {dataset.Modality: dataset for dataset in orthanc.wait_for_datasets(2)}
    assert stored.pop("SR").PatientID == "N-1042"
    [pdf] = stored.values()
    return " ".join(PdfReader(BytesIO(pdf.EncapsulatedDocument)).pages[0].extract_text().split())


def test_scaled_with_the_bundled_servers(orthanc, tmp_path):
    with Pods(render("default", local(orthanc))) as release:
        release.start()
        assert "N-1042" in pass_an_exam(release, orthanc, tmp_path)
        assert "N-1042" in release.pods["rop-listener"].exec("status", "--json")

        targets = release.endpoints("rop-metrics")
        assert len(targets) == 3
        for host, port in targets:
            metrics = httpx.get(f"http://{host}:{port}/metrics", trust_env=False, verify=False).text
            assert "\nrop_broker_up 1.0" in metrics
            assert "\nrop_exams_due " in metrics, "KEDA scales on it"
        assert [release.pods[f"rop-{name}"].terminate() for name in ("listener", "grade", "deliver")] == [0, 0, 0]

        # The database starts again on its data after it was killed, and follows a change of password.
        database, passwords = release.pods["rop-postgresql"], release.files["rop-passwords"]
        old, passwords["postgresql"] = passwords["postgresql"].decode(), b"it's new"
        database.kill()
        database.launch(database.container)
        database.wait_for_probes()
        url = f"postgresql://rop@{database.address}/rop"
        with psycopg.connect(url, password="it's new") as connection:
            assert connection.execute("SELECT count(*) FROM exams").fetchone() == (1,)
        with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
            psycopg.connect(url, password=old)


def test_backups_are_kept_by_number_and_one_restores_a_new_installation(orthanc, tmp_path):
    values = local(orthanc) | {
        "mode": "single",
        "backup.enabled": True,
        "backup.existingClaim": "kept",
        "backup.keep": 2,
    }
    with Pods(render("default", values)) as release:
        backups = release.folder / "kept"
        for day, finished in ((1, True), (2, True), (3, False)):
            (backups / f"rop-2020010{day}T000000Z").mkdir(parents=True)
            (backups / f"rop-2020010{day}T000000Z" / ("backup.json" if finished else "SHA256SUMS")).touch()
        assert release.jobs["rop-backup"].run() == 1  # There is no ledger yet.
        assert len(list(backups.iterdir())) == 3
        release.start()
        pass_an_exam(release, orthanc, tmp_path)
        assert release.jobs["rop-backup"].run() == 0
        *old, new = sorted(path.name for path in backups.iterdir())
        assert old == ["rop-20200102T000000Z", "rop-20200103T000000Z"]

        with Pods(render("default", values | {"mode": "scaled", "backup.restore": new})) as restored:
            assert set(restored.pods) == {"rop-postgresql", "rop-redis"}
            (restored.folder / "kept").symlink_to(backups)
            restored.start()
            assert restored.jobs["rop-restore"].run() == 0
            assert "N-1042" in restored.jobs["rop-restore"].exec("status", "--json")


def test_a_listener_and_the_reading_room_start_on_external_servers():
    with Postgres() as postgres, Redis() as redis:
        provided = {
            "rop-database": {"url": postgres.url.encode()},
            "rop-broker": {"url": redis.url.encode()},
            "rop-destinations": {"web": b"hunter2"},
            "rop-secret-settings": {"ROP_OIDC_CLIENT_SECRET": b"hunter3"},
            "ward-share": {"neonatal/roster.csv": b"MRN,GA,Birth weight\nN-1042,26+3,840\n"},
        }
        on_loopback = {"settings.send_to": ["dicom://PACS@127.0.0.1:104"], "settings.units.north.send_to": []}
        with Pods(render("large", on_loopback | {"settings.oidc_issuer": "https://127.0.0.1"}), provided) as release:
            listener = release.pods["rop-listener"]
            listener.launch(listener.container)
            listener.wait_for_probes()
            url = f"http://{listener.address}:{listener.port('http')}/metrics"
            assert "\nrop_broker_up 1.0" in httpx.get(url, trust_env=False, verify=False).text
            socket.create_connection((listener.address, listener.port("hl7"))).close()

            web = release.pods["rop-web"]
            web.launch(web.container)
            web.wait_for_probes()
            web.exec("user", "add", "ada", "--role=reader", "--full-name=Ada", "--password-stdin", stdin="password")
            [(host, port)] = release.endpoints("rop-web")
            form = {"name": "ada", "password": "password"}
            answer = httpx.post(f"http://{host}:{port}/sign-in", data=form, trust_env=False, verify=False)
            assert "; Secure" in answer.headers["set-cookie"]
            assert web.terminate() == 0


def test_single_with_tls_and_the_sites_files(orthanc, tmp_path):
    authority = Authority(tmp_path)
    ours, camera, logo = authority.issue("rop"), authority.issue("camera"), BytesIO()
    Image.new("RGB", (60, 20), "navy").save(logo, "PNG")
    rows = [f'{priority} = "Ring the ward"' for priority in ("urgent", "review", "incomplete", "routine")]
    advice = "\n".join(['guideline = "Ours"', "[priority]", *rows])
    provided = {
        "rop-tls": {"tls.crt": ours.certificate.read_bytes(), "tls.key": ours.key.read_bytes()},
        "hospital-ca": {"ca.crt": ours.ca.read_bytes()},
        "models": {f"site/{path.name}": path.read_bytes() for path in SHIPPED.iterdir()},
        "rop-site": {"logo.png": logo.getvalue(), "advice.toml": advice.encode()},
        "rop-letters": {},
        "rop-roster": {"roster.csv": b"MRN,GA,Birth weight\nN-1042,26+3,840\n"},
    }
    with Pods(render("single", local(orthanc)), provided) as release:
        release.start()
        text = pass_an_exam(release, orthanc, tmp_path, "+tls", camera.key, camera.certificate, "+cf", camera.ca)
        for words in ('St Mary\'s "Neonatal" Unit & Clinic', "Ring the ward", "840"):
            assert words in text
        assert release.pods["rop-all"].terminate() == 0
