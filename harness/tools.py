"""Other people's programs, and the ports that they run on."""

import itertools
import os
import shutil
import socket
import subprocess
import sysconfig
import time
from contextlib import suppress
from pathlib import Path
from unittest import SkipTest

_FROM_CONDA_FORGE = "/opt/rop-test-tools/bin"  # Where scripts/test-tools puts what Debian lacks.


def skip_if_quick(need):
    """`make test-quick` does without outside programs and test data, even where they are at hand."""
    if os.environ.get("ROP_TEST_QUICK"):
        raise SkipTest(f"it needs {need}, so only `make test` runs it")


def require(name):
    """The full path of a system program. Skips the test if it is not installed.

    Python environments are passed over: pynetdicom installs its own `storescu` and `storescp` there, and a test
    against DCMTK must not get those.
    """
    skip_if_quick(name)
    postgresql = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    folders = [_FROM_CONDA_FORGE, *os.get_exec_path(), "/usr/sbin", *postgresql]
    for folder in map(Path, folders):
        is_python = folder == Path(sysconfig.get_path("scripts")) or (folder.parent / "pyvenv.cfg").exists()
        found = shutil.which(name, path=folder)
        if found and not is_python and folder.name != "shims":
            return found
    raise SkipTest(f"{name} is not installed: scripts/test-tools installs it")


def run(name, *arguments, check=True, timeout=60):
    """Run a system program. Its standard output and error are together in the result's `stdout`."""
    result = subprocess.run(
        [require(name), *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        timeout=timeout,
    )
    assert not check or result.returncode == 0, f"{name} exited with {result.returncode}:\n{result.stdout}"
    return result


def dciodvfy_errors(path):
    """The errors that dicom3tools finds in an object."""
    return [line for line in run("dciodvfy", path, check=False).stdout.splitlines() if "Error" in line]


# Below the ports that the kernel hands out, and apart for each process, so nothing takes one before its server does.
_FIRST_PORT = 12_000 + os.getpid() % 40 * 500
_PORTS = itertools.cycle(range(_FIRST_PORT, _FIRST_PORT + 500))


def free_port():
    for port in itertools.islice(_PORTS, 500):
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise RuntimeError("no port is free")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_for(condition, timeout=30, what="the condition"):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if value:
            return value
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.02)
