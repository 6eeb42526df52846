"""What `rop check` tests. It changes nothing, so it can run before the first start or beside the service."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from dicom_node import ListenError, Timeouts
from dicom_node.errors import ArchiveError
from dicom_node.scp.admission import binding
from rop_clinical.plurals import count
from rop_worker.config.destinations import Destination
from rop_worker.config.letters import check_letters, uses_letters
from rop_worker.config.settings import Settings
from rop_worker.config.site import read_advice, read_logo
from rop_worker.intake.watched.listing import list_folder
from rop_worker.ledger import LedgerNotSetUp, open_ledger
from rop_worker.monitoring.unplaced import read_unplaced
from rop_worker.pipeline.deliver.channels import open_channel
from rop_worker.pipeline.grade.pool import GradingPool
from rop_worker.pipeline.notify.contacts import check_contacts, distinct_contacts
from rop_worker.pipeline.receive.access import allowed_callers, listener_tls
from rop_worker.pipeline.runtime.archives import archives_of, open_archive
from rop_worker.pipeline.runtime.broker import broker_fault, broker_name
from rop_worker.records.birth.enrolment import review_with_records
from rop_worker.records.birth.roster import read_roster
from rop_worker.records.birth.roster_review import review_roster
from rop_worker.text.errors import UserError
from rop_worker.text.escaping import printable

_PATIENCE = Timeouts(connect=5, association=10, response=10, network=10)
_NOBODY = "ROP-CHECK"  # A patient ID to query for.


@dataclass(frozen=True)
class Check:
    """One line of `rop check`."""

    name: str
    ok: bool
    detail: str


def run_checks(settings: Settings) -> Iterator[Check]:
    """Run every check that these settings call for. A failure does not stop the rest."""
    for name, check in _checks_for(settings):
        try:
            found = check(settings)
        except UserError as error:
            yield Check(name, False, " ".join(str(error).splitlines()))
            continue
        if isinstance(found, str):
            yield Check(name, True, found)
        else:
            yield from found


def _checks_for(settings: Settings) -> Iterator[tuple[str, Callable[[Settings], str | list[Check]]]]:
    """Yield each check with its name. A check returns what it found, or raises UserError."""
    yield "settings", _settings
    yield "data folder", _data_folder
    yield "database", _database
    yield "broker", _broker
    for url in settings.all_send_to:
        yield "destination", partial(_destination, url)
    for url in archives_of(settings):
        yield "archive", partial(_archive, url)
    if settings.hl7_port:
        yield "hl7 port", _hl7_port
    if distinct_contacts(settings):
        yield "contacts", _contacts

    units = {name: settings.of_unit(name) for name in settings.unit_names}
    for logo in dict.fromkeys(unit.logo for unit in units.values() if unit.logo):
        yield "logo", partial(_logo, logo)
    for advice in dict.fromkeys(unit.advice for unit in units.values() if unit.advice):
        yield "advice", partial(_advice, advice)
    for name, unit in units.items():
        if unit.roster:
            yield "roster", partial(_roster, name, unit.roster)
    for name, unit in units.items():
        if uses_letters(unit):
            yield "letters", partial(_letters, name)
    for name in settings.watched_folders:
        yield "watching", partial(_watched_folder, name)
    yield "model", _model  # It is the slowest, so it comes last.


def _settings(settings: Settings) -> str:
    found = f"{settings.ae_title} on {settings.host}:{settings.port}"
    if listener_tls(settings):
        found += " with TLS"
    if not settings.all_send_to:
        found += "; no destination is set, so reports stay in the data folder"
    return found


def _data_folder(settings: Settings) -> str:
    folder = settings.data_dir
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))  # noqa: PTH110 - never raises
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise UserError(f"{nearest} is not a folder that this user can write to")
    free = shutil.disk_usage(nearest).free // 10**6
    if free < settings.min_free_megabytes:
        raise UserError(f"{folder} has {free:,} MB free, less than min_free_megabytes, so images are refused")
    found = f"{folder}, {free:,} MB free"
    if nearest != folder:
        found += "; made at the first start"
    return found


def _database(settings: Settings) -> str:
    try:
        with open_ledger(settings, upgrade=False) as ledger:
            return ledger.name
    except LedgerNotSetUp:
        database = "PostgreSQL answers" if settings.database_url else "SQLite"
        return f"{database}; the ledger is set up at the next start"


def _broker(settings: Settings) -> str:
    if not settings.broker_url:
        return "embedded"
    fault = broker_fault(settings)
    if fault:
        raise UserError(fault)
    return broker_name(settings.broker_url.get_secret_value())


def _destination(url: str, settings: Settings) -> str:
    destination = Destination.parse(url)
    channel = open_channel(destination, settings, _PATIENCE)
    try:
        found = channel.check()
    except UserError as error:
        raise UserError(f"{destination.address}: {error}") from None
    if not destination.verifies:
        found += "; its certificate is NOT checked"
    return f"{destination.address} {found}"


def _archive(url: str, settings: Settings) -> str:
    address = Destination.parse(url).address
    try:
        open_archive(url, settings, _PATIENCE).studies(_NOBODY)
    except ArchiveError as error:
        raise UserError(f"{address}: {error}") from None
    return f"{address} answers a query for studies"


def _hl7_port(settings: Settings) -> str:
    if settings.hl7_port in (settings.port, settings.http_port, settings.web_port):
        raise UserError("hl7_port is also port, http_port or web_port")
    try:
        with binding("HL7", settings.host, 0, allowed_callers(settings)) as address:
            secured = " with TLS" if settings.listen_tls else ""
            return f"ADT on {address}:{settings.hl7_port}{secured}"
    except ListenError as error:
        raise UserError(str(error)) from None


def _contacts(settings: Settings) -> str:
    check_contacts(settings)
    named = ", ".join(f"{contact} by {contact.service()}" for contact in distinct_contacts(settings))
    return f"{named}; rop notify sends each a test"


def _logo(path: Path, _: Settings) -> str:
    read_logo(path)
    return str(path)


def _advice(path: Path, _: Settings) -> str:
    return f"{path} follows {read_advice(path).guideline}"


def _roster(unit: str, path: Path, settings: Settings) -> list[Check]:
    """A line for the file, and one for each part that was not used. Only a possible loss fails."""
    whose = f"unit {unit}: " if unit else ""
    today = settings.today(unit)
    try:
        roster = read_roster(path, today)
    except UserError as error:
        raise UserError(f"{whose}{error}") from None
    review = review_roster(roster, today)  # Before the first start, there is no ledger to compare with.
    with suppress(UserError), open_ledger(settings, upgrade=False) as ledger, ledger.read() as session:
        review = review_with_records(session, unit, roster, today)
    ages = sum(1 for row in roster.rows if row.entry.gestational_age)
    weights = sum(1 for row in roster.rows if row.entry.weight_grams)
    counts = f"rows: {len(roster.rows):,}, with a gestational age: {ages:,}, with a birth weight: {weights:,}"
    checks = [Check("roster", True, f"{whose}{path}; {counts}")]
    for remark in review.remarks:
        checks.append(Check("roster", not remark.is_fault, printable(f"{whose}{roster.in_words(remark)}")))
    return checks


def _letters(unit: str, settings: Settings) -> str:
    """Check a unit's letters. Where each unit has its own phone number, the site needs none."""
    whose = f"{unit}: " if unit else ""
    own = settings.of_unit(unit)
    try:
        states = check_letters(own)
    except UserError as error:
        raise UserError(f"{whose}{error}") from None
    if own.letter_phone:
        return f"{whose}{states}"
    if unit or not settings.units:
        raise UserError(f"{whose}no letter prints until letter_phone is set")
    return "infants in no unit get no letter until letter_phone is set"


def _watched_folder(unit: str, settings: Settings) -> str:
    """Files that wait are counted and not named, and are no failure: this also runs before a start, into a log."""
    folder = settings.watched_folders[unit]
    try:
        subfolders = list_folder(folder, "").folders
    except OSError as error:
        raise UserError(f"{folder} cannot be read: {error.strerror}") from None
    waiting = 0
    with suppress(UserError), open_ledger(settings, upgrade=False) as ledger, ledger.read() as session:
        waiting = sum(each.file_count for each in read_unplaced(session) if each.unit == unit)
    found = f"{folder}; subfolders: {len(subfolders):,}"
    if waiting:
        found += f"; NOT IMPORTED: {count(waiting, 'file')}, which rop status names"
    return found


def _model(settings: Settings) -> str:
    with GradingPool.from_settings(settings.model_copy(update={"threads": 1})) as pool:
        return f"{pool.version} loads"
