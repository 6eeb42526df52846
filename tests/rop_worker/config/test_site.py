import re
from base64 import b64decode
from pathlib import Path

import pytest
from PIL import Image

from harness.findings import L, R, healthy_eye, normal, one_of, report_of, ridge
from rop_clinical import ADVICE, Priority, Stage, Zone, advise, assess_exam
from rop_worker.config.settings import load_settings
from rop_worker.config.site import Site, read_advice, read_logo
from rop_worker.text.errors import UserError

DOCS = Path(__file__).parents[3] / "docs"
GUIDE = (DOCS / "site.md").read_text()
SETTINGS, TABLE = re.findall(r"```toml\n(.*?)```", GUIDE, re.DOTALL)
HEALTHY = [*healthy_eye(R), *healthy_eye(L)]


@pytest.fixture
def table(tmp_path):
    def read(content=TABLE):
        (tmp_path / "advice.toml").write_text(content)
        return read_advice(tmp_path / "advice.toml")

    return read


def test_the_guides_files_reach_the_report(tmp_path, table):
    table()
    Image.new("CMYK", (3000, 500)).save(tmp_path / "logo.png", "JPEG")
    headings = re.search(r"```csv\s+(.*)", (DOCS / "roster.md").read_text())[1]
    (tmp_path / "roster.csv").write_text(f"{headings}\nTEST-0042,2026-01-05,26+3,840\n")
    (tmp_path / "rop.toml").write_text(SETTINGS)
    report = report_of(HEALTHY, site=Site.from_settings(load_settings(tmp_path / "rop.toml")))
    assert (report.exam.guideline, report.birth.weight_grams, report.flags) == ("Unit protocol 4.2", 840, ())
    assert b64decode(report.logo).startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("images", "interval"),
    [
        (HEALTHY, "2 weeks"),
        ([*HEALTHY, ridge("a", L)], "1 week"),
        ([*HEALTHY, ridge("a", L, Stage.ONE)], "2 weeks"),
        ([*HEALTHY, ridge("a", L, zone=Zone.POSTERIOR_TWO)], "1 week"),
        ([*HEALTHY, normal("a", L, stage=one_of(Stage.ONE, Stage.TWO))], "1 week"),
        ([*HEALTHY, ridge("a", L, Stage.THREE)], None),
        ([*HEALTHY, normal("a", L, looks_normal=False)], None),
        ([*healthy_eye(R), ridge("a", R)], None),
    ],
)
def test_an_interval_is_the_soonest_possible_and_only_for_eyes_that_are_well_seen(table, images, interval):
    found = re.search(r"\d weeks?", advise(assess_exam(images), table()).advice)
    assert (found and found[0]) == interval


def test_the_default_table_has_no_interval_and_is_the_one_in_the_readers_guide():
    guide = (Path(__file__).parents[3] / "docs" / "report.md").read_text()
    assert all(ADVICE[priority] in guide and "week" not in ADVICE[priority] for priority in Priority)


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("Next examination within 2 weeks", "Discharge home", "ending screening"),
        ("Next examination within 2 weeks", "No further screening is needed", "ending screening"),
        ("incomplete =", "# ", "no advice for incomplete"),
        ("guideline =", "# ", "guideline: Field required"),
        ('zone = "II"', 'zone = "2"', "follow_up 2 zone"),
        ("[priority]", "[priority", "line 3"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(table, old, new, fault):
    with pytest.raises(UserError, match=fault):
        table(TABLE.replace(old, new))


def test_a_logo_that_is_no_picture_is_refused(tmp_path):
    (tmp_path / "logo.svg").write_text("<svg/>")
    with pytest.raises(UserError, match="PNG or JPEG"):
        read_logo(tmp_path / "logo.svg")
