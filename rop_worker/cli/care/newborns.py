"""`rop infant newborns` and `rop infant dismiss`: the patient feed's list of newborns who may need screening."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rop_worker.cli.care.records import (
    ByOption,
    JsonOption,
    ReasonOption,
    UnitOption,
    changing,
    chosen_units,
    joined,
    reading,
    spoken,
)
from rop_worker.cli.options import Config, DataDir
from rop_worker.text.errors import UserError
from rop_worker.text.escaping import printable

if TYPE_CHECKING:
    from rop_worker.ledger import ListedNewborn

app = typer.Typer()


@app.command()
def newborns(
    unit: UnitOption = None, as_json: JsonOption = False, config: Config = None, data_dir: DataDir = None
) -> None:
    """List the newborns who may need screening. Settle each with rop infant enrol or rop infant dismiss.

    The patient feed has not given enough birth data to enrol them or to rule them out.
    """
    from rop_worker.records.feed.newborns import waiting_newborns

    with reading(config, data_dir) as (session, settings):
        waiting = waiting_newborns(session, chosen_units(settings, unit))
        if as_json:
            print(json.dumps([_as_json(newborn) for newborn in waiting]))
        else:
            print("\n".join(map(line_of, waiting)) or "No newborn waits for a decision.")


@app.command()
def dismiss(
    patient: Annotated[
        str, typer.Argument(metavar="ID", help="A patient ID, or the entry's id as rop infant newborns shows it.")
    ],
    unit: UnitOption = None,
    reason: ReasonOption = "",
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Say that a listed newborn needs no screening."""
    from rop_worker.records.feed import newborns as listed

    with changing(config, data_dir, by, reason) as (session, _, actor):
        found = listed.newborns_with_id(session, patient, unit)
        if not found:
            raise UserError("no newborn on the list has that ID; see rop infant newborns")
        if len(found) > 1:
            raise UserError(f"several have that ID; name one by its entry: {', '.join(each.id[:8] for each in found)}")
        line = line_of(found[0])
        listed.dismiss(session, actor, found[0])
    print(line, "Dismissed. If that was a mistake, run rop infant enrol.", sep="\n")


def line_of(newborn: "ListedNewborn") -> str:
    """Put a listed newborn into one line: the entry's id, whose it is, and what is known."""
    from rop_worker.records.feed.newborns import known_of

    if newborn.is_settled:
        return f"{newborn.id[:8]}  dismissed or ruled out"
    parts = newborn.id[:8], newborn.patient_id, newborn.unit, spoken(newborn.name or ""), known_of(newborn)
    return printable(joined("  ", *parts))


def _as_json(newborn: "ListedNewborn") -> dict[str, Any]:
    from rop_clinical import Age

    return {
        "entry": newborn.id,
        "patient_id": newborn.patient_id,
        "issuer": newborn.issuer,
        "unit": newborn.unit,
        "name": newborn.name or "",
        "born": newborn.born and newborn.born.isoformat(),
        "gestational_age": newborn.gestation_days and str(Age(newborn.gestation_days)),
        "birth_weight_grams": newborn.weight_grams,
        "location": newborn.location,
        "discharged": newborn.has_left,
        "since": newborn.since.isoformat(),
    }
