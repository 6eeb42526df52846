"""Whatever a PACS's limit, and with or without its counts, a plan asks for every photograph or says that it cannot."""

import random
from dataclasses import dataclass

from pydicom import Dataset, uid

from dicom_node.scu.query import Archive, ListedStudy
from rop_worker.pipeline.receive.pull import OF_ANY_PATIENT, OF_ONE_INFANT
from rop_worker.pipeline.receive.pull_plan import plan_study

CLASSES = {
    "OP": uid.OphthalmicPhotography8BitImageStorage,
    "OT": uid.SecondaryCaptureImageStorage,
    "SR": uid.BasicTextSRStorage,
    "CT": uid.CTImageStorage,
}


@dataclass(frozen=True)
class Limited(Archive):
    series_held: dict  # Each series' modality and objects.
    most: int | None
    gives_counts: bool

    def retrieve(self, retrieval, on_object):
        raise NotImplementedError

    def _find(self, level, keys, *_):
        rows = []
        for key, (modality, objects) in self.series_held.items():
            if level == "SERIES" and keys["Modality"] in ("", modality):
                count = len(objects) if self.gives_counts else None
                rows.append({"SeriesInstanceUID": key, "Modality": modality, "NumberOfSeriesRelatedInstances": count})
            if level == "IMAGE" and keys["SeriesInstanceUID"] == key:
                rows += [{"SOPInstanceUID": each, "SOPClassUID": CLASSES[modality]} for each in objects]
        for row in rows[: self.most]:
            match = Dataset()
            match.update(row)
            yield match


def asked_for(plan, held):
    asked = set(plan.uids)
    for batch in plan.whole:
        for key, (_, objects) in held.items():
            if batch.retrieval.series_uid in ("", key):
                asked.update(objects)
    return asked


def test_every_photograph_is_asked_for_or_known_to_be_hidden():
    draw = random.Random(1)
    for _ in range(500):
        modalities = ["OP", *draw.choices(list(CLASSES), [4, 1, 2, 1], k=draw.choice([0, 1, 3, 11]))]
        draw.shuffle(modalities)
        held = {}
        for number, modality in enumerate(modalities, 1):
            held[f"2.25.{number}"] = modality, [f"2.25.{number}.{each}" for each in range(draw.choice([1, 2, 6]))]
        photographs = [each for modality, objects in held.values() if modality in ("OP", "OT") for each in objects]
        archive = Limited(held, draw.choice([2, 5, 10, None]), draw.random() < 0.5)
        told = {}
        if archive.gives_counts:
            told["count"] = sum(len(objects) for _, objects in held.values())
        if draw.random() < 0.5:
            told["modalities"] = frozenset(modalities)
        stored = set(draw.sample(photographs, draw.choice([0, 0, len(photographs) // 2])))

        study = ListedStudy("2.25.99", None, "P1", "", None, **told)
        plan = plan_study(archive, study, draw.choice([OF_ANY_PATIENT, OF_ONE_INFANT]), stored, fell_short=False)

        if plan.hides_series:
            assert "CT" in modalities and archive.most < len(held)
        else:
            assert set(photographs) <= stored | asked_for(plan, held), (modalities, archive.most, told)
        if archive.most is None:
            assert plan.unlisted == 0


def test_a_capture_is_found_beside_a_camera_that_the_list_hid():
    held = {f"2.25.{n}": (modality, [f"2.25.{n}.1"]) for n, modality in enumerate(["CT", "SR", "OP", "OT"])}
    study = ListedStudy("2.25.99", None, "P1", "", None)
    plan = plan_study(Limited(held, 2, gives_counts=False), study, OF_ANY_PATIENT, (), fell_short=False)
    assert asked_for(plan, held) == {"2.25.2.1", "2.25.3.1"} and not plan.hides_series
