"""The `rop infant` commands that say who an infant is: enrol, edit, merge and unmerge."""

from typing import Annotated

import typer

from rop_worker.cli.care.records import (
    REVISED,
    BornOption,
    ByOption,
    GestationOption,
    NameOption,
    PatientArgument,
    ReasonOption,
    SexOption,
    UnitOption,
    WeightOption,
    changing,
    details_from_options,
    done_in_words,
    standing_of,
)
from rop_worker.cli.options import Config, DataDir
from rop_worker.text.errors import UserError
from rop_worker.text.escaping import printable

app = typer.Typer()


@app.command()
def enrol(
    patient: Annotated[str, typer.Argument(metavar="ID", help="The patient ID, as the camera will send it.")],
    name: NameOption = "",
    sex: SexOption = "",
    born: BornOption = None,
    gestation: GestationOption = "",
    weight: WeightOption = "",
    unit: Annotated[str | None, typer.Option(metavar="NAME", help="The infant's unit.")] = None,
    issuer: Annotated[str, typer.Option(metavar="NAME", help="Who issued the ID.", show_default="the unit's")] = "",
    new: Annotated[bool, typer.Option("--new", help="Enrol it although another infant has a similar ID.")] = False,
    reason: ReasonOption = "",
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Begin to follow an infant who has not been imaged."""
    from rop_worker.records.feed.apply import take_over_listed
    from rop_worker.records.patients import details
    from rop_worker.records.writer import read_record

    given = details_from_options(name, sex, born, gestation, weight)
    with changing(config, data_dir, by, reason) as (session, settings, actor):
        if unit is None and settings.units:
            raise UserError(f"say whose infant it is: --unit {' or '.join(settings.units)}, or --unit '' for no unit")
        id_in_unit = details.IdInUnit(unit or "", printable(patient), printable(issuer))
        try:
            infant = details.enrol(session, settings, actor, id_in_unit, given, is_new=new)
        except details.LikeId as error:
            raise UserError(f"{printable(str(error))}; if this is another infant, add --new") from None
        take_over_listed(session, settings)
        record = read_record(session, infant.id)
    print(f"Enrolled. {standing_of(record)}")


@app.command()
def edit(
    patient: PatientArgument,
    name: NameOption = "",
    sex: SexOption = "",
    born: BornOption = None,
    gestation: GestationOption = "",
    weight: WeightOption = "",
    undo: Annotated[bool, typer.Option("--undo", help="Take back the last correction.")] = False,
    unit: UnitOption = None,
    reason: ReasonOption = "",
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Correct an infant's name, sex or birth data. No camera, roster or feed changes them back."""
    from rop_worker.records.infants import find_infant
    from rop_worker.records.patients.details import edit_details, undo_edit

    given = details_from_options(name, sex, born, gestation, weight)
    with changing(config, data_dir, by, reason) as (session, settings, actor):
        infant = find_infant(session, patient, unit=unit)
        if undo:
            record = undo_edit(session, settings, actor, infant)
        else:
            record = edit_details(session, settings, actor, infant, given)
    print(done_in_words("Saved.", undo=undo), REVISED)
    print(standing_of(record))


@app.command()
def merge(
    old: Annotated[str, typer.Argument(metavar="OLD_ID", help="The patient ID that is retired.")],
    new: Annotated[str, typer.Argument(metavar="NEW_ID", help="The patient ID that stays.")],
    unit: UnitOption = None,
    reason: ReasonOption = "",
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Join two records of the same infant, under the new ID. rop infant unmerge undoes it."""
    from rop_worker.records.infants import find_infant
    from rop_worker.records.patients import merges
    from rop_worker.records.writer import read_record

    with changing(config, data_dir, by, reason) as (session, settings, actor):
        old_infant = find_infant(session, old, unit=unit)
        new_infant = find_infant(session, new, unit=unit)
        conflicts = merges.conflicts_of_merge(read_record(session, old_infant.id), read_record(session, new_infant.id))
        record = merges.merge(session, settings, actor, old_infant, new_infant)
    print(f"Merged. {REVISED}", *conflicts, standing_of(record), sep="\n")


@app.command()
def unmerge(
    old: Annotated[str, typer.Argument(metavar="OLD_ID", help="The patient ID that was merged into another.")],
    other: Annotated[
        str | None,
        typer.Argument(metavar="[OTHER_ID]", help="Give this to say that the two IDs belong to different infants."),
    ] = None,
    unit: UnitOption = None,
    reason: ReasonOption = "",
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Undo a merge, or say that two records which are alike are two infants."""
    from rop_worker.records.infants import find_infant, members
    from rop_worker.records.patients import merges
    from rop_worker.records.writer import read_record

    with changing(config, data_dir, by, reason) as (session, settings, actor):
        infant = find_infant(session, old, unit=unit)
        together = members(session, infant.record_id)
        if other:
            merges.say_they_are_two(session, settings, actor, infant, find_infant(session, other, unit=unit))
        else:
            merges.unmerge(session, settings, actor, infant)
        parted = [each for each in together if each.record_id == each.id]
        lines = [f"{each.patient_id}: {standing_of(read_record(session, each.id))}" for each in parted]
    print(f"They are two records. {REVISED}")
    if len(lines) > 1:
        print("Each keeps what was entered under its own ID. Check that it was meant for that infant:")
        print(*map(printable, lines), sep="\n")
