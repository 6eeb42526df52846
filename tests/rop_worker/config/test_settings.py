import re

import pytest

from harness.data import REPOSITORY
from rop_worker.config.settings import Settings, load_settings
from rop_worker.text.errors import UserError


@pytest.fixture
def file(tmp_path):
    return tmp_path / "rop.toml"


def test_an_option_beats_a_variable_which_beats_the_file(file, monkeypatch):
    file.write_text('port = 1\nhttp_port = 1\nae_title = "FILE"')
    monkeypatch.setenv("ROP_CONFIG", str(file))
    monkeypatch.setenv("ROP_PORT", "2")
    monkeypatch.setenv("ROP_HTTP_PORT", "2")
    settings = load_settings(port=3, http_port=None)
    assert (settings.port, settings.http_port, settings.ae_title) == (3, 2, "FILE")


def test_a_list_in_a_variable_is_separated_by_commas(monkeypatch):
    monkeypatch.setenv("ROP_SEND_TO", "dicom://A@a.invalid:104, dicom://B@b.invalid:104/,dicom://A@a.invalid:104")
    assert load_settings().send_to == ("dicom://A@a.invalid:104", "dicom://B@b.invalid:104")


def test_a_file_as_notepad_saves_it_is_read_and_its_paths_start_at_its_folder(file):
    file.write_bytes('\ufeffdata_dir = "data"\r\npaper = "Letter"\r\nsite_name = "Hôpital"\r\n'.encode())
    settings = load_settings(file)
    assert (settings.data_dir, settings.paper, settings.site_name) == (file.parent / "data", "letter", "Hôpital")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("quiet_second = 5", "unknown setting quiet_second in .*; did you mean quiet_seconds"),
        ("port = 70000", "port in .*rop.toml: .*65535"),
        ("quiet_seconds = nan", "quiet_seconds in"),
        ("min_views = true", "min_views in"),
        ('send_to = ["pacs:104"]', "send_to in .*dicom://AE@HOST:PORT"),
        ('allowed_callers = ["CAM@10.0.0"]', "allowed_callers in .*not an allowed caller"),
        ('ae_title = "SEVENTEEN-LETTERS"', "ae_title in .*1 to 16"),
        ('operating_point = "safe"', "'sensitive', 'balanced' or 'specific'"),
        ('broker_url = "amqp://a.invalid"', "broker_url in .*redis://"),
        ('broker_url = "redis://:pass/word@a.invalid"', "broker_url in [^@]*PASSWORD@HOST"),
        ("retention_days = 0", "retention_days in"),
        ('role = "send"', "'grade', 'deliver' or 'both'"),
        ('device = "gpu"', "device in .*cuda"),
        ("ae_title = ROP", "not valid TOML.*line 1"),
    ],
)
def test_a_mistake_in_the_file_is_named(file, content, message):
    file.write_text(content)
    with pytest.raises(UserError, match=message):
        load_settings(file)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("ROP_SENDTO", "x", "did you mean ROP_SEND_TO"), ("ROP_PORT", "eleven", "ROP_PORT: .*integer")],
)
def test_a_mistake_in_a_variable_is_named(monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    with pytest.raises(UserError, match=message):
        load_settings()


def test_the_manual_lists_every_setting():
    blocks = (REPOSITORY / "docs" / "configuration.md").read_text().split("\n\n")
    tables = "\n".join(block for block in blocks if block.startswith("| Key |"))
    listed = re.findall(r"^\| `(\w+)` \|", tables, re.MULTILINE)
    assert sorted(listed) == sorted(Settings.model_fields)
