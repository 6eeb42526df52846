"""Compares what the camera heard with what the PACS holds. It takes nothing on the ledger's word."""

from collections import defaultdict
from collections.abc import Sequence

from benchmarks.faults.camera import Exam
from benchmarks.faults.pacs import Held


def lost(exams: Sequence[Exam], held: Sequence[Held]) -> list[str]:
    """Each exam's latest revision must be there as PDF and SR, with every acknowledged image and the finding."""
    faults = []
    for exam in exams:
        own = [each for each in held if each.patient == exam.patient]
        last = max((each.revision for each in own), default=0)
        latest = {each.modality: each for each in own if each.revision == last}
        if len({(each.revision, each.modality) for each in own}) != 2 * max(last, 1):
            faults.append(f"{exam.patient}: the PACS lacks a PDF or an SR")
        elif missing := exam.acknowledged - latest["SR"].images:
            faults.append(f"{exam.patient}: revision {last} lacks {len(missing)} acknowledged images")
        elif exam.urgent != ("urgent" in latest["SR"].description.lower()):
            faults.append(f"{exam.patient}: revision {last} has the wrong priority")
    return faults


def doubled(held: Sequence[Held]) -> list[str]:
    """An object may arrive twice, but only with the same UID and bytes, so that a PACS keeps one."""
    versions = defaultdict(set)
    for each in held:
        versions[each.patient, each.revision, each.modality].add(each.digest)
    return [
        f"{patient}: {len(digests)} different {modality} objects for revision {revision}"
        for (patient, revision, modality), digests in versions.items()
        if len(digests) > 1
    ]
