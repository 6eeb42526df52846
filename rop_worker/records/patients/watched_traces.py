"""What a watched folder still holds of an infant who is to be erased. The service never deletes from one."""

import os
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy.orm import Session

from rop_worker.config.settings import Settings
from rop_worker.files.finding import LITTER_FOLDERS
from rop_worker.ledger import Infant
from rop_worker.records.patients.folder_names import infants_mentioned_in
from rop_worker.text.errors import UserError


def refuse_if_watched(session: Session, settings: Settings, infant: Infant) -> None:
    """Raise UserError if a name in the unit's watched folder has the infant's ID, or if the folder cannot be read.

    Such files would outlast the erasure. Those that wait in another infant's subfolder would be imported for that one.
    """
    root = settings.watched_folders.get(infant.unit)
    if root is None:
        return
    try:
        names = list(_names_under(root))
    except OSError as error:
        raise UserError(f"{root} may hold the infant's photographs, and cannot be read: {error.strerror}") from None
    outline = _outline(infant.patient_id)
    for name in names:
        if outline in _outline(name) and infant in infants_mentioned_in(session, infant.unit, name):
            raise UserError(f"first remove what has the infant's ID from {root}, starting in {name.split('/')[0]!r}")


def _names_under(root: Path) -> Iterator[str]:
    """Yield the name of every file and folder, from the root down. A folder's ends with a slash."""
    for parent, folders, files in os.walk(root, onerror=_reraise):
        folders[:] = [folder for folder in folders if not LITTER_FOLDERS.fullmatch(folder)]
        start = Path(parent).relative_to(root)
        for folder in folders:
            yield f"{start / folder}/"
        for file in files:
            yield str(start / file)


def _outline(text: str) -> str:
    """Return only the digits, which every spelling of an ID shares. Comparing them spares most names a query."""
    return "".join(filter(str.isdecimal, text))


def _reraise(error: OSError) -> None:
    raise error
