"""One version of one file in a watched folder, and what the watcher has learnt of it."""

import hashlib
from dataclasses import dataclass
from datetime import datetime
from pathlib import PurePosixPath

from dicom_node import MAX_OBJECT_BYTES
from rop_worker.files.finding import Content, content_of
from rop_worker.files.photographs import is_dicom, time_in_exif
from rop_worker.intake.files import BroughtFile, modified_time
from rop_worker.intake.watched.listing import Version
from rop_worker.intake.watched.wholeness import Wholeness, has_temporary_name, wholeness_of
from rop_worker.ledger import HandledFile

SETTLED_SECONDS = 0.2  # A copy sets the file's modified time just after its last byte.
UNSURE_SECONDS = 15


@dataclass(repr=False)
class WatchedFile:
    """What the watcher knows of one version of a file.

    It has no repr, since its name may hold a patient's. Its times are by the monotonic clock.
    """

    name: str
    version: Version
    unchanged_since: float
    waiting_since: float
    retry_at: float = 0
    is_counted_missing: bool = False
    is_done: bool = False  # It has been imported or refused, or it shows no eye.
    is_dicom: bool = False
    names_another: bool = False
    wholeness: Wholeness | None = None  # None until it has been read.
    time_in_exif: datetime | None = None
    why: str | None = None  # Why it needs a person.

    def key(self, unit: str) -> str:
        """Return the digest by which the ledger remembers this version without its name."""
        identity = ascii((unit, self.name, self.version.size, self.version.modified_ns, self.version.changed_ns))
        return hashlib.sha256(identity.encode()).hexdigest()

    @property
    def brought(self) -> BroughtFile:
        """The file as the import takes it."""
        return BroughtFile(self.version.path, self.name, modified_time(self.version.modified_ns / 1e9))

    def is_ready(self, moment: float) -> bool:
        """Say whether its copy has ended."""
        if self.wholeness is Wholeness.UNSURE:
            return moment - self.unchanged_since >= UNSURE_SECONDS
        return self.wholeness is Wholeness.WHOLE

    def read_if_settled(self, moment: float) -> None:
        """Learn what it is, and whether it is whole. One that cannot be read is tried again at the next look."""
        if self.wholeness is not None or moment - self.unchanged_since < SETTLED_SECONDS:
            return
        path = self.version.path
        if has_temporary_name(path.name):
            content = b""  # However much of it is there, it is not whole until it has been renamed.
        elif self.version.size > MAX_OBJECT_BYTES:
            self.wholeness = Wholeness.WHOLE  # The import refuses it at once, whether or not more is to come.
            return
        else:
            try:
                content = path.read_bytes()
            except OSError as error:
                self.why = f"it cannot be read: {error.strerror}"
                return
        self.why = None
        if content_of(path, PurePosixPath(self.name)) is not Content.MAY_SHOW_AN_EYE:
            self.wholeness = Wholeness.WHOLE
            self.is_done = not self.is_counted_missing  # Or else the import must hear that it has come.
            return
        self.wholeness = wholeness_of(content)
        self.is_dicom = is_dicom(content)
        self.time_in_exif = time_in_exif(path)

    def mark_handled(self, handled: HandledFile) -> None:
        """Take note that it has been imported or refused."""
        self.is_done = True
        self.why = handled.why_refused
        self.names_another = handled.names_another
