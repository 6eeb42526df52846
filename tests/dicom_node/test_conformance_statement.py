"""docs/dicom.md says what the code does, and the examples in docs/connecting.md run."""

import json
import re
from dataclasses import astuple

from pydicom import uid
from pydicom.uid import UID

import dicom_node
from dicom_node import (
    AllowedCaller,
    Listener,
    Timeouts,
    conformance,
    limits,
    read_header,
)
from dicom_node.scp import admission, connection, services, worklist
from dicom_node.scu.outcomes import Disposition, outcome_of
from harness.data import REPOSITORY
from harness.servers.orthanc import Orthanc
from harness.tools import run, wait_for
from rop_worker.config.settings import Settings

STATEMENT = (REPOSITORY / "docs" / "dicom.md").read_text()
GUIDE = (REPOSITORY / "docs" / "connecting.md").read_text()


def table(heading):
    """The rows of the first table after a heading, without their backticks."""
    lines = re.search(rf"^#+ [\d. ]*{heading}\n.*?^\|-[^\n]*\n(.*?)\n\n", STATEMENT, re.DOTALL | re.MULTILINE)[1]
    return [tuple(cell.strip().replace("`", "") for cell in line.split("|")[1:-1]) for line in lines.splitlines()]


def example(page, language, containing=""):
    (block,) = (code for code in re.findall(f"```{language}\n(.*?)```", page, re.DOTALL) if containing in code)
    return block


def test_classes():
    uses = dict.fromkeys(conformance.STILL_CLASSES, "Graded")
    uses |= dict.fromkeys(conformance.VIDEO_CLASSES, "Kept, listed as not graded")
    expected = [(sop.name, sop, uses.get(sop, "Ignored")) for sop in (*uses, *conformance.DOCUMENT_CLASSES)]
    assert table("Classes received") == expected
    assert all(UID(sop).name == name for name, sop, _ in table("Classes created"))


def test_syntaxes():
    expected = [(syntax.name, syntax, decoder or "None needed") for syntax, decoder in conformance.DECODERS.items()]
    assert table("Transfer syntaxes received") == expected
    video = sorted(conformance.VIDEO_SYNTAXES)
    assert f"`{video[0]}` to `{video[-1]}`" in STATEMENT


def test_limits():
    assert [value for _, value, _ in table("Limits")] == [
        f"{dicom_node.MAX_OBJECT_BYTES // 2**20} MiB",
        f"{dicom_node.MAX_FRAME_PIXELS // 10**6} megapixels",
        f"{dicom_node.MAX_FRAMES:,} frames",
    ]


def test_parameters():
    connect, association, response, network = astuple(Timeouts())
    assert [value for _, value in table("Configuration")] == [
        *(str(Settings.model_fields[name].default) for name in ("ae_title", "host", "port")),
        conformance.IMPLEMENTATION_CLASS_UID,
        conformance.IMPLEMENTATION_VERSION_NAME,
        f"{connection.LARGEST_MESSAGE // 2**20} MiB",
        f"{limits.MAX_QUERY_KEYS:,}",
        f"{limits.MAX_MATCHES:,}",
        *map(str, (limits.MAX_ASSOCIATIONS, admission.MAX_WAITING)),
        *(f"{seconds} s" for seconds in (admission.ARTIM_SECONDS, limits.IDLE_SECONDS, connect, association)),
        f"{response} s, and 1 s for each MB",
        f"{network} s",
    ]
    assert set(re.findall(r"^\w+", example(STATEMENT, "toml"), re.MULTILINE)) <= Settings.model_fields.keys()


def test_rejections_and_statuses_given():
    rejections = (admission._CALLING_TITLE_UNKNOWN, admission._CALLED_TITLE_UNKNOWN)
    rejections += (admission._VERSION_UNKNOWN, admission._LOCAL_LIMIT_EXCEEDED)
    assert tuple(tuple(map(int, codes.split(","))) for _, codes, _ in table("Accepting associations")) == rejections
    assert [int(status, 16) for _, status, _ in table("Status codes given")] == [
        *(services._SUCCESS, services._OUT_OF_RESOURCES, services._CANNOT_UNDERSTAND),
        *(services._SUCCESS, services._INVALID_ARGUMENT, services._PROCESSING_FAILURE),
        services._UNRECOGNISED_OPERATION,
        *(*worklist.PENDING, services._SUCCESS, worklist.CANCELLED),
        *(worklist.OUT_OF_RESOURCES, worklist.ILLEGAL_QUERY, worklist.UNABLE_TO_PROCESS),
    ]


def test_every_status_received_has_the_action_in_the_table():
    results = {"Delivered": Disposition.DELIVERED, "Retried": Disposition.RETRY, "Parked": Disposition.REFUSED}
    rows = [
        (re.compile("|".join(re.findall(r"\b[0-9A-Fx]{4}\b", answers)).replace("x", ".") or "...."), action)
        for answers, action in table("Status codes received")
    ]
    for status in range(2**16):
        action = next(action for pattern, action in rows if pattern.fullmatch(f"{status:04X}"))
        outcome = outcome_of(status)
        assert outcome.disposition is results[re.match(r"\w+", action)[0]], hex(status)
        assert outcome.may_be_permanent is ("shown as parked" in action), hex(status)


def test_the_orthanc_examples(encode, tmp_path):
    files = {name: tmp_path / f"{name}.dcm" for name in ("returned", "other", "photograph")}
    files["returned"].write_bytes(encode())
    files["other"].write_bytes(encode(Modality="OT", SOPClassUID=uid.SecondaryCaptureImageStorage))
    files["photograph"].write_bytes(encode(StudyInstanceUID="2.25.5"))
    (tmp_path / "rop.lua").write_text(example(GUIDE, "lua"))
    allowed, received = AllowedCaller.parse(re.search(r"ROP_ALLOWED_CALLERS=(\S+)", GUIDE)[1]), []
    with Listener(received.append, port=0, allowed=[allowed]) as rop:
        settings = example(GUIDE, "json").replace("11112", str(rop.port)).replace("/etc/orthanc", str(tmp_path))
        with Orthanc(tmp_path / "orthanc", **json.loads(settings)) as orthanc:
            for name, file in files.items():
                run(
                    "storescu",
                    "-R",
                    "-aet",
                    "ROP" if name == "returned" else "RETCAM",
                    orthanc.host,
                    orthanc.port,
                    file,
                )
            wait_for(lambda: received)
            (study,) = orthanc.request("POST", "/tools/lookup", content="2.25.5").json()
            path = re.search(r'8042(\S+) --data "\$STUDY"', example(GUIDE, "sh", "curl"))[1]
            orthanc.request("POST", path, content=study["ID"])
    assert [item.sop_instance_uid for item in received] == [read_header(files["photograph"]).sop_instance_uid] * 2
