"""One `rop train`, as it was asked for."""

import re
from dataclasses import dataclass
from pathlib import Path

from rop_worker.errors import UserError


@dataclass(frozen=True)
class Job:
    manifest: Path
    out: Path
    work: Path
    name: str = "custom"
    credit: str = ""
    device: str = "auto"
    base: Path | None = None  # The bundle to add to. None is the shipped one.
    adults: Path | None = None  # A folder of adult photographs, which the screen learns to refuse.

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.-]{0,39}", self.name, re.ASCII):  # It goes into DICOM, metrics and the ledger.
            raise UserError("--name takes up to 40 letters, digits, dots and hyphens")
