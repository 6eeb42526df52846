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
    name: str
    ok: bool
    detail: str


def run_checks(settings: Settings) -> Iterator[Check]:
    """A failure does not stop the rest. The model, which is slowest, comes last."""
    checks: list[tuple[str, Callable[[Settings], str | list[Check]]]] = [
        ("settings", _settings),
        ("data folder", _data_folder),
        ("database", _database),
        ("broker", _broker),
        *(("destination", partial(_destination, url)) for url in settings.all_send_to),
    ]
    checks += [("archive", partial(_archive, url)) for url in archives_of(settings)]
    checks += [("hl7 port", _hl7_port)] * bool(settings.hl7_port)
    checks += [("contacts", _contacts)] * bool(distinct_contacts(settings))
    readers = {"logo": _logo, "advice": _advice}
    units = [settings.of_unit(name) for name in ("", *settings.units)]
    files = dict.fromkeys((name, getattr(unit, name)) for unit in units for name in readers)
    checks += [(name, partial(readers[name], path)) for name, path in files if path]
    rosters = {name: settings.of_unit(name).roster for name in ("", *settings.units)}
    checks += [("roster", partial(_roster, unit, path)) for unit, path in rosters.items() if path]
    with_letters = [name for name in ("", *settings.units) if uses_letters(settings.of_unit(name))]
    checks += [("letters", partial(_letters, unit)) for unit in with_letters]
    checks += [("watching", partial(_watched_folder, unit)) for unit in settings.watched_folders]
    checks.append(("model", _model))
    for name, check in checks:
        try:
            found = check(settings)
            yield from [Check(name, True, found)] if isinstance(found, str) else found
        except UserError as error:
            yield Check(name, False, " ".join(str(error).splitlines()))


def _settings(settings: Settings) -> str:
    unsent = "" if settings.all_send_to else "; no destination is set, so reports stay in the data folder"
    secured = " with TLS" if listener_tls(settings) else ""
    return f"{settings.ae_title} on {settings.host}:{settings.port}{secured}{unsent}"


def _data_folder(settings: Settings) -> str:
    folder = settings.data_dir
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))  # noqa: PTH110 - never raises
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise UserError(f"{nearest} is not a folder that this user can write to")
    free = shutil.disk_usage(nearest).free // 10**6
    if free < settings.min_free_megabytes:
        raise UserError(f"{folder} has {free:,} MB free, less than min_free_megabytes, so images are refused")
    return f"{folder}, {free:,} MB free{'' if nearest == folder else '; made at the first start'}"


def _database(settings: Settings) -> str:
    try:
        with open_ledger(settings, upgrade=False) as ledger:
            return ledger.name
    except LedgerNotSetUp:
        return f"{'PostgreSQL answers' if settings.database_url else 'SQLite'}; the ledger is set up at the next start"


def _broker(settings: Settings) -> str:
    if fault := broker_fault(settings):
        raise UserError(fault)
    return broker_name(settings.broker_url.get_secret_value()) if settings.broker_url else "embedded"


def _destination(url: str, settings: Settings) -> str:
    destination = Destination.parse(url)
    channel = open_channel(destination, settings, _PATIENCE)
    try:
        found = channel.check()
    except UserError as error:
        raise UserError(f"{destination.address}: {error}") from None
    return f"{destination.address} {found}{'' if destination.verifies else '; its certificate is NOT checked'}"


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
            return f"ADT on {address}:{settings.hl7_port}{' with TLS' * settings.listen_tls}"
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
    """Where each unit has its own phone number, the site needs none."""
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
    return f"{found}; NOT IMPORTED: {count(waiting, 'file')}, which rop status names" if waiting else found


def _model(settings: Settings) -> str:
    with GradingPool.from_settings(settings.model_copy(update={"threads": 1})) as pool:
        return f"{pool.version} loads"
