"""A unit with no DICOM peer, from an empty data folder to a signed report: `rop serve`, its model, and Chromium."""

import io
import re

import cv2
from PIL import Image
from playwright.sync_api import expect
from pypdf import PdfReader

from harness.reading_room import Room
from harness.service import Service
from harness.tools import free_port, wait_for
from rop_clinical import Laterality
from rop_worker.config.settings import Settings
from rop_worker.demo.phantom import Aim, Colouring, Eye, external_view, photograph
from rop_worker.ledger import open_ledger
from tests.support.chromium import TABLET, check_usable, follow, sign_in, watched_page
from tests.support.infants import BORN

RIGHT = Eye(Laterality.RIGHT, 50, colouring=Colouring.ORANGE)
LEFT = Eye(Laterality.LEFT, 51, colouring=Colouring.ORANGE)


def exported(folder, photographs):
    for name, rgb in photographs.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rgb).save(folder / name, quality=95)
    return folder


def first_attempt():
    """The right temporal view is blurred, and one file's name gives no side."""
    photographs = {}
    for side, eye in (("OD", RIGHT), ("OS", LEFT)):
        photographs[f"{side}/0.jpg"] = external_view(seed=eye.seed)
        for number, aim in enumerate(Aim, 1):
            name = "IMG_0042.jpg" if (eye, aim) == (LEFT, Aim.DISC) else f"{side}/{number}.jpg"
            rgb = photograph(eye, aim).rgb
            photographs[name] = cv2.GaussianBlur(rgb, (0, 0), 5) if (eye, aim) == (RIGHT, Aim.TEMPORAL) else rgb
    return photographs


def drop_the_third_request(page):
    requests = []

    def answer(route):
        requests.append(route.request)
        if len(requests) == 3:
            route.abort()
        else:
            route.continue_()

    page.route("**/api/infants/*/images", answer)
    return requests


def change_user(page, name):
    follow(page.get_by_role("button", name="Sign out"))
    expect(page.locator("h1")).to_have_text("Sign in")
    sign_in(page, name)


def test_from_an_empty_start_to_a_signed_report(browser, tmp_path):
    port = free_port()
    with Service(tmp_path, quiet_seconds=600, web_port=port) as service:
        settings = Settings(data_dir=service.data_dir, web_port=port)
        with open_ledger(settings, upgrade=False) as ledger:
            room = Room(settings, ledger)
            for role in ("coordinator", "imager", "reader"):
                room.add(role)
        with watched_page(browser, room.url, TABLET) as page:
            enrol(page)
            change_user(page, "imager")
            take_the_views(page, tmp_path)
            wait_for(lambda: list(service.data_dir.glob("reports/*/*.pdf")), 60, "the preliminary report")
            change_user(page, "reader")
            pdf = read_and_sign(page)
    text = " ".join(PdfReader(io.BytesIO(pdf)).pages[0].extract_text().split())
    assert all(each in text for each in ("Rao", "N-17", "Dr Reader", "Continue screening"))


def enrol(page):
    page.goto("/infants")
    sign_in(page, "coordinator")
    page.get_by_text("Enrol an infant").click()
    for name, value in {"patient_id": "N-17", "family": "Rao", "born": str(BORN), "gestation": "26+3"}.items():
        page.locator(f"[name={name}]").fill(value)
    page.get_by_role("button", name="Enrol").click()
    expect(page.locator("h1")).to_contain_text("Rao")


def take_the_views(page, folder):
    expect(page.locator("h1")).to_have_text("Today's round")
    check_usable(page)
    follow(page.get_by_role("link", name="Rao"))
    tiles = page.locator("#tiles")
    expect(tiles).to_contain_text("Left nasal: not yet imaged")

    requests = drop_the_third_request(page)
    page.get_by_label("Choose a folder").set_input_files(exported(folder / "export", first_attempt()))
    expect(page.locator("#upload .message")).to_contain_text("12 files imported")
    assert len(requests) == 13
    expect(tiles).to_contain_text("Right temporal: blurred, take it again")
    expect(tiles).to_contain_text("It looks like the left eye")
    expect(tiles).not_to_contain_text("being checked")
    expect(tiles).to_contain_text("Left disc: not yet imaged")
    check_usable(page)
    page.get_by_role("button", name="Confirm the sides").click()
    expect(tiles).to_contain_text("11 of 12 views are good")

    follow(page.get_by_role("button", name="Finished"))
    expect(page.get_by_role("alert")).to_contain_text("Say why some views are missing or poor")
    retake = exported(folder / "retake", {"again_OD.jpg": photograph(RIGHT, Aim.TEMPORAL, take=1).rgb})
    page.get_by_label("Choose files").set_input_files(retake / "again_OD.jpg")
    expect(tiles).to_contain_text("12 of 12 views are good")
    follow(page.get_by_role("button", name="Finished"))
    expect(page.get_by_text("Finished, with 13 images")).to_be_visible()


def read_and_sign(page):
    follow(page.get_by_role("link", name="Rao"))
    exam = page.url
    for _ in range(13):
        expect(page.locator("#now figcaption")).to_contain_text(re.compile(r"\d+ × \d+"))  # noqa: RUF001
        page.keyboard.press("ArrowRight")
    expect(page.locator(".strip .new")).to_have_count(0)
    page.keyboard.press("n")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_text("No exam awaits a reading.")).to_be_visible()
    wait_for(lambda: page.request.get(f"{exam}/reports/2").ok, 60, "the signed report")
    return page.request.get(f"{exam}/reports/2").body()
