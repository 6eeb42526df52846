"""Whose a photograph is, where only its name can tell."""

import re
from pathlib import PurePosixPath

from rop_worker.text.errors import UserError

UNNAMED = "Images with no patient, each counted as its own, so an infant may be in two folds (see --patient)"


def patient_by_pattern(pattern: str, name: PurePosixPath) -> str:
    """The pattern's first group in the file's name, or all that it matches."""
    try:
        match = re.search(pattern, name.name)
    except re.error as error:
        raise UserError(f"--patient is not a regular expression: {error}") from None
    if match is None or not (patient := match[1 if match.groups() else 0]):
        raise UserError(f"--patient finds nothing in the name {name.name}")
    return patient.casefold()
