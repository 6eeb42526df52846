"""`rop demo --web`: a synthetic nursery, sent through the service and left open in the reading room."""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from pydicom.uid import generate_uid
from sqlalchemy import select

from dicom_node import Disposition, ophthalmic_photograph, store
from rop_clinical import Age, Decision, EyeReading, Laterality, Plus, Reading, Stage
from rop_clinical.record import Details, Guardian, Place
from rop_worker.config.settings import Settings
from rop_worker.config.web import Role
from rop_worker.demo.camera import StandInCamera
from rop_worker.demo.pacs import ThrowawayPacs
from rop_worker.demo.phantom import Aim, Colouring, Eye, photograph
from rop_worker.demo.service import Service
from rop_worker.grading.bundle.fetch import fetch_backbone
from rop_worker.intake.importing import SIDES
from rop_worker.ledger import Exam, Infant, Ledger, now, open_ledger
from rop_worker.records.care.guardians import give_guardian
from rop_worker.records.care.visits import move
from rop_worker.records.patients.details import IdInUnit, enrol
from rop_worker.records.reading.readings import Signature, sign
from rop_worker.records.writer import Actor
from rop_worker.text.errors import UserError
from rop_worker.web.accounts import save_account


@dataclass(frozen=True)
class _Visit:
    days_ago: int
    right: Stage = Stage.NONE
    left: Stage | None = Stage.NONE  # None if it was not photographed.
    has_plus: bool = False


@dataclass(frozen=True)
class _Infant:
    given_name: str
    gestation: Age
    grams: int
    weeks_old: int
    visits: tuple[_Visit, ...]
    is_at_home: bool = False


_NURSERY = (
    _Infant(
        "Amara", Age.of(25, 2), 690, 11, (_Visit(7, Stage.TWO, Stage.ONE), _Visit(0, Stage.THREE, Stage.TWO, True))
    ),
    _Infant("Bruno", Age.of(27, 0), 910, 8, (_Visit(14), _Visit(7, Stage.ONE), _Visit(0))),
    _Infant("Chen", Age.of(30, 4), 1380, 5, (_Visit(0),)),
    _Infant("Dalia", Age.of(28, 6), 1120, 6, (_Visit(0, left=None),)),
    _Infant("Emil", Age.of(29, 1), 1240, 7, (_Visit(10),)),  # Overdue.
    _Infant("Farah", Age.of(29, 5), 1300, 4, ()),  # Due for her first exam.
    _Infant("Gita", Age.of(30, 1), 1350, 8, (_Visit(7),), is_at_home=True),  # She has no appointment.
)
_GUARDIAN = Guardian("SYNTHETIC guardian", "555 0100", "en")


def run_nursery() -> None:
    """Serve until interrupted. Nothing is kept."""
    fetch_backbone(model_dir=None)
    with (
        TemporaryDirectory(prefix="rop-demo-") as scratch,
        ThrowawayPacs() as pacs,
        Service(Path(scratch), pacs.address, with_pages=True) as service,
    ):
        print("Drawing and grading a SYNTHETIC nursery: these are not photographs of any infant", flush=True)
        files = {days_ago: list(_draw(Path(scratch), days_ago)) for days_ago in _days_with_visits()}
        service.wait_until_ready()
        with open_ledger(service.settings, upgrade=False) as ledger:
            passwords = _add_accounts(ledger)
            _enrol(ledger, service.settings)
            for days_ago in files:
                _send(service, files[days_ago])
                if days_ago:
                    _sign_as_drawn(ledger, service.settings, days_ago)
        print(f"\nThe reading room is at {service.web_url}\n")
        print(*(f"  {role:12} password {password}" for role, password in passwords.items()), sep="\n")
        print("\nAs the imager, choose Emil or Farah on the round: a stand-in camera then takes the views.")
        print("Press Ctrl+C to stop. Nothing is kept.", flush=True)
        with open_ledger(service.settings, upgrade=False) as ledger, StandInCamera(service, ledger, _unimaged_eyes()):
            service.wait_until_interrupted()


def _days_with_visits() -> list[int]:
    """How many days ago each of those days was, the earliest first."""
    days: set[int] = set()
    for infant in _NURSERY:
        days.update(visit.days_ago for visit in infant.visits)
    return sorted(days, reverse=True)


def _visits_on(days_ago: int) -> Iterator[tuple[int, _Infant, _Visit]]:
    """Each visit of one day, with its infant and that infant's number."""
    for number, infant in enumerate(_NURSERY):
        for visit in infant.visits:
            if visit.days_ago == days_ago:
                yield number, infant, visit


def _patient_id(number: int) -> str:
    return f"DEMO-{101 * (number + 1)}"


def _eyes(number: int, visit: _Visit) -> Iterator[Eye]:
    """Each eye has a seed of its own, since a retina that two infants share is flagged."""
    tortuosity, calibre = (4.0, 1.6) if visit.has_plus else (1.0, 1.0)
    for place, (side, stage) in enumerate(zip(Laterality, (visit.right, visit.left), strict=True)):
        if stage is not None:
            seed = 1 + 2 * number + place
            yield Eye(side, seed, stage, tortuosity=tortuosity, calibre=calibre, colouring=Colouring.ORANGE)


def _unimaged_eyes() -> dict[str, list[Eye]]:
    """By patient ID, the eyes of the infants who have no exam of today."""
    eyes = {}
    for number, infant in enumerate(_NURSERY):
        if all(visit.days_ago > 0 for visit in infant.visits):
            eyes[_patient_id(number)] = list(_eyes(number, _Visit(0)))
    return eyes


def _draw(scratch: Path, days_ago: int) -> Iterator[Path]:
    aims = list(Aim)
    if days_ago:  # An earlier visit has fewer views, so that the demo starts sooner.
        aims = aims[:3]
    for number, infant, visit in _visits_on(days_ago):
        study = generate_uid(None)
        taken = datetime.now() - timedelta(days=visit.days_ago)
        for series, eye in enumerate(_eyes(number, visit), 1):
            for instance, aim in enumerate(aims, 1):
                dataset = ophthalmic_photograph(
                    photograph(eye, aim, take=visit.days_ago).rgb,
                    laterality=SIDES[eye.side],
                    patient_id=_patient_id(number),
                    patient_name=f"SYNTHETIC^{infant.given_name}",
                    patient_birth_date=date.today() - timedelta(weeks=infant.weeks_old),
                    study_uid=study,
                    series_number=series,
                    instance_number=instance,
                    acquired_at=taken,
                    image_comments="Synthetic: drawn, not photographed",
                )
                path = scratch / f"{dataset.SOPInstanceUID}.dcm"
                dataset.save_as(path)
                yield path


def _add_accounts(ledger: Ledger) -> dict[Role, str]:
    passwords = {role: secrets.token_hex(6) for role in Role}
    with ledger.write() as session:
        for role, password in passwords.items():
            save_account(session, role, f"Demo {role.capitalize()}", [role], (), password)
    return passwords


def _enrol(ledger: Ledger, settings: Settings) -> None:
    with ledger.write() as session:
        for number, infant in enumerate(_NURSERY):
            details = Details(
                name=f"SYNTHETIC^{infant.given_name}",
                born=date.today() - timedelta(weeks=infant.weeks_old),
                gestation_days=infant.gestation.days,
                weight_grams=infant.grams,
            )
            enrolled = enrol(session, settings, Actor("demo"), IdInUnit("", _patient_id(number)), details)
            row = session.get_one(Infant, enrolled.id)
            if infant.is_at_home:
                move(session, settings, Actor("demo"), row, Place.HOME)
                give_guardian(session, settings, Actor("demo"), row, _GUARDIAN)
            else:
                move(session, settings, Actor("demo"), row, Place.WARD, f"Cot {2 * number + 1}")


def _send(service: Service, files: list[Path]) -> None:
    for outcome in store(service.address, files, ae_title="DEMO-CAMERA"):
        if outcome.disposition in (Disposition.RETRY, Disposition.REFUSED):
            raise UserError(f"cannot send an image: {outcome.detail}")
    service.wait_for_reports(limit=len(files))


def _sign_as_drawn(ledger: Ledger, settings: Settings, days_ago: int) -> None:
    """Give the earlier visits the readings and the dates that they would have had."""
    for number, _, visit in _visits_on(days_ago):
        then = now() - timedelta(days=visit.days_ago)
        eyes = {eye.side: EyeReading(stage=eye.stage, zone=eye.zone, plus=Plus.NORMAL) for eye in _eyes(number, visit)}
        reading = Reading(eyes=eyes, decision=Decision.RE_IMAGE, reader="Demo Reader", signed_at=then)
        with ledger.write() as session:
            unsigned = select(Exam).where(Exam.patient_id == _patient_id(number), Exam.awaits_reading)
            exam = session.scalars(unsigned).one()
            sign(session, settings, exam.id, Signature(account=Role.READER, reading=reading, revision=exam.revision))
            exam.last_received_at = then
