"""A health record made of other people's parts, which ehr.mjs puts together."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path
from unittest import SkipTest

import httpx

from harness.tools import require

MODULES = Path("/opt/rop-test-peers/node_modules")
MRN = "urn:oid:2.25.7"


class Ehr:
    def __init__(self, ports, ca):
        self._ports = ports
        self.ca = ca
        self._client = httpx.Client(base_url=f"http://127.0.0.1:{ports['fhir+http']}/test", trust_env=False, timeout=60)

    def url(self, scheme):
        return f"{scheme}://127.0.0.1:{self._ports[scheme]}{'/r4' if 'fhir' in scheme else ''}"

    def post(self, path, body=None):
        return self._client.post(path, json=body).raise_for_status().json()

    def state(self, **changes):
        return self.post("state", changes)

    def admit(self, patient_id, system=MRN, kind="MR", **more):
        identifier = {"system": system, "value": patient_id}
        if kind:
            identifier["type"] = {"coding": [{"system": "http://terminology.hl7.org/CodeSystem/v2-0203", "code": kind}]}
        patient = {"resourceType": "Patient", "identifier": [identifier], **more}
        return f"Patient/{self.post('Patient', patient)['id']}"

    def all(self, kind):
        return [entry["resource"] for entry in self._client.get(f"{kind}?_count=100").json().get("entry", ())]

    @property
    def messages(self):
        return [*map(Message, self.state()["messages"])]


class Message:
    """As Medplum has split it. Escapes are left in."""

    def __init__(self, segments):
        self.segments = segments

    def repeats(self, path, **where):
        """Of a field such as PID-5, each as its components. With `code`, of the OBX that has it."""
        name, number = path.split("-")
        found = (each for each in self.segments if each[0] == [[name]])
        (segment,) = (each for each in found if not where or each[3][0][0] == where["code"])
        position = int(number) - (name == "MSH")
        return segment[position] if position < len(segment) else [[""]]

    def __call__(self, path, **where):
        return self.repeats(path, **where)[0][0]

    @property
    def results(self):
        """Each OBX's code, value and status."""
        return [(each[3][0][0], each[5][0][0], each[11][0][0]) for each in self.segments if each[0] == [["OBX"]]]

    @property
    def text(self):
        return "\n".join(line for (line,) in self.repeats("OBX-5", code="18748-4"))


@contextmanager
def serving_ehr(identity):
    if not MODULES.is_dir():
        raise SkipTest("Medplum is not installed: scripts/test-tools installs it")
    command = [require("node"), Path(__file__).with_suffix(".mjs"), MODULES, identity.certificate, identity.key]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:  # It ends with its input.
        yield Ehr(json.loads(process.stdout.readline()), identity.ca)
