"""A real Orthanc, as the PACS of a test."""

import json
import subprocess
from io import BytesIO
from pathlib import Path
from unittest import SkipTest

import httpx
from pydicom import dcmread

from harness.tools import free_port, is_listening, require, wait_for


def dicomweb():
    """The settings that add the DICOMweb plug-in, at /dicom-web."""
    plugin = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
    if not plugin.exists():
        raise SkipTest("Orthanc's DICOMweb plug-in is not installed: scripts/test-tools installs it")
    return {"Plugins": [str(plugin)], "DicomWeb": {"Enable": True}}


class Orthanc:
    """Keeps its ports and what it has stored across `stop` and `start`. `settings` go into its configuration.

    Orthanc has no setting for the address that it binds. Its HTTP server answers loopback callers only.
    """

    ae_title = "ORTHANC"
    host = "127.0.0.1"

    def __init__(self, folder, **settings):
        self._program = require("Orthanc")
        self._process = None
        self.folder = folder
        self.port = free_port()
        self.http_port = next(port for port in iter(free_port, None) if port != self.port)
        self.url = f"dicom://{self.ae_title}@{self.host}:{self.port}"
        self.http_url = f"http://{self.host}:{self.http_port}"
        self.client_options = {"verify": False}  # Plain HTTP needs no certificates, and loading them is slow.
        self.settings = {
            "StorageDirectory": str(folder / "storage"),
            "IndexDirectory": str(folder / "storage"),
            "DicomAet": self.ae_title,
            "DicomPort": self.port,
            "HttpPort": self.http_port,
            "RemoteAccessAllowed": False,
            "AuthenticationEnabled": False,
            "SyncStorageArea": False,
            **settings,
        }

    def start(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        configuration = self.folder / "orthanc.json"
        log = self.folder / "orthanc.log"
        configuration.write_text(json.dumps(self.settings))
        with log.open("ab") as output:
            self._process = subprocess.Popen([self._program, configuration], stdout=output, stderr=output)
        # The HTTP server starts after the DICOM server.
        wait_for(lambda: self._process.poll() is not None or is_listening(self.http_port), what="Orthanc to start")
        assert self._process.poll() is None, log.read_text()

    def stop(self):
        """Vanish at once, as in a crash."""
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_):
        self.stop()

    def request(self, method, path, **options):
        """Call the REST API."""
        return httpx.request(
            method, self.http_url + path, trust_env=False, **self.client_options | options
        ).raise_for_status()

    def instances(self):
        """Orthanc's ids of all that it holds."""
        return self.request("GET", "/instances").json()

    def fetch(self, instance):
        """One instance, as the bytes of a DICOM file."""
        return self.request("GET", f"/instances/{instance}/file").content

    def datasets(self):
        return [dcmread(BytesIO(self.fetch(instance))) for instance in self.instances()]

    def wait_for_datasets(self, count, timeout=60):
        wait_for(lambda: len(self.instances()) >= count, timeout, f"{count} instances in Orthanc")
        return self.datasets()
