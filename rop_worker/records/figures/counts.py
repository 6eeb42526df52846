"""All the figures of a period, which the page and the CSV both show."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import accumulate, pairwise
from typing import Any, TypeVar

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from rop_clinical import Plus, Priority, Stage
from rop_clinical.record import fold
from rop_worker.ledger import CountedExam, CountedImages, DamagedRecord, Infant
from rop_worker.records.figures.measures import LOST, MEASURES, READ, Measure, Standing, Tally
from rop_worker.records.figures.scope import Scope
from rop_worker.records.figures.standings import (
    LIMIT_MINUTES,
    count_cases,
    count_exams,
    count_infants,
    standing_of_exam,
)

T = TypeVar("T")

NOT_STATED = "not stated"
_LONGEST_BY_DAY = 62
_BAND_HOURS = 0, 1, 4, 12, 24


@dataclass(frozen=True)
class Volume:
    """The exams of a day or a week."""

    first: date
    last: date
    pairs: Counter[tuple[Priority | None, Priority | None]]  # By the model's priority and the signed one.

    @property
    def total(self) -> int:
        """How many there are."""
        return self.pairs.total()

    @property
    def standing(self) -> Counter[Priority | None]:
        """By the signed priority, or by the model's if there is none."""
        return _summed((signed or model, count) for (model, signed), count in self.pairs.items())

    @property
    def by_model(self) -> Counter[Priority | None]:
        """By the model's priority."""
        return _summed((model, count) for (model, _), count in self.pairs.items())

    @property
    def as_signed(self) -> Counter[Priority | None]:
        """By the signed priority. None is for the unsigned."""
        return _summed((signed, count) for (_, signed), count in self.pairs.items())


@dataclass
class ImageQualityCounts:
    """The images of one camera or one photographer."""

    name: str
    images: int = 0
    ungradable: int = 0


@dataclass(frozen=True)
class Figures:
    """The counts of a period."""

    step: int  # The days in each of `volumes`.
    volumes: list[Volume]
    whole: Volume
    hidden: int  # Exams up to its last day that await a blind reading, and so are left out.
    damaged: int  # Records of its units that could not be counted in full, on whatever day.
    tallies: list[Tally]
    waits: Counter[int]  # The signed exams, by the minutes to their first signing.
    cameras: list[ImageQualityCounts]
    photographers: list[ImageQualityCounts]  # Those with the most images first.
    agreement: dict[str, Counter[tuple[Any, Any]]]  # By scale, then by the model's value and the reader's.
    accepted: int

    @property
    def waits_by_band(self) -> dict[str, int]:
        """The signed exams by their wait, and the unsigned ones that are overdue."""
        bands: dict[str, int] = {}
        for low, high in pairwise(_BAND_HOURS):
            up_to_high = sum(count for minutes, count in self.waits.items() if minutes <= 60 * high)
            bands[f"{low} to {high} h"] = up_to_high - sum(bands.values())
        read = next(tally for tally in self.tallies if tally.measure is READ)
        for standing in (Standing.LATE, Standing.OVERDUE):
            line = READ.line_of(standing)
            bands[line.label] = read.of(line)
        return bands

    def wait_at(self, share: float) -> timedelta:
        """Return a percentile of the signed exams' waits. A `share` of 0.5 gives the median."""
        minutes = sorted(self.waits)
        needed = math.ceil(share * self.waits.total())
        reached = accumulate(self.waits[each] for each in minutes)
        return timedelta(minutes=next(each for each, count in zip(minutes, reached, strict=True) if count >= needed))


def figures_of(session: Session, scope: Scope) -> Figures:
    """Count a period."""
    step = 1 if (scope.last - scope.first).days < _LONGEST_BY_DAY else 7
    volumes = _volumes(session, scope, step)
    whole = Volume(scope.first, scope.last, sum((volume.pairs for volume in volumes), Counter()))
    waits, exams = _waits(session, scope)
    in_period = _standings(session, scope, exams)
    unsigned_before = Counter({Standing.OVERDUE: count_exams(session, scope.backlog)})
    before = _standings(session, scope.backlog, unsigned_before)
    tallies = [Tally(measure, in_period[measure], before[measure][measure.undone]) for measure in MEASURES]
    priorities = Counter({pair: count for pair, count in whole.pairs.items() if all(pair)})
    stages, pluses, accepted = _grades(session, scope)
    cameras, photographers = _quality(session, scope)
    return Figures(
        step=step,
        volumes=volumes,
        whole=whole,
        hidden=sum(1 for exam in scope.hidden if exam.day <= scope.last and exam.unit in scope.todays),
        damaged=_count_damaged(session, scope),
        tallies=tallies,
        waits=waits,
        cameras=cameras,
        photographers=photographers,
        agreement={"priority": priorities, "stage": stages, "plus": pluses},
        accepted=accepted,
    )


def _count_damaged(session: Session, scope: Scope) -> int:
    damaged = select(func.count()).select_from(DamagedRecord).join(Infant)
    if not scope.is_whole_site:
        damaged = damaged.where(Infant.unit.in_(scope.todays))
    return session.scalars(damaged).one()


def _standings(session: Session, scope: Scope, exams: Counter[Standing]) -> dict[Measure, Counter[Standing]]:
    """Count how many there are of each standing, for each measure. The exams' counts are given."""
    standings = {READ: exams, LOST: count_infants(session, scope)}
    cases = count_cases(session, scope)
    for measure in MEASURES:
        if measure not in standings:
            standings[measure] = sum((cases[kind] for kind in measure.kinds), Counter())
    return standings


def _volumes(session: Session, scope: Scope, step: int) -> list[Volume]:
    volumes = []
    for days in range(0, (scope.last - scope.first).days + 1, step):
        first = scope.first + timedelta(days)
        volumes.append(Volume(first, min(first + timedelta(step - 1), scope.last), Counter()))
    groups = CountedExam.day, CountedExam.model_priority, CountedExam.signed_priority
    counts = select(*groups, func.count()).where(scope.holds(CountedExam), ~scope.hides(CountedExam))
    for day, model, signed, count in session.execute(counts.group_by(*groups)):
        volumes[(day - scope.first).days // step].pairs[model, signed] += count
    return volumes


def _waits(session: Session, scope: Scope) -> tuple[Counter[int], Counter[Standing]]:
    """Count the signed exams by their wait, and all exams by their standing."""
    in_scope = select(CountedExam.wait_minutes, func.count()).where(scope.holds(CountedExam))
    rows = session.execute(in_scope.group_by(CountedExam.wait_minutes))
    waits = _summed((minutes, count) for minutes, count in rows if minutes is not None)
    on_time = sum(count for minutes, count in waits.items() if minutes <= LIMIT_MINUTES)
    standings = Counter({Standing.ON_TIME: on_time, Standing.LATE: waits.total() - on_time})
    standing = standing_of_exam(session, scope).label("standing")
    unsigned = select(standing, func.count()).where(scope.holds(CountedExam), CountedExam.wait_minutes.is_(None))
    for name, count in session.execute(unsigned.group_by("standing")):
        standings[Standing(name)] += count
    return waits, standings


def _grades(session: Session, scope: Scope) -> tuple[Counter[tuple[Any, Any]], Counter[tuple[Any, Any]], int]:
    """Count the eyes by the model's stage and the reader's, the same for plus, and the accepted suggestions."""
    stages: Counter[tuple[Any, Any]] = Counter()
    pluses: Counter[tuple[Any, Any]] = Counter()
    accepted = 0
    groups = CountedExam.stages, CountedExam.pluses, CountedExam.is_accepted
    counts = select(*groups, func.count().label("exams")).where(scope.holds(CountedExam))
    for row in session.execute(counts.group_by(*groups)):
        for eye in row.stages.split():  # Each eye is stored as "model/reader".
            model, reader = eye.split("/")
            model_stage = Stage(int(model)) if model else None
            stages[model_stage, Stage(int(reader))] += row.exams
        for eye in row.pluses.split():
            model, reader = eye.split("/")
            model_plus = Plus(model) if model else None
            pluses[model_plus, Plus(reader)] += row.exams
        if row.is_accepted:
            accepted += row.exams
    return stages, pluses, accepted


def _quality(session: Session, scope: Scope) -> tuple[list[ImageQualityCounts], list[ImageQualityCounts]]:
    """Count the images by camera and by photographer. Names that differ only in letter case or accents are one."""
    cameras: dict[str, ImageQualityCounts] = {}
    photographers: dict[str, ImageQualityCounts] = {}
    groups = CountedImages.camera, CountedImages.photographer
    counts = select(*groups, func.sum(CountedImages.images), func.sum(CountedImages.ungradable))
    counts = counts.where(scope.holds(CountedImages), ~scope.hides(CountedImages)).group_by(*groups)
    for camera, photographer, images, ungradable in sorted(session.execute(counts)):
        by_camera = cameras.setdefault(camera, ImageQualityCounts(camera))
        by_photographer = photographers.setdefault(fold(photographer), ImageQualityCounts(photographer or NOT_STATED))
        for quality in (by_camera, by_photographer):
            quality.images += images
            quality.ungradable += ungradable
    return _most_first(cameras.values()), _most_first(photographers.values())


def _most_first(qualities: Iterable[ImageQualityCounts]) -> list[ImageQualityCounts]:
    return sorted(qualities, key=lambda quality: (-quality.images, quality.name))


def _summed(counts: Iterable[tuple[T, int]]) -> Counter[T]:
    total: Counter[T] = Counter()
    for key, count in counts:
        total[key] += count
    return total
