"""A PACS that cuts its lists, miscounts or sends too little never leaves an exam routine on a part of its images."""

import threading
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from functools import partial

import pytest
from pydicom import Dataset, uid
from pynetdicom import AE, evt
from pynetdicom.association import Association

from dicom_node import Listener
from dicom_node.conformance import FIND, GET
from harness.servers.orthanc import Orthanc, dicomweb
from harness.tools import free_port, wait_for
from reports.identity import MODEL_NAME
from rop_worker.ledger import Action, AuditEntry, Exam, Image, Loss, Precedence
from rop_worker.pipeline.receive.earlier_exams import EarlierExams
from rop_worker.pipeline.receive.pull import Pull
from rop_worker.pipeline.runtime.archives import open_archive, open_history
from rop_worker.text.errors import UserError
from tests.support.drawing import not_drawn
from tests.support.infants import ago, images_of
from tests.support.pipeline import Pipeline, changed, encoded, one_database

pytestmark = not_drawn

KEYS = {"STUDY": "StudyInstanceUID", "SERIES": "SeriesInstanceUID", "IMAGE": "SOPInstanceUID"}


def one_series(patient, days_ago=0, series="2.25.70"):
    return images_of(patient, days_ago, sides="RRRLLLL", attributes={"SeriesInstanceUID": series})


def many_series(patient):
    return [changed(image, SeriesInstanceUID=uid.generate_uid()) for image in one_series(patient)]


def beside(image, sop_class, modality, **attributes):
    """Another object in the same study, in a series of its own."""
    new = {"SOPInstanceUID": uid.generate_uid(), "SeriesInstanceUID": uid.generate_uid()}
    other = changed(image, SOPClassUID=sop_class, Modality=modality, **new | attributes)
    if modality == "SR":
        del other.Rows, other.Columns, other.PixelData
    return other


def stored(pipeline):
    return sorted(image.sop_instance_uid for image in pipeline.rows(Image))


def uids(images):
    return sorted(image.SOPInstanceUID for image in images)


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    """Orthanc, listing two matches at a time. Yields it, our port, and the photographs that it holds."""
    port = free_port()
    photographs = [*one_series("L-1"), *many_series("L-2")]
    for days_ago in range(1, 6):
        photographs += images_of("L-1", days_ago, sides="R")
    report = beside(photographs[7], uid.BasicTextSRStorage, "SR")
    limits = {"LimitFindInstances": 2, "LimitFindResults": 2, "DicomModalities": {"rop": ["ROP", "127.0.0.1", port]}}
    with Orthanc(tmp_path_factory.mktemp("orthanc"), **limits, **dicomweb()) as orthanc:
        for each in (*photographs, report):
            orthanc.request("POST", "/instances", content=encoded(each))
        yield orthanc, port, photographs


@one_database
@pytest.mark.parametrize("way", ["get", "move", "web"])
def test_everything_comes_from_an_orthanc_that_lists_two_at_a_time(pipeline, rop, limited, way):
    orthanc, port, photographs = limited
    words = {"get": [orthanc.url], "move": [orthanc.url, "--move"], "web": [f"{orthanc.http_url}/dicom-web"]}[way]
    with Listener(pipeline.intake.on_store, on_close=pipeline.intake.on_close, port=port):
        said = rop("pull", *words, "--since", ago(9), "--historical")
    assert f"Studies: 7. Images fetched, for the service to grade: {len(photographs)}" in said
    assert stored(pipeline) == uids(photographs) and pipeline.rows(Loss) == []
    assert {exam.precedence for exam in pipeline.rows(Exam)} == {Precedence.HISTORICAL}


@one_database
def test_earlier_exams_come_from_it_too(pipeline, limited):
    orthanc, _, photographs = limited
    settings = pipeline.settings.model_copy(update={"earlier_exams_from": f"{orthanc.http_url}/dicom-web"})
    site = Pipeline(settings, pipeline.ledger, pipeline.pool)
    site.receive(photographs[0])
    EarlierExams(site.ledger, partial(open_history, settings, site.ledger, site.intake)).work()
    assert stored(site) == uids([photographs[0], *photographs[-5:]])


@dataclass
class Pacs:
    """Lists `most` matches and says Success. `count` turns the true number of objects into the one that it gives."""

    held: list
    most: int | None = None
    count: object = None
    withheld: str = ""
    admits_failure: bool = False
    sent: int = 0

    def matching(self, query):
        given = [name for name in ("Modality", *KEYS.values()) if query.get(name)]
        return [each for each in self.held if all(each.get(name) == query.get(name) for name in given)]

    def find(self, event):
        query, groups = event.identifier, {}
        for each in self.matching(query):
            groups.setdefault(each.get(KEYS[query.QueryRetrieveLevel]), []).append(each)
        for group in list(groups.values())[: self.most]:
            match = Dataset()
            match.update({element.keyword: group[0].get(element.keyword) for element in query})
            for keyword in query.dir("RelatedInstances") if self.count else ():
                setattr(match, keyword, self.count(len(group)))
            yield 0xFF00, match

    def get(self, event):
        found = self.matching(event.identifier)
        sending = [each for each in found if each.SOPInstanceUID != self.withheld]
        self.sent += len(sending)
        yield len(found if self.admits_failure else sending)
        for each in sending:
            yield 0xFF00, each
        if self.admits_failure:
            yield 0xB000, None

    @contextmanager
    def running(self):
        node = AE("PACS")
        node.add_supported_context(FIND)
        node.add_supported_context(GET)
        for sop_class in {each.SOPClassUID for each in self.held}:
            node.add_supported_context(sop_class, uid.ExplicitVRLittleEndian, scu_role=True, scp_role=True)
        handlers = [(evt.EVT_C_FIND, self.find), (evt.EVT_C_GET, self.get)]
        server = node.start_server(("127.0.0.1", 0), False, evt_handlers=handlers)
        try:
            yield f"dicom://PACS@127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


@one_database
@pytest.mark.parametrize(
    ("study", "count"), [(one_series, None), (one_series, partial(min, 3)), (many_series, None), (many_series, int)]
)
def test_what_is_not_listed_comes_all_the_same_and_only_the_infants_photographs_are_kept(pipeline, rop, study, count):
    images = study("P1")
    adult = {"PatientID": "ADULT", "PatientBirthDate": date(1960, 1, 1)}
    others = [beside(images[0], uid.BasicTextSRStorage, "SR")]
    images += [beside(images[0], uid.SecondaryCaptureImageStorage, modality) for modality in ("OT", "OPT")]
    if study is many_series:
        others.append(beside(images[0], images[0].SOPClassUID, "OP", **adult))
    with Pacs([*images, *others], most=3, count=count).running() as url:
        rop("pull", url, "--since", ago(0), "--until", ago(0))
    assert stored(pipeline) == uids(images) and pipeline.rows(Loss) == []


@one_database
def test_what_comes_along_with_a_whole_study_and_is_not_kept_is_in_the_audit_trail(pipeline, rop):
    images = many_series("P1")
    scan = beside(images[0], uid.SecondaryCaptureImageStorage, "CT")
    adults = beside(images[0], images[0].SOPClassUID, "OP", PatientID="ADULT", PatientBirthDate=date(1960, 1, 1))
    with Pacs([*images, scan, adults], most=3).running() as url:
        rop("pull", url, "--patient", "P1")

    ignored = [entry for entry in pipeline.rows(AuditEntry) if entry.action == Action.IGNORED]
    assert {entry.sop_instance_uid: (entry.peer, entry.sop_class_uid, entry.detail) for entry in ignored} == {
        scan.SOPInstanceUID: ("PACS@127.0.0.1", scan.SOPClassUID, "of another modality"),
        adults.SOPInstanceUID: ("PACS@127.0.0.1", adults.SOPClassUID, "of another patient, who is no infant"),
    }
    assert stored(pipeline) == uids(images)


@pytest.mark.parametrize(
    ("settings", "fault"),
    [("sqlite", {"count": int, "most": 6}), ("postgresql", {"admits_failure": True, "most": 6})],
    ids=["Success", "B000"],
    indirect=["settings"],
)
def test_a_shortfall_is_a_lost_image_until_a_pull_is_complete(pipeline, rop, fault):
    images = one_series("P1")
    pacs = Pacs(images, withheld=images[-1].SOPInstanceUID, **fault)
    with pacs.running() as url:
        for _ in range(2):
            with pytest.raises(UserError, match="some images are missing"):
                rop("pull", url, "--patient", "P1", ROP_QUIET_SECONDS="0")
        pipeline.settle()
        assert pipeline.exam()["priority"] == "incomplete" and pipeline.metric("rop_missing_images") == 1
        pacs.withheld = ""
        pacs.admits_failure = False
        assert "1 fetched, 6 already here" in rop("pull", url, "--patient", "P1", ROP_QUIET_SECONDS="0")
    pipeline.settle()
    assert pipeline.exam()["priority"] == "routine"


@one_database
def test_hidden_series_beside_radiology_are_a_shortfall_and_the_radiology_is_not_fetched(pipeline, rop):
    images = many_series("P1")
    pacs = Pacs([beside(images[0], uid.CTImageStorage, "CT"), *images], most=6)
    with pacs.running() as url, pytest.raises(UserError, match="some images are missing"):
        rop("pull", url, "--patient", "P1", ROP_QUIET_SECONDS="0")
    pipeline.settle()
    assert pacs.sent == 6 and pipeline.exam()["priority"] == "incomplete"


@one_database
def test_photographs_are_found_behind_a_list_full_of_documents(pipeline, rop):
    images = many_series("P1")[:3]
    reports = [beside(images[0], uid.BasicTextSRStorage, "SR") for _ in "ab"]
    with Pacs([*reports, *images], most=2).running() as url:
        rop("pull", url, "--since", ago(0), "--until", ago(0))
    assert stored(pipeline) == uids(images) and pipeline.rows(Loss) == []


@one_database
def test_a_modality_that_is_named_is_taken_besides_the_usual_ones(pipeline, rop):
    images = images_of("P1", 0, sides="R")
    with Pacs(images, count=int).running() as url:
        rop("pull", url, "--patient", "P1", "--modality", "OT")
    assert stored(pipeline) == uids(images)


@one_database
def test_each_exam_of_a_study_lacks_the_rest_if_the_pull_dies(pipeline, rop, monkeypatch):
    visits = [*images_of("P1", 7, sides="R"), *images_of("P1", 0, sides="RL")]
    images = [changed(image, StudyInstanceUID="2.25.6", SeriesInstanceUID="2.25.7") for image in visits]

    def die(*_):
        raise MemoryError

    monkeypatch.setattr(Pull, "_fetch_by_uid", die)
    with Pacs(images, withheld=images[-1].SOPInstanceUID).running() as url, pytest.raises(MemoryError):
        rop("pull", url, "--patient", "P1")
    assert len({loss.exam_id for loss in pipeline.rows(Loss)}) == len(pipeline.rows(Exam)) == 2


@one_database
def test_a_study_of_which_nothing_comes_is_in_the_metrics(pipeline, rop):
    images = images_of("P1", 0, sides="R")
    pacs = Pacs(images, withheld=images[0].SOPInstanceUID)
    with pacs.running() as url:
        with pytest.raises(UserError, match="some images are missing"):
            rop("pull", url, "--patient", "P1")
        pacs.withheld = ""
        rop("pull", url, "--patient", "P1")
    assert [pipeline.metric("rop_pulled_studies", outcome=outcome) for outcome in ("whole", "short")] == [1, 1]


@one_database
def test_a_sample_of_other_patients_studies_ends_early(settings, limited):
    orthanc, _, _ = limited
    for url in (orthanc.url, f"{orthanc.http_url}/dicom-web"):
        assert len(open_archive(url, settings).study_uids(None, None, 1)) == 1
    wait_for(lambda: not any(isinstance(thread, Association) for thread in threading.enumerate()))


@one_database
def test_our_own_report_is_neither_kept_nor_a_shortfall(pipeline, rop):
    images = one_series("P1")
    ours = [beside(images[0], uid.SecondaryCaptureImageStorage, "OT", ManufacturerModelName=MODEL_NAME) for _ in "ab"]
    with Pacs([*images, *ours], count=int).running() as url:
        assert "7 fetched" in rop("pull", url, "--patient", "P1")
    assert stored(pipeline) == uids(images) and pipeline.rows(Loss) == []


@one_database
def test_radiographs_do_not_crowd_out_an_earlier_exam(pipeline, monkeypatch):
    monkeypatch.setattr("rop_worker.pipeline.receive.earlier_exams._MOST_STUDIES", 1)
    earlier = images_of("P1", 9, sides="R")
    radiograph = beside(images_of("P1", 2, sides="R")[0], uid.ComputedRadiographyImageStorage, "CR")
    latest = images_of("P1", 0, sides="R")
    with Pacs([*earlier, radiograph], count=int).running() as url:
        settings = pipeline.settings.model_copy(update={"earlier_exams_from": url})
        site = Pipeline(settings, pipeline.ledger, pipeline.pool)
        site.receive(*latest)
        EarlierExams(site.ledger, partial(open_history, settings, site.ledger, site.intake)).work()
    assert stored(site) == uids([*earlier, *latest])
