"""An infant's record: facts that are never edited, and the one function that derives all else from them.

Begin with `facts` and `duties`, and then read `derive`, which takes these steps in order:

    exams         which exams by photographs count, on which day, and with which readings
    details       the infant's name and birth data, when sources differ
    examinations  the duties that each exam and each bedside examination opens
    courses       the other duties, and what ends each duty
    closures      whether the record is closed
    deferrals     the dates that a clinician has put off
    appointments  the next visit, and any that was missed
    whereabouts   where the infant is, and whom to call

`orders` and `audit` work on a record that has been derived.
"""

from rop_clinical.record.appointments import Arrangement, was_seen_on
from rop_clinical.record.audit.cases import LOST_AFTER, Case, CaseOutcome, cases_of
from rop_clinical.record.audit.duty_history import duty_history
from rop_clinical.record.deferrals import as_deferred, can_be_deferred, deferrals_of
from rop_clinical.record.derive import Record, derive
from rop_clinical.record.details import (
    DETAIL_NAMES,
    Disagreement,
    conflicts_between,
    detail_in_words,
    fold,
    is_same_name,
)
from rop_clinical.record.duties import Duty, DutyCourse, Ending, earliest_of_each
from rop_clinical.record.examinations import first_entered_at
from rop_clinical.record.exams import ExamEntry, believed_time
from rop_clinical.record.facts import (
    Acknowledged,
    Admitted,
    Booked,
    BookingCancelled,
    Closed,
    Closure,
    Confirmed,
    Contacted,
    Deferred,
    DeferredDuty,
    Details,
    DetailsGiven,
    Discharged,
    Doubt,
    Enrolled,
    Event,
    Examined,
    ExaminedAtBedside,
    ExamRemoved,
    Fact,
    Facts,
    Guardian,
    GuardianGiven,
    GuidelineChanged,
    Interval,
    KeptApart,
    Merged,
    Order,
    Owed,
    Place,
    Read,
    Removal,
    Reopened,
    Reported,
    ReportedAlive,
    Source,
    TakenBack,
    Transferred,
    Treated,
    VisitMissed,
    What,
    unstored_fact,
)
from rop_clinical.record.merges import rows_left_behind, surviving_ids, unit_row
from rop_clinical.record.orders import OpenOrder, acknowledgements_of, cancelled, open_orders, unacknowledged
from rop_clinical.record.whereabouts import Whereabouts

__all__ = [
    "DETAIL_NAMES",
    "LOST_AFTER",
    "Acknowledged",
    "Admitted",
    "Arrangement",
    "Booked",
    "BookingCancelled",
    "Case",
    "CaseOutcome",
    "Closed",
    "Closure",
    "Confirmed",
    "Contacted",
    "Deferred",
    "DeferredDuty",
    "Details",
    "DetailsGiven",
    "Disagreement",
    "Discharged",
    "Doubt",
    "Duty",
    "DutyCourse",
    "Ending",
    "Enrolled",
    "Event",
    "ExamEntry",
    "ExamRemoved",
    "Examined",
    "ExaminedAtBedside",
    "Fact",
    "Facts",
    "Guardian",
    "GuardianGiven",
    "GuidelineChanged",
    "Interval",
    "KeptApart",
    "Merged",
    "OpenOrder",
    "Order",
    "Owed",
    "Place",
    "Read",
    "Record",
    "Removal",
    "Reopened",
    "Reported",
    "ReportedAlive",
    "Source",
    "TakenBack",
    "Transferred",
    "Treated",
    "VisitMissed",
    "What",
    "Whereabouts",
    "acknowledgements_of",
    "as_deferred",
    "believed_time",
    "can_be_deferred",
    "cancelled",
    "cases_of",
    "conflicts_between",
    "deferrals_of",
    "derive",
    "detail_in_words",
    "duty_history",
    "earliest_of_each",
    "first_entered_at",
    "fold",
    "is_same_name",
    "open_orders",
    "rows_left_behind",
    "surviving_ids",
    "unacknowledged",
    "unit_row",
    "unstored_fact",
    "was_seen_on",
]
