import json
import subprocess
import threading
from contextlib import contextmanager
from datetime import date
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from sqlalchemy import select, update

from dicom_node import Listener
from dicom_node.errors import ArchiveError
from dicom_node.scu.query import Archive
from harness.fake_grader import Shows
from harness.servers.orthanc import Orthanc, dicomweb
from harness.tools import free_port, is_listening, require, run, wait_for
from rop_worker.config.settings import Unit
from rop_worker.intake.objects import Intake
from rop_worker.intake.objects.joining import ExamJoiner
from rop_worker.intake.objects.loss_recorder import LossRecorder
from rop_worker.ledger import AuditEntry, Exam, Image, Loss, Precedence, Revision, now
from rop_worker.ledger.hospital import HistoryRequest
from rop_worker.pipeline.receive.earlier_exams import EarlierExams
from rop_worker.pipeline.runtime.archives import open_archive, open_history
from rop_worker.pipeline.runtime.checks import run_checks
from rop_worker.text.errors import UserError
from tests.support.drawing import not_drawn
from tests.support.infants import ago, images_of
from tests.support.pipeline import Pipeline, changed, encoded, one_database, transcoded

pytestmark = not_drawn

WAYS = pytest.mark.parametrize("way", ["get", "move", "web"])
STUDIES = {
    "earlier": images_of("N-1", 14, Shows.STAGE_THREE),
    "latest": [transcoded(image) for image in images_of("N-1", 0)],
    "a view to spare": images_of("N-2", 40, sides="RRRLLLL"),
    "ultrasound": images_of("N-1", 20, sides="R", attributes={"Modality": "US"}),
    "longer ID": images_of("N-10", 30, sides="R"),
    "other case": images_of("n-1", 31, sides="R"),
    "wildcard": images_of("N-*", 32, sides="R"),
    "other script": images_of("Ж 1&2", 33, sides="R"),
    "adult": images_of("ADULT", 14, sides="R", patient_birth_date=date(1960, 1, 1)),
}


@pytest.fixture(scope="module")
def our_port():
    return free_port()


@pytest.fixture(scope="module")
def orthanc(tmp_path_factory, our_port):
    callers = {"DicomModalities": {"rop": ["ROP", "127.0.0.1", our_port]}, "DefaultEncoding": "Utf8"}
    with Orthanc(tmp_path_factory.mktemp("orthanc"), **callers, **dicomweb()) as running:
        for images in STUDIES.values():
            for image in images:
                running.request("POST", "/instances", content=encoded(image))
        yield running


def listening(pipeline, port):
    return Listener(pipeline.intake.on_store, on_close=pipeline.intake.on_close, port=port)


@pytest.fixture
def pull(rop, pipeline, orthanc, our_port):
    def command(way, *options):
        url = f"{orthanc.http_url}/dicom-web" if way == "web" else orthanc.url
        if way != "move":
            return rop("pull", url, *options, ROP_QUIET_SECONDS="0")
        with listening(pipeline, our_port):
            return rop("pull", url, "--move", *options)

    return command


def stored(pipeline):
    return sorted(image.sop_instance_uid for image in pipeline.rows(Image))


def uids(*studies):
    return sorted(image.SOPInstanceUID for study in studies for image in STUDIES[study])


@WAYS
def test_an_infants_photographs_are_listed_fetched_once_and_graded_behind_live_ones(pipeline, pull, way):
    listed = pull(way, "--patient", "N-1", "--dry-run")
    assert f"{ago(14)}  N-1  {STUDIES['earlier'][0].StudyInstanceUID}  6 to fetch, 0 already here" in listed
    assert "Images to fetch: 12" in listed and "1 US" in listed and stored(pipeline) == []

    assert "Studies: 2. Images fetched, for the service to grade: 12" in pull(way, "--patient", "N-1")
    assert stored(pipeline) == uids("earlier", "latest") and pipeline.rows(Loss) == []
    assert {exam.precedence for exam in pipeline.rows(Exam)} == {Precedence.DATED_EARLIER}
    files = [pipeline.spool.image(image.exam_id, image.digest).read_bytes() for image in pipeline.rows(Image)]
    assert any(STUDIES["latest"][0].PixelData in content for content in files)  # Not transcoded.

    assert pull(way, "--patient", "N-1").count("0 fetched, 6 already here") == 2
    actions = [entry.action for entry in pipeline.rows(AuditEntry)]
    assert (actions.count("pulled"), actions.count("received"), actions.count("duplicate")) == (2, 12, 0)
    pipeline.settle()
    assert [(each.is_alarm, each.historical) for each in pipeline.rows(Revision) if each.number == 1] == [
        (True, False),
        (False, False),
    ]


@one_database
@pytest.mark.parametrize("way", ["get", "web"])
def test_ids_match_exactly_and_dates_leave_out_adults(pipeline, pull, way):
    assert "Studies: 0" in pull(way, "--patient", "N-?")
    pull(way, "--patient", "N-*")
    pull(way, "--patient", "Ж 1&2")
    assert stored(pipeline) == uids("wildcard", "other script")
    assert "over two years old: 1" in pull(way, "--since", ago(14), "--until", ago(1), "--historical")
    assert stored(pipeline) == uids("wildcard", "other script", "earlier")
    pipeline.settle()
    assert not any(revision.is_alarm for revision in pipeline.rows(Revision))


@one_database
@WAYS
def test_a_study_that_comes_in_part_is_not_routine_until_the_pull_is_resumed(pipeline, pull, way, monkeypatch):
    last = STUDIES["a view to spare"][-1]
    keep = ExamJoiner.join

    def all_but_one(self, arrival, session):
        if arrival.header.sop_instance_uid == last.SOPInstanceUID:
            raise OSError(28, "No space left on device")
        return keep(self, arrival, session)

    with monkeypatch.context() as failing, pytest.raises(UserError, match="run the same command again"):
        failing.setattr(ExamJoiner, "join", all_but_one)
        failing.setattr(LossRecorder, "record", lambda *_, **__: None)  # As if it had never been sent.
        pull(way, "--patient", "N-2")
    pipeline.settle()
    assert pipeline.exam()["priority"] == "incomplete"
    pull(way, "--patient", "N-2")
    pipeline.settle()
    assert stored(pipeline) == uids("a view to spare") and pipeline.exam()["priority"] == "routine"
    if way != "move":  # Orthanc gives up a move at its first failure, so the whole study is asked for again.
        assert "duplicate" not in [entry.action for entry in pipeline.rows(AuditEntry)]


@one_database
def test_a_move_is_filed_in_the_unit_that_asked(pipeline, pull, tmp_path):
    (tmp_path / "rop.toml").write_text('[units.north]\ncallers = ["NORTH"]\n')
    with pytest.raises(UserError, match="--unit north"):
        pull("move", "--patient", "N-10", "--config", tmp_path / "rop.toml")
    pipeline.intake = Intake(
        pipeline.settings.model_copy(update={"units": {"north": Unit(callers="NORTH")}}),
        pipeline.ledger,
        pipeline.spool,
        pipeline.metrics,
    )
    pull("move", "--patient", "N-10", "--config", tmp_path / "rop.toml", "--unit", "north")
    assert [exam.unit for exam in pipeline.rows(Exam)] == ["north"]


@one_database
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["{pacs}"], "say which studies"),
        (["{pacs}", "--since", "2026-02-02", "--until", "2026-02-01"], "later than --until"),
        (["file:///tmp", "--patient", "N-1"], "write a PACS as"),
        (["dicom://PACS@127.0.0.1:{closed}", "--patient", "N-1"], "cannot connect"),
        (["{pacs}", "--patient", "N-1", "--ae-title", "STRANGER"], "stopped answering|rejected|answered a query"),
        (["{web}/nowhere", "--patient", "N-1"], "HTTP 404"),
    ],
)
def test_a_failure_names_its_cause(pipeline, rop, orthanc, arguments, cause):
    places = {"pacs": orthanc.url, "web": orthanc.http_url, "closed": free_port()}
    with pytest.raises(UserError, match=cause):
        rop("pull", *(argument.format(**places) for argument in arguments))


@one_database
@pytest.mark.parametrize("options", [[], ["--move"]])
def test_from_dcmtk(pipeline, rop, tmp_path, options):
    port, ours = free_port(), free_port()
    (tmp_path / "db").mkdir()
    (tmp_path / "qr.cfg").write_text(
        f"NetworkTCPPort = {port}\nMaxPDUSize = 16384\nMaxAssociations = 16\n"
        f"HostTable BEGIN\nrop = (ROP, 127.0.0.1, {ours})\nHostTable END\nVendorTable BEGIN\nVendorTable END\n"
        f"AETable BEGIN\nQR {tmp_path / 'db'} RW (200, 1024mb) ANY\nAETable END\n"
    )
    for number, image in enumerate([*STUDIES["earlier"], *STUDIES["longer ID"]]):
        image.save_as(tmp_path / f"db/{number}.dcm")
    run("dcmqridx", tmp_path / "db", *(tmp_path / "db").glob("*.dcm"))
    with subprocess.Popen([require("dcmqrscp"), "-c", tmp_path / "qr.cfg"]) as server:
        try:
            wait_for(lambda: is_listening(port))
            with listening(pipeline, ours):
                rop("pull", f"dicom://QR@127.0.0.1:{port}", "--patient", "N-1", *options)
        finally:
            server.kill()
    assert stored(pipeline) == uids("earlier")


@contextmanager
def web_service(answer):
    """`answer` takes the offset, and gives the status, headers and body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = answer(int(parse_qs(urlsplit(self.path).query)["offset"][0]))
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def page(numbers):
    return json.dumps([{"0020000D": {"vr": "UI", "Value": [f"2.25.{number}"]}} for number in numbers]).encode()


@one_database
def test_paged_empty_and_wrong_replies(settings):
    def studies(answer):
        with web_service(answer) as url:
            return open_archive(url, settings).studies()

    assert len(studies(lambda at: (200, {}, page(range(at, min(at + 7, 20)))))) == 20  # It caps pages, silently.
    assert len(studies(lambda _: (200, {}, page(range(3))))) == 3  # It has no paging, and needs none.
    assert studies(lambda _: (204, {}, b"")) == []
    for answer, cause in {
        "ask for fewer days": (200, {"Warning": "299 more"}, page(range(3))),
        "not DICOM JSON": (200, {}, b"<html>Sign in</html>"),
        "HTTP 401": (401, {}, b""),
    }.items():
        with pytest.raises(ArchiveError, match=answer):
            studies(lambda _, reply=cause: reply)


@one_database
def test_an_image_that_a_pull_failed_to_bring_is_live_when_the_camera_sends_it(pipeline, rop, orthanc):
    with pytest.raises(UserError, match="some images are missing"):
        rop("pull", orthanc.url, "--since", ago(0), "--move", "--historical")  # No listener is running.
    pipeline.receive(*STUDIES["latest"])
    assert [exam.precedence for exam in pipeline.rows(Exam)] == [Precedence.CURRENT]


@one_database
def test_a_study_that_cannot_be_listed_keeps_no_other_out(pipeline, pull, monkeypatch):
    series = Archive.series

    def all_but_the_first(archive, study):
        if study.day == ago(14):
            raise ArchiveError("it answered HTTP 500")
        return series(archive, study)

    monkeypatch.setattr(Archive, "series", all_but_the_first)
    with pytest.raises(UserError, match="some images are missing"):
        pull("web", "--patient", "N-1")
    assert stored(pipeline) == uids("latest")


def with_history(pipeline, url):
    settings = pipeline.settings.model_copy(update={"earlier_exams_from": url})
    site = Pipeline(settings, pipeline.ledger, pipeline.pool)
    return site, EarlierExams(site.ledger, partial(open_history, settings, site.ledger, site.intake))


def revisions_of_latest(site):
    with site.ledger.read() as session:
        exam = session.scalars(select(Exam).where(Exam.visit == ago(0))).one()
        return [(each.priority, len(each.document["history"])) for each in exam.revisions]


def test_a_new_infants_first_report_waits_for_its_history(pipeline, orthanc):
    site, earlier = with_history(pipeline, orthanc.url)
    site.receive(*STUDIES["latest"])
    for _ in range(2):
        site.settle()
        assert revisions_of_latest(site) == []
        earlier.work()
    site.settle()
    assert revisions_of_latest(site) == [("review", 1)]
    assert stored(site) == uids("earlier", "latest") and not any(each.is_alarm for each in site.rows(Revision))
    site.receive(*images_of("N-1", 1))
    assert [request.due_at for request in site.rows(HistoryRequest)] == [None]


@one_database
def test_a_pacs_that_is_away_holds_no_report_and_the_history_follows(pipeline, orthanc):
    site, earlier = with_history(pipeline, f"dicom://PACS@127.0.0.1:{free_port()}")
    site.receive(*STUDIES["latest"])
    earlier.work()
    site.settle()
    assert revisions_of_latest(site) == [("routine", 0)] and site.metric("rop_failing_history_requests") == 1
    site, earlier = with_history(pipeline, orthanc.url)
    with site.ledger.write() as session:
        session.execute(update(HistoryRequest).values(due_at=now()))
    earlier.work()
    site.settle()
    assert revisions_of_latest(site)[1:] == [("review", 1)] and site.metric("rop_failing_history_requests") == 0


@one_database
def test_an_urgent_exam_does_not_wait_and_another_birth_date_is_another_infant(pipeline, orthanc):
    site, earlier = with_history(pipeline, orthanc.url)
    images = [changed(image, PatientBirthDate=ago(60)) for image in images_of("N-1", 0, Shows.STAGE_THREE)]
    site.receive(*images)
    site.settle()
    assert revisions_of_latest(site) == [("urgent", 0)]
    earlier.work()
    assert len(stored(site)) == len(images)


@one_database
def test_check_queries_the_pacs(settings, orthanc):
    for url, works in ((orthanc.url, True), (f"{orthanc.http_url}/nowhere", False)):
        checks = run_checks(settings.model_copy(update={"earlier_exams_from": url}))
        assert next(check for check in checks if check.name == "archive").ok is works
