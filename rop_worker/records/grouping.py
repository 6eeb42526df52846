"""When an image was taken, and whether two such times are one visit."""

from datetime import UTC, datetime, time, timedelta

from dicom_node import Header

_ACROSS_MIDNIGHT = timedelta(hours=2)  # Images this close together are one visit, whatever their dates.


def taken_at(header: Header) -> datetime | None:
    """By the wall clock. The zone is a formality: these times are only compared with each other."""
    for day, clock in ((header.acquisition_date, header.acquisition_time), (header.study_date, header.study_time)):
        if day:
            return datetime.combine(day, clock or time(12), UTC)
    return None


def is_same_visit(first: datetime, taken: datetime) -> bool:
    """`first` is when the visit's first image was taken."""
    return first.date() == taken.date() or abs(first - taken) < _ACROSS_MIDNIGHT
