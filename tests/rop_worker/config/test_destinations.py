import pytest

from rop_worker.config.destinations import Destination
from rop_worker.config.settings import Settings, load_settings
from rop_worker.pipeline.receive.access import listener_tls
from rop_worker.text.errors import UserError


@pytest.mark.parametrize(
    ("typed", "address", "objects"),
    [
        ("DICOM://Pacs@PACS.invalid:104/", "dicom://Pacs@pacs.invalid:104", ("pdf", "sr")),
        ("dicom+tls://A@a.invalid:2762?Objects=Images, PDF", "dicom+tls://A@a.invalid:2762", ("pdf", "image")),
        ("https://A.invalid/dicom-web/studies/?objects=key", "https://a.invalid/dicom-web", ("key",)),
        ("file:///srv/rop out/?objects=sr+key", "file:///srv/rop%20out", ("sr", "key")),
        ("file:///out?objects=JSON+plain-pdf+montage", "file:///out", ("montage", "plain-pdf", "json")),
        ("HL7://EHR.invalid:2575/?facility=Main Site&reports=Signed", "hl7://ehr.invalid:2575", ("hl7",)),
        ("hl7+tls://[::1]:2575?ca=/ca.pem", "hl7+tls://[::1]:2575", ("hl7",)),
        ("fhir+https://a.invalid/R4/metadata?system=http://a.invalid/mrn", "fhir+https://a.invalid/R4", ("fhir",)),
    ],
)
def test_a_destination_as_typed(typed, address, objects):
    route = Destination.parse(typed)
    assert (route.address, route.objects) == (address, objects)
    assert Destination.parse(str(route)) == route


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("https://me:hunter2@a.invalid/web", "takes no password"),
        ("https://me:hunter2/x@a.invalid/web", "takes no password"),
        ("htps://me:hunter2@a.invalid/web", "write a destination as"),
        ("https://a.invalid/web?password=hunter2", "password_file"),
        ("https://a.invalid/web?user=me&password_file=hunter2", "whole path"),
        ("https://a.invalid/web?user=me", "give user with"),
        ("https://a.invalid:x/web", "malformed"),
        ("https://a.invalid/web?commit=new", "an option is unknown"),
        ("dicom://A@a.invalid:104?ca=/ca.pem", "an option is unknown"),
        ("dicom://A@a.invalid:104?commit=yes", "one of same, new"),
        ("dicom://A@a.invalid:104?objects=pdf+jpeg", "objects takes"),
        ("dicom://A@a.invalid:104?objects=json", "for a folder"),
        ("hl7://a.invalid", "write hl7://HOST:PORT"),
        ("hl7://me:hunter2@a.invalid:2575", "takes no password"),
        ("hl7://a.invalid:2575?ca=/ca.pem", "an option is unknown"),
        ("fhir+https://a.invalid?objects=pdf", "an option is unknown"),
        ("fhir+https://a.invalid?system=MRN", "URI"),
        ("fhir+https://a.invalid?client_id=rop", "needs client_id and client_key"),
        ("file://out", "three slashes"),
        ("file:///out,file:///out?objects=key", "named twice"),
    ],
)
def test_a_mistyped_destination_names_the_cause_and_no_secret(typed, cause, monkeypatch):
    monkeypatch.setenv("ROP_SEND_TO", typed)
    with pytest.raises(UserError, match=cause) as refusal:
        load_settings()
    assert "hunter2" not in str(refusal.value)


def test_secrets_come_from_files_or_the_environment(tmp_path, monkeypatch):
    (tmp_path / "url").write_text("postgresql://rop:hunter2@db.invalid/rop\n")
    (tmp_path / "rop.toml").write_text('database_url_file = "url"')
    monkeypatch.setenv("ROP_SECRET_PACS", "hunter2")
    monkeypatch.setenv("ROP_SEND_TO", "https://a.invalid?objects=pdf,key&token_env=ROP_SECRET_PACS, file:///out")
    settings = load_settings(tmp_path / "rop.toml")
    assert settings.database_url.get_secret_value() == "postgresql://rop:hunter2@db.invalid/rop"
    assert [Destination.parse(url).secret("token") for url in settings.send_to] == ["hunter2", None]
    assert "hunter2" not in repr(settings)


@pytest.mark.parametrize("setting", ["listen_tls", "require_client_certificate"])
def test_half_set_up_tls_is_refused(setting):
    with pytest.raises(UserError, match=f"{setting} needs"):
        listener_tls(Settings(**{setting: True}))
