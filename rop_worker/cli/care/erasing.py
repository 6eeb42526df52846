"""`rop infant erase`."""

from typing import TYPE_CHECKING, Annotated

import typer

from rop_clinical.plurals import count
from rop_worker.cli.care import newborns
from rop_worker.cli.care.records import (
    ByOption,
    PatientArgument,
    ReasonOption,
    UnitOption,
    actor_named,
)
from rop_worker.cli.care.showing import summary_lines
from rop_worker.cli.options import Config, DataDir
from rop_worker.text.escaping import printable

if TYPE_CHECKING:
    from rop_worker.config.settings import Settings
    from rop_worker.ledger import Ledger
    from rop_worker.records.writer import Actor

app = typer.Typer()


@app.command()
def erase(
    patient: PatientArgument,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask for confirmation.")] = False,
    unit: UnitOption = None,
    reason: ReasonOption = "",
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Remove an infant's record, images and reports for good, under all of its IDs."""
    from rop_worker.config.settings import load_settings
    from rop_worker.ledger import open_ledger
    from rop_worker.ledger.database import explaining
    from rop_worker.records.feed.newborns import newborns_with_id, settled_with_id
    from rop_worker.records.infants import infants_with_id
    from rop_worker.records.patients.erasure import erase_listed

    settings = load_settings(config, data_dir=data_dir)
    actor = actor_named(by, reason)
    with open_ledger(settings, upgrade=False) as ledger, explaining("the erasure did not finish; run it again"):
        with ledger.read() as session:
            listed = newborns_with_id(session, patient, unit) or settled_with_id(session, patient, unit)
            has_record = bool(infants_with_id(session, patient.strip(), unit=unit))
        if has_record or len(listed) != 1:
            _erase_record(settings, ledger, actor, patient, unit, asks=not yes)
            return
        # The ID is known only from the patient feed's list of newborns.
        if not yes:
            typer.confirm(f"{newborns.line_of(listed[0])}\nErase this listed newborn for good?", abort=True)
        erase_listed(ledger, actor, listed[0])
        print("Erased from the list of newborns. Backups are unchanged.")


def _erase_record(
    settings: "Settings", ledger: "Ledger", actor: "Actor", patient: str, unit: str | None, *, asks: bool
) -> None:
    from rop_worker.ledger.storage.spool import Spool
    from rop_worker.records.care.summary import summary_of
    from rop_worker.records.infants import find_infant
    from rop_worker.records.patients import erasure
    from rop_worker.records.writer import read_record

    with ledger.read() as session:
        record = read_record(session, find_infant(session, patient, unit=unit).id)
        summary = summary_of(session, record)
    if asks:
        print(*summary_lines(summary), sep="\n")
        typer.confirm("Erase all of this for good?", abort=True)
    erased = erasure.erase(settings, ledger, Spool(settings.data_dir), actor, record.infant_ids)
    print(f"Erased, with {count(erased.exams, 'exam')}. Backups and the PACS are unchanged.")
    if erased.other_ids:
        other_ids = printable(", ".join(erased.other_ids))
        print(f"These IDs had only this infant's misfiled images, and went too: {other_ids}.")
    if erased.reassigned:
        staying = erased.reassigned
        print(f"Exams that were reassigned to another infant stay ({staying}), and their files carry this ID.")
