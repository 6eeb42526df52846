"""A throwaway certificate authority, made with the openssl command."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from harness.tools import require

NEW_KEY = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-days", "2"]


@dataclass(frozen=True)
class Identity:
    certificate: Path
    key: Path
    ca: Path


class Authority:
    """`Authority(folder).issue("pacs")` is good as a server on the loopback address, and as a client."""

    def __init__(self, folder, name="authority"):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.certificate, self._key = self._request(
            name, "basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign"
        )

    def issue(self, name, names="DNS:localhost,IP:127.0.0.1"):
        signer = ["-CA", self.certificate, "-CAkey", self._key]
        files = self._request(name, "basicConstraints=CA:FALSE", f"subjectAltName={names}", signer=signer)
        return Identity(*files, self.certificate)

    def _request(self, name, *extensions, signer=()):
        certificate = self.folder / f"{name}.crt"
        key = self.folder / f"{name}.key"
        command = [require("openssl"), "req", "-x509", *NEW_KEY, "-subj", f"/CN={name}"]
        command += ["-out", certificate, "-keyout", key]
        command += signer
        for extension in extensions:
            command += ["-addext", extension]
        subprocess.run(command, check=True, capture_output=True)
        return certificate, key
