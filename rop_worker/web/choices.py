"""The choices that the forms offer, each as a dictionary of labels by the value that the form sends.

The values come from the clinical types, so a new member of one of them is offered too. Where the labels are written
out here, as the zones' are, a member without a label fails at import.
"""

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import TypeVar

from rop_clinical import Decision, Laterality, Plus, Stage, Substage, TreatmentKind, Zone, eye_name
from rop_clinical.letter import Form
from rop_clinical.record import Closure, Place

# These choices stand in the rows of stages and zones, although they are neither a stage nor a zone.
IMMATURE = "immature"
NOT_ASSESSABLE = "not-assessable"
NO_ZONE = "none"

_Member = TypeVar("_Member", bound=StrEnum)


def _labelled(members: Iterable[_Member], labels: Mapping[_Member, str]) -> dict[str, str]:
    return {member.value: labels[member] for member in members}


def _labelled_by_value(members: Iterable[StrEnum]) -> dict[str, str]:
    """Label each member by its own value, so that "handed-over" reads "Handed over"."""
    return {member.value: member.value.replace("-", " ").capitalize() for member in members}


def stage_value(stage: Stage, substage: Substage | None = None) -> str:
    """Return what the form sends for a stage, such as "2" or "4A"."""
    return f"{stage.value}{substage or ''}"


def _stages() -> dict[str, str]:
    labels = {}
    for stage in Stage:
        value = stage_value(stage)
        labels[value] = "No ROP" if stage is Stage.NONE else value
        if stage is Stage.FOUR:
            for substage in Substage:
                value = stage_value(stage, substage)
                labels[value] = value
    labels[IMMATURE] = "Incomplete vascularisation"
    labels[NOT_ASSESSABLE] = "Not assessable"
    return labels


STAGES = _stages()
_ZONE_LABELS = {Zone.ONE: "I", Zone.POSTERIOR_TWO: "Posterior II", Zone.TWO: "II", Zone.THREE: "III"}
ZONES = {NO_ZONE: "Not seen"} | _labelled(reversed(Zone), _ZONE_LABELS)  # The most posterior comes first.
PLUS = _labelled(Plus, {Plus.NORMAL: "None", Plus.PRE_PLUS: "Pre-plus", Plus.PLUS: "Plus"})
CLOCK_HOURS = {str(hour): str(hour) for hour in range(1, 13)}
# Each of these is the name of a field of EyeReading.
SIGNS = {
    "aggressive": "Aggressive",
    "notch": "Notch",
    "regression": "Regression",
    "reactivation": "Reactivation",
    "persistent_avascular_retina": "Persistent avascular retina",
}
_DECISION_LABELS = {
    Decision.RE_IMAGE: "Continue screening",
    Decision.BEDSIDE: "Bedside",
    Decision.TREAT: "Treat",
    Decision.STOP: "Stop",
}
DECISIONS = _labelled(Decision, _DECISION_LABELS)
EYES = {side.value: eye_name(side) for side in Laterality}
ONE_OR_BOTH_EYES = {side.value: side.name.capitalize() for side in Laterality} | {"".join(Laterality): "Both"}
TREATMENT_KINDS = _labelled_by_value(TreatmentKind)
# Only the service closes a record as not followed.
CLOSURES = _labelled_by_value(closure for closure in Closure if closure is not Closure.NOT_FOLLOWED)
PLACES = _labelled_by_value(Place)
LETTER_FORMS = _labelled_by_value(Form)

# The button "Both normal" sets these fields of the reading form.
BOTH_NORMAL = [
    *((f"{side}.stage", stage_value(Stage.NONE)) for side in Laterality),
    *((f"{side}.plus", Plus.NORMAL.value) for side in Laterality),
    ("decision", Decision.RE_IMAGE.value),
]
