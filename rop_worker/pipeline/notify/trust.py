"""Lets Apprise trust the hospital's own authority beside the public ones."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile

import certifi

_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE")  # For mail, and for everything that goes by HTTPS.


@contextmanager
def also_trusting(ca: Path | None) -> Iterator[None]:
    """Add an authority for the length of the block. Apprise takes none as an argument, so it goes by the environment.

    The ports that take callers never read these variables.
    """
    if ca is None:
        yield
        return
    before = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    files = [ca, Path(before.get("REQUESTS_CA_BUNDLE") or certifi.where())]
    of_the_system = ssl.get_default_verify_paths().cafile
    if of_the_system:
        files.append(Path(of_the_system))
    with NamedTemporaryFile(prefix="rop-authorities-") as bundle:
        for file in files:
            bundle.write(file.read_bytes() + b"\n")
        bundle.flush()
        os.environ.update(dict.fromkeys(_VARIABLES, bundle.name))
        try:
            yield
        finally:
            for name in _VARIABLES:
                del os.environ[name]
            os.environ.update(before)
