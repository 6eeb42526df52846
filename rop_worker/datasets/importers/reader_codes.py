"""Codes that tell a site's readers apart in an export, and that nobody outside the site can trace to them."""

import hmac
import os
import secrets
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

from rop_worker.ledger.storage.spool import READER_KEY
from rop_worker.text.errors import UserError

_KEY_BYTES = 32


def site_key(data_dir: Path) -> bytes:
    """Read the site's random key, which the first export makes. Raises UserError or OSError."""
    path = data_dir / READER_KEY
    if not path.exists():
        _make_key(path)
    key = path.read_bytes()
    if len(key) != _KEY_BYTES:
        raise UserError(f"{path} is damaged; put back a copy, or remove it and every reader gets a new code")
    return key


def reader_code(key: bytes, account: str) -> str:
    """Give an account's code. Without the key, a list of the staff's names does not reveal whose it is."""
    digest = hmac.digest(key, account.encode(), "sha256")
    return f"r-{digest.hex()[:8]}"


def _make_key(path: Path) -> None:
    """Write a new key through a hard link, which never replaces a file. Two exports at once then share one key."""
    with NamedTemporaryFile(dir=path.parent, prefix=".partial-") as draft:
        draft.write(secrets.token_bytes(_KEY_BYTES))
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            path.hardlink_to(draft.name)
