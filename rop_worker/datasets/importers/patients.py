"""Finding a photograph's patient in its file's name, with the pattern of `--patient`."""

import re
from pathlib import PurePosixPath

from rop_worker.text.errors import UserError

UNNAMED = "Images with no patient, each counted as its own, so an infant may be in two folds (see --patient)"


def patient_by_pattern(pattern: str, name: PurePosixPath) -> str:
    """Return the pattern's first group in the file's name or, if it has no group, all that it matches."""
    try:
        match = re.search(pattern, name.name)
    except re.error as error:
        raise UserError(f"--patient is not a regular expression: {error}") from None
    patient = None
    if match:
        patient = match[1] if match.groups() else match[0]
    if not patient:
        raise UserError(f"--patient finds nothing in the name {name.name}")
    return patient.casefold()
