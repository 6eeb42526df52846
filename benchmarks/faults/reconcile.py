"""Compares what the camera heard with what the PACS and the EHR hold. It takes nothing on the ledger's word."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from benchmarks.faults.camera import Exam
from benchmarks.faults.pacs import Held


def latest(held: Sequence[Held]) -> dict[str, dict[str, Held]]:
    """The objects of each study's latest revision, by modality."""
    revisions = defaultdict(dict)
    for each in _first_arrivals(held):
        revisions[each.study].setdefault((each.restores, each.revision), {})[each.modality] = each
    # A restore may come between a revision's two objects.
    for of_study in revisions.values():
        restores, number = max(of_study)
        for earlier in range(restores):
            of_study[restores, number] = of_study.get((earlier, number), {}) | of_study[restores, number]
    return {study: of_study[max(of_study)] for study, of_study in revisions.items()}


def priorities(held: Sequence[Held]) -> dict[str, str]:
    """Each study's final priority."""
    found = {}
    for study, last in latest(held).items():
        found[study] = "/".join({each.priority for each in last.values()})  # The PDF's and the SR's should be one.
    return found


def lost(exams: Sequence[Exam], held: Sequence[Held]) -> list[str]:
    """Each exam's latest revision must be there as PDF and SR, with every image. All were acknowledged in the end."""
    faults = []
    reports = latest(held)
    for exam in exams:
        last = reports.get(exam.study, {})
        if len(last) != 2:
            faults.append(f"{exam.study}: the PACS lacks a PDF or an SR")
            continue
        missing = {image.SOPInstanceUID for image in exam.images} - last["SR"].images
        if missing:
            faults.append(f"{exam.study}: revision {last['SR'].revision} lacks {len(missing)} acknowledged images")
    return faults


def changed(undisturbed: Mapping[str, str], final: Mapping[str, str]) -> list[str]:
    """The studies or patients that end otherwise than in the run without faults, or that only one run has."""
    differing = [key for key in {**undisturbed, **final} if final.get(key) != undisturbed.get(key)]
    return [f"{key}: {final.get(key)}, not {undisturbed.get(key)}" for key in differing]


def untold(held: Sequence[Held], messages: Sequence[Held]) -> list[str]:
    """An EHR shows the message that came last, so that must be of the revision that is the latest in the PACS."""
    shown = {each.study: (each.revision, each.priority) for each in messages}
    expected = set()
    for last in latest(held).values():
        expected |= {(each.study, each.revision, each.priority) for each in last.values()}
    return [
        f"{study}: the EHR shows {shown.get(study)}, not revision {revision}, {priority}"
        for study, revision, priority in sorted(expected)
        if shown.get(study) != (revision, priority)
    ]


def doubled(held: Sequence[Held]) -> list[str]:
    """An object may arrive twice, but only with the same UID and bytes, so that a PACS keeps one and loses none."""
    contents = defaultdict(set)
    uids = defaultdict(set)
    for each in held:
        contents[each.study, each.uid].add(each.digest)
    for each in _first_arrivals(held):
        uids[each.study, each.restores, each.revision, each.modality].add(each.uid)
    shared = [f"{study}: different objects share {uid}" for (study, uid), found in contents.items() if len(found) > 1]
    return shared + [
        f"{study}: {len(found)} different {modality} objects for revision {revision}"
        for (study, _, revision, modality), found in uids.items()
        if len(found) > 1
    ]


def _first_arrivals(held: Sequence[Held]) -> list[Held]:
    """What a PACS keeps."""
    return list({each.uid: each for each in reversed(held)}.values())
