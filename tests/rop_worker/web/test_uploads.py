"""Uploading an infant's photographs, and giving them their sides."""

import http.client
import shutil
from datetime import date

import pytest
from playwright.sync_api import expect, sync_playwright

from harness.fake_grader import Shows
from harness.reading_room import PASSWORD
from rop_worker.ledger import Exam, Image, Loss
from rop_worker.web.imaging import multipart
from tests.support.folders import enrolled, folder_of
from tests.support.infants import ago, images_of
from tests.support.pipeline import encoded, one_database, transcoded


def parts(folder):
    return [("files", (str(path.relative_to(folder)), path.read_bytes())) for path in sorted(folder.rglob("*.*"))]


def sides(pipeline):
    return "".join(sorted(image.labels["sides"] for image in pipeline.rows(Image) if not image.superseded))


def test_an_imager_uploads_a_folder_and_gives_a_side_that_a_repeat_does_not_undo(pipeline, room, tmp_path):
    folder = folder_of(folder_of(tmp_path / "in", shows=Shows.STAGE_THREE), ["unsorted.png"])
    (folder / "notes.txt").write_text("cot 4")
    imager, url = room.program("imager"), f"/api/infants/{enrolled(pipeline)}/images"
    answer = imager.post(url, files=parts(folder), data={"on": str(ago(1))})
    pipeline.settle()
    (exam,) = pipeline.rows(Exam)
    assert (answer.status_code, answer.json()["exam"], answer.json()["id"]) == (201, exam.id, exam.id)
    assert [file["outcome"] for file in answer.json()["files"]] == ["stored"] * 6 + ["passed-over", "stored"]
    assert (exam.day, exam.priority, sides(pipeline)) == (ago(1), "urgent", "?LLLRRR")

    first, *_, last = sorted(image.id for image in pipeline.rows(Image))
    for changed in (2, 0):
        given = imager.post(f"/api/exams/{exam.id}/sides", json={first: "L", last: "L"})
        assert given.json() == {"exam": exam.id, "changed": changed}
    repeat = imager.post(url, files=parts(folder))
    assert (repeat.status_code, repeat.json()["exam"], sides(pipeline)) == (201, exam.id, "LLLLLRR")
    assert "urgent" not in repeat.text
    assert list(pipeline.spool.drafts.iterdir()) == []


@one_database
def test_only_a_side_that_no_camera_gave_can_be_changed(pipeline, room):
    imager, url = room.program("imager"), f"/api/infants/{enrolled(pipeline)}/images"
    sent, sideless, imported = images_of("A1", 0, sides=["R", None, "R"])
    pipeline.receive(sent, transcoded(sideless))
    files = [("files", ("1.dcm", encoded(imported)))]
    exam = imager.post(url, files=files).json()["exam"]
    ids = sorted(image.id for image in pipeline.rows(Image))
    for body in (dict.fromkeys(ids, "L"), {ids[1]: "B"}, {999: "L"}):
        assert imager.post(f"/api/exams/{exam}/sides", json=body).status_code == 422
    assert sides(pipeline) == "?RR"
    assert imager.post(f"/api/exams/{exam}/sides", json=dict.fromkeys(ids[1:], "L")).status_code == 200
    assert imager.post(url, files=files).json()["files"][0]["outcome"] == "repeat"
    assert sides(pipeline) == "LLR"


@one_database
def test_what_is_refused_begins_no_exam_and_leaves_no_file(pipeline, room, tmp_path, monkeypatch):
    imager, url = room.program("imager"), f"/api/infants/{enrolled(pipeline)}/images"
    files = parts(folder_of(tmp_path / "in"))
    other = imager.post(url, files=[("files", ("1.dcm", encoded(images_of("SECRET", 0)[0])))])
    assert (other.status_code, other.json()["detail"]) == (422, "No file was imported: it names another infant.")
    assert imager.post(url, files=files, data={"on": "04/01/2027"}).status_code == 422
    enrolled(pipeline, "A2")
    assert "another infant's ID" in imager.post(url, files=files, data={"to_follow": "A2/OD/1.png"}).json()["detail"]
    whole = imager.build_request("POST", url, files=files)
    cut = imager.post(url, content=whole.read()[:-500], headers={"Content-Type": whole.headers["Content-Type"]})
    assert cut.status_code == 400
    for limit, value in (("MOST_FILES", 5), ("MAX_OBJECT_BYTES", 999)):
        with monkeypatch.context() as patch:
            patch.setattr(multipart, limit, value)
            assert imager.post(url, files=files).status_code == 413

    for headers, status in ((imager.headers, 413), ({}, 401)):  # Each is answered though no body is ever sent.
        connection = http.client.HTTPConnection("127.0.0.1", room.settings.web_port, timeout=10)
        large = {"Content-Type": whole.headers["Content-Type"], "Content-Length": str(2**30 + 1)}
        connection.request("POST", url, headers={**headers, **large})
        assert connection.getresponse().status == status
        connection.close()
    assert (pipeline.rows(Exam), list(pipeline.spool.drafts.iterdir())) == ([], [])


@one_database
def test_the_page_resumes_over_a_link_that_drops_and_says_what_was_refused(pipeline, room, tmp_path):
    folder = folder_of(tmp_path / "cot 4")
    (folder / "OD/0.jpg").write_bytes(b"")
    room.add("imager")
    requests = []

    def drop_the_third(route):
        requests.append(route)
        if len(requests) == 3:
            route.abort()
        else:
            route.continue_()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium") or pytest.skip("needs chromium"))
        page = browser.new_page(viewport={"width": 375, "height": 700})
        page.goto(f"{room.url}/infants/{enrolled(pipeline)}/upload")
        page.get_by_label("Name").fill("imager")
        page.get_by_label("Password").fill(PASSWORD)
        page.keyboard.press("Enter")
        page.wait_for_url("**/upload")
        page.route("**/images", drop_the_third)
        page.get_by_label("Choose a folder").set_input_files(folder)
        expect(page.locator("#upload .message")).to_contain_text("The link has dropped", timeout=30_000)
        assert len(pipeline.rows(Loss)) >= 6  # The empty file, and those to come.
        expect(page.locator("#upload .message")).to_contain_text(
            f"6 files imported, 1 refused. Exam of {ago(0)}, by the file dates", timeout=30_000
        )
        expect(page.locator("#upload li")).to_have_text("cot 4/OD/0.jpg: refused, as it is empty or damaged")
        assert page.evaluate("document.documentElement.scrollWidth") <= 375

        contents = b"", folder_of(tmp_path, ["tablet.png"]).joinpath("tablet.png").read_bytes()
        alike = [{"name": "OD.png", "mimeType": "image/png", "buffer": content} for content in contents]
        page.get_by_label("Choose files").set_input_files(alike)  # The whole one does not replace the empty one.
        expect(page.locator("#upload .message")).to_contain_text("1 file imported, 1 refused.", timeout=30_000)
        pipeline.settle()
        assert ([exam.priority for exam in pipeline.rows(Exam)], len(pipeline.rows(Loss))) == (["incomplete"], 2)
        assert sides(pipeline) == "LLLRRRR"

        old = folder_of(folder_of(tmp_path / "old", ["a.png"], modified=ago(7)), ["b.jpg"], taken=ago(14))
        page.get_by_label("Choose a folder").set_input_files(old)
        told = f"Exam of {ago(14)}, by the camera's clock: 1 file. Exam of {ago(7)}, by the file dates"
        expect(page.locator("#upload .message")).to_contain_text(told, timeout=30_000)
    assert (sorted(exam.day for exam in pipeline.rows(Exam)), len(pipeline.rows(Loss))) == (
        [ago(14), ago(7), ago(0)],
        2,
    )


@one_database
def test_the_api_says_which_day_it_took_and_asks_for_one_that_it_cannot_know(pipeline, room, tmp_path):
    imager, url = room.program("imager"), f"/api/infants/{enrolled(pipeline)}/images"
    files = parts(folder_of(tmp_path / "in", ["1.jpg"], taken=date(2001, 1, 1)))
    unknown = imager.post(url, files=files)
    assert (unknown.status_code, unknown.json()["files"][0]["outcome"]) == (422, "undated")
    assert "dated 2001-01-01, which is impossible" in unknown.json()["detail"]
    for modified in ("yesterday", "2027-01-04T09:00", ["2027-01-04T09:00Z"] * 2):
        assert "one modified time" in imager.post(url, files=files, data={"modified": modified}).json()["detail"]
    assert pipeline.rows(Exam) == []
    (file,) = imager.post(url, files=files, data={"modified": f"{ago(7)}T12:00:00Z"}).json()["files"]
    assert (file["day"], file["dated_by"]) == (str(ago(7)), "file")
