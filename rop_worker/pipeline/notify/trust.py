"""Lets Apprise trust the hospital's own authority beside the public ones."""

import fcntl
import os
import ssl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import certifi


@contextmanager
def also_trusting(ca: Path | None) -> Iterator[None]:
    """Add an authority for the length of the block. Apprise takes none as an argument, so it goes by the environment.

    Threads cannot safely read an environment that is changing, so the block must enclose them all.
    The ports that take callers never read these variables.
    """
    if ca is None:
        yield
        return
    for_mail = [ca]
    of_the_system = ssl.get_default_verify_paths().cafile
    if of_the_system:
        for_mail.append(Path(of_the_system))
    for_https = [*for_mail, Path(os.environ.get("REQUESTS_CA_BUNDLE") or certifi.where())]
    with TemporaryDirectory(prefix="rop-authorities-") as folder, ExitStack() as stack:
        descriptor = os.open(folder, os.O_RDONLY)
        stack.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX)  # systemd clears old temporary files, unless their folder is locked.
        for variable, files in {"SSL_CERT_FILE": for_mail, "REQUESTS_CA_BUNDLE": for_https}.items():
            bundle = Path(folder, variable)
            bundle.write_bytes(b"\n".join(file.read_bytes() for file in files))
            stack.callback(_put_back, variable, os.environ.get(variable))
            os.environ[variable] = str(bundle)
        yield


def _put_back(variable: str, value: str | None) -> None:
    if value is None:
        del os.environ[variable]
    else:
        os.environ[variable] = value
