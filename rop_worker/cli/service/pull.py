"""`rop pull`."""

import os
import threading
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import date
from typing import TYPE_CHECKING, Annotated

import typer

from rop_worker.cli.care.records import known_unit, typed_date
from rop_worker.cli.options import AeTitle, Config, DataDir
from rop_worker.cli.progress import counting
from rop_worker.text.errors import UserError
from rop_worker.text.escaping import printable

if TYPE_CHECKING:
    from dicom_node.scu.query import ListedStudy
    from rop_worker.config.settings import Settings
    from rop_worker.intake.objects import Intake
    from rop_worker.ledger import Ledger
    from rop_worker.pipeline.receive.pull import Pull
    from rop_worker.pipeline.receive.pull_plan import PullPlan

# A pull knows when a study is whole. It waits this long only for a visit that was filed as a study for each eye.
_QUIET_SECONDS = 5


def pull(
    url: Annotated[
        str, typer.Argument(metavar="URL", help="The PACS: dicom://AE@HOST:PORT, dicom+tls://... or https://...")
    ],
    patient: Annotated[str | None, typer.Option(metavar="ID", help="Studies of exactly this patient ID.")] = None,
    since: Annotated[str | None, typer.Option(metavar="DATE", help="Studies of this day or later.")] = None,
    until: Annotated[str | None, typer.Option(metavar="DATE", help="Studies of this day or earlier.")] = None,
    modality: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CODE",
            help="Fetch this modality too. OP and XC are always fetched, and OT with --patient. May be repeated.",
        ),
    ] = None,
    unit: Annotated[str | None, typer.Option(metavar="NAME", help="The unit whose infants these are.")] = None,
    historical: Annotated[
        bool,
        typer.Option("--historical", help="These studies have been dealt with, so page nobody and open no follow-up."),
    ] = False,
    move: Annotated[
        bool, typer.Option("--move", help="Have the PACS send them to the running service (C-MOVE, and not C-GET).")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would be fetched.")] = False,
    ae_title: AeTitle = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Fetch studies from a PACS, for the service to grade. Run it again to resume. Exits 1 if an image is missing."""
    from dicom_node.errors import ArchiveError
    from dicom_node.scu.query import StudyQuery
    from dicom_node.scu.search import find_studies
    from rop_worker.config.hospital import checked_archive
    from rop_worker.config.settings import load_settings
    from rop_worker.ledger import Precedence, open_ledger
    from rop_worker.ledger.database import explaining
    from rop_worker.pipeline.receive.pull import OF_ANY_PATIENT, OF_ONE_INFANT, is_of_an_infant
    from rop_worker.pipeline.runtime.archives import open_pull

    patient = (patient or "").strip()
    first = typed_date(since, "--since")
    last = typed_date(until, "--until")
    _check_query(patient, first, last)
    try:
        url = checked_archive(url)
    except ValueError as error:
        raise UserError(str(error)) from None
    settings = load_settings(config, data_dir=data_dir, ae_title=ae_title, pull_by_move=move or None)
    if known_unit(settings, unit) is None and settings.units:
        raise UserError(f"say whose infants these are: --unit {' or '.join(settings.units)}, or --unit '' for no unit")
    usual = OF_ONE_INFANT if patient else OF_ANY_PATIENT
    modalities = [*usual, *(code.upper() for code in modality or ())]
    precedence = Precedence.HISTORICAL if historical else Precedence.DATED_EARLIER
    os.umask(0o077)
    address = url.partition("?")[0]
    with (
        open_ledger(settings, upgrade=False) as ledger,
        explaining("the pull has stopped"),
        _running_intake(settings, ledger, dry_run=dry_run) as intake,
    ):
        try:
            source = open_pull(url, settings, ledger, intake, unit or "", precedence)
            found = find_studies(source.archive, StudyQuery(patient, first, last), modalities)
            studies = [study for study in found.studies if patient or is_of_an_infant(study)]
            if len(studies) < len(found.studies):
                print(f"Studies passed over, of patients over two years old: {len(found.studies) - len(studies)}")
            is_whole = _pull_studies(source, studies, modalities, dry_run=dry_run)
        except ArchiveError as error:
            raise UserError(f"{address}: {error}") from None
    if found.fault:
        raise UserError(f"{address}: {found.fault}")
    if not is_whole:
        raise UserError("some images are missing; run the same command again to fetch them")


def _check_query(patient: str, first: date | None, last: date | None) -> None:
    if not (patient or first):
        raise UserError("say which studies: --patient ID, or --since DATE")
    if first and last and first > last:
        raise UserError("--since is later than --until")


@contextmanager
def _running_intake(settings: "Settings", ledger: "Ledger", *, dry_run: bool) -> Iterator["Intake"]:
    """Yield an intake of this command's own. Raises UserError if the disk is nearly full, unless in a dry run."""
    from rop_worker.intake.objects import Intake
    from rop_worker.ledger.storage.spool import Spool
    from rop_worker.monitoring.metrics import Metrics

    spool = Spool(settings.data_dir)
    quicker = settings.model_copy(update={"quiet_seconds": min(settings.quiet_seconds, _QUIET_SECONDS)})
    intake = Intake(quicker, ledger, spool, Metrics(settings, ledger, spool))
    if not dry_run:
        fault = intake.fault()
        if fault:
            raise UserError(fault)
    stop = threading.Event()
    threading.Thread(target=intake.keep_up_until, args=(stop,), daemon=True).start()
    try:
        yield intake
    finally:
        stop.set()


def _pull_studies(
    source: "Pull", studies: Sequence["ListedStudy"], modalities: Collection[str], *, dry_run: bool
) -> bool:
    """Fetch each study, and print a line for each and the totals. Returns False if one failed."""
    from dicom_node.errors import ArchiveError
    from rop_worker.pipeline.receive.pull import MOST_UNANSWERED

    listed = 0
    images = 0
    failed = 0
    unanswered = 0  # How many studies in a row the PACS has not listed.
    passed_over: Counter[str] = Counter()
    with counting("Studies", len(studies)) as advance:
        for study in studies:
            unanswered += 1
            try:
                plan = source.plan(study, modalities)
                unanswered = 0
                if not (plan.has_work or plan.stored):
                    passed_over.update(code or "none" for code in plan.other_modalities)
                    continue
                count, outcome = _fetch_study(source, plan, dry_run=dry_run)
                images += count
            except ArchiveError as error:
                if unanswered == MOST_UNANSWERED:
                    raise
                outcome = f"FAILED: {error}"
                failed += 1
            finally:
                advance(1)
            listed += 1
            print(printable(f"{study.day or 'undated'!s:10}  {study.patient_id}  {study.uid}  {outcome}"), flush=True)
    if passed_over:
        kinds = ", ".join(f"{count} {code}" for code, count in passed_over.most_common())
        print(printable(f"Studies passed over for their modality: {kinds}. --modality CODE takes one."))
    done = "to fetch" if dry_run else "fetched, for the service to grade"
    failures = f", of which {failed} failed" if failed else ""
    print(f"Studies: {listed}{failures}. Images {done}: {images}.")
    return not failed


def _fetch_study(source: "Pull", plan: "PullPlan", *, dry_run: bool) -> tuple[int, str]:
    """Return how many images were fetched, or would be in a dry run, and the words for the study's line."""
    count = len(plan.uids) + plan.unlisted
    if plan.has_work and not dry_run:
        count = source.fetch(plan)
    done = "to fetch" if dry_run else "fetched"
    outcome = f"{count} {done}, {plan.stored} already here"
    if plan.hides_series:
        outcome += "; its list of series is cut short"
    return count, outcome
