"""One photograph of a labelled set, and what is known about it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from rop_clinical import Basis, Laterality, Plus, Severity, Stage, Zone

Edges = tuple[float, float, float, float]  # Left, top, right, bottom, in the pixels of the source frame.


@dataclass(frozen=True)
class Labels:
    """The grades of a photograph, an eye or an exam. A field is None where nothing was labelled.

    A label that follows from the others is filled in: stage 2 sets `rop`, for example.
    """

    rop: bool | None = None
    stage: Stage | None = None
    plus: Plus | None = None
    plus_score: float | None = None  # 1-9.
    zone: Zone | None = None
    severity: Severity | None = None
    aggressive: bool | None = None
    laser: bool | None = None
    gradable: bool | None = None


@dataclass(frozen=True)
class ManifestRow:
    """One line of a manifest."""

    image: Path
    patient: str  # Unique across sets. Where a set names no patients, a group of photographs that may show one.
    frame: int = 1  # Of a multi-frame DICOM file.
    exam: str = ""  # One of the patient's visits.
    eye: Laterality | None = None
    site: str = ""
    camera: str = ""
    fold: int | None = None
    held_out: bool = False  # Kept for testing: training never reads it.
    labels: Labels = Labels()  # Of this photograph.
    eye_labels: Labels = Labels()  # Of its eye at this exam: the worst that any of its photographs shows.
    exam_labels: Labels = Labels()  # Of the worse eye at this exam.
    basis: Basis = Basis.EXPERT_LABELLED  # Or model-labelled.
    blind: bool | None = None  # Whether the model's result was hidden from whoever gave the labels.
    reader_code: str = ""  # Who gave them.
    gestation_days: int | None = None  # At birth.
    birth_weight_grams: int | None = None
    postmenstrual_days: int | None = None  # At this exam.
    readers: Mapping[str, Labels] = field(default_factory=dict)  # Human readers, to compare a model with.
    masks: Mapping[str, Path] = field(default_factory=dict)  # A missing mask was not drawn.
    boxes: Mapping[str, tuple[Edges, ...]] = field(default_factory=dict)  # Each class that was looked for.
    joined: str = ""  # Patients who share a photograph or an eye share this, and a split keeps them together.
    original: str = ""  # Where it came from: its names in a published set, for example.
    line: int = field(default=0, compare=False)  # In the manifest, for messages.

    @property
    def labels_by_prefix(self) -> dict[str, Labels]:
        """The labels of the photograph, its eye and its exam, by the prefix of their columns in a manifest."""
        return {"": self.labels, "eye_": self.eye_labels, "exam_": self.exam_labels}
