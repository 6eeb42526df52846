"""The labels that the name of a class implies, such as a folder `Stage 2` or a COCO category `laser scars`."""

import re

from rop_clinical import Plus, Severity
from rop_worker.datasets.cells import read_stage, read_zone
from rop_worker.datasets.labels import settle
from rop_worker.datasets.rows import Labels
from rop_worker.files.spreadsheets import letters

NORMAL = settle(Labels(severity=Severity.NORMAL))
_CLASSES = {
    "normal|healthy": NORMAL,
    "(no|non|not)rop": Labels(rop=False),
    "rop": Labels(rop=True),
    "(a|ap|aggressive|aggressiveposterior)rop|aggressive": Labels(aggressive=True),
    "laser(ed|treated|scars?|spots?)?(rop)?": Labels(laser=True),
    "(no|non|not)plus(disease)?": Labels(plus=Plus.NORMAL),
    "preplus(disease)?": Labels(plus=Plus.PRE_PLUS),
    "plus(disease)?": Labels(plus=Plus.PLUS),
    "mild": Labels(severity=Severity.MILD),
    "semiurgent": Labels(severity=Severity.SEMI_URGENT),
    "urgent": Labels(severity=Severity.URGENT),
    "(un|not|non)grade?able": Labels(gradable=False),
    "grade?able": Labels(gradable=True),
    "unlabell?ed": Labels(),
}


def class_labels(name: str) -> Labels | None:
    """Return the labels that a class's name implies, or None if it names no class."""
    word = letters(name)
    try:
        if "stage" in word:
            return settle(Labels(stage=read_stage(word)))
        if "zone" in word:
            return Labels(zone=read_zone(word))
    except ValueError:
        return None
    for pattern, labels in _CLASSES.items():
        if re.fullmatch(pattern, word):
            return settle(labels)
    return None
