"""`rop infant letter`, `rop infant summary` and `rop letters`: what goes on paper with an infant."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rop_clinical.letter import Form
from rop_worker.cli.care.records import ByOption, PatientArgument, UnitOption, actor_named, known_unit
from rop_worker.cli.options import Config, DataDir
from rop_worker.text.errors import UserError
from rop_worker.text.escaping import printable

if TYPE_CHECKING:
    from rop_worker.config.settings import Settings
    from rop_worker.ledger import Infant, Ledger

app = typer.Typer()

_Out = Annotated[Path, typer.Option(metavar="FILE", help="The PDF to write.")]


@app.command()
def letter(
    patient: PatientArgument,
    out: _Out,
    language: Annotated[
        str, typer.Option(metavar="CODE", help="The language, such as en, es, hi or zh.", show_default="the guardian's")
    ] = "",
    form: Annotated[
        Form | None, typer.Option(case_sensitive=False, help="The letter's occasion.", show_default="by the record")
    ] = None,
    unit: UnitOption = None,
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Write a one-page letter for the family. It rests only on a signed reading."""
    from rop_worker.config.settings import load_settings
    from rop_worker.ledger import open_ledger
    from rop_worker.records.care.letters import letter_to_family
    from rop_worker.records.infants import find_infant
    from rop_worker.records.writer import read_record

    settings = load_settings(config, data_dir=data_dir)
    with open_ledger(settings, upgrade=False) as ledger:
        with ledger.read() as session:
            infant = find_infant(session, patient, unit=unit)
            written = letter_to_family(session, settings, read_record(session, infant.id), form, printable(language))
        _audit_view(ledger, by, written.audited_as, infant)
    _save(out, written.pdf)
    print(f"Wrote the {written.letter.form} letter, in {written.language}.", *written.cautions, sep="\n")


@app.command()
def summary(
    patient: PatientArgument,
    out: _Out,
    unit: UnitOption = None,
    by: ByOption = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Write an infant's whole course, treatments and what is still owed, for a transfer."""
    from reports.pdf.transfer import write_summary
    from rop_worker.config.settings import load_settings
    from rop_worker.ledger import open_ledger
    from rop_worker.records.care.transfer_summary import AUDITED_AS, transfer_summary
    from rop_worker.records.infants import find_infant
    from rop_worker.records.writer import read_record

    settings = load_settings(config, data_dir=data_dir)
    with open_ledger(settings, upgrade=False) as ledger:
        with ledger.read() as session:
            infant = find_infant(session, patient, unit=unit)
            course = transfer_summary(session, settings, read_record(session, infant.id), infant.unit)
        _audit_view(ledger, by, AUDITED_AS, infant)
    _save(out, write_summary(course))
    print("Wrote the transfer summary.")


def letters(
    proof: Annotated[
        str | None,
        typer.Option(metavar="CODE", help="Write a PDF of this language's sentences beside the English, for checking."),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The PDF that --proof writes.")] = Path("proof.pdf"),
    unit: Annotated[str, typer.Option(metavar="NAME", help="Use this unit's settings.")] = "",
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """List the languages of the letter for families, with their files and how to approve a translation."""
    from rop_worker.config.settings import load_settings

    site = load_settings(config, data_dir=data_dir)
    settings = site.of_unit(known_unit(site, unit) or "")
    if proof is None:
        _list_languages(settings)
    else:
        _write_proof(settings, proof.strip().lower(), out)


def _list_languages(settings: "Settings") -> None:
    from rop_worker.config.letters import approval_of, read_text, text_files, why_not_approved

    for code, path in text_files(settings).items():
        text = read_text(path)
        if why_not_approved(settings, code, text):
            approval = approval_of(code, text)
            state = f'model-translated, NOT APPROVED: once checked, add "{approval}" to approved_letters'
        elif text.model_translated:
            state = "model-translated, approved"
        else:
            state = "prints"
        print(printable(f"{code:5}  {text.language}: {state}"))
        print(printable(f"{'':5}  {path}"))


def _write_proof(settings: "Settings", code: str, out: Path) -> None:
    from reports import Paper
    from reports.letters.text import SHIPPED, BadText
    from reports.pdf.letter import write_proof
    from rop_worker.config.letters import approval_of, read_text, text_files
    from rop_worker.ledger import now

    files = text_files(settings)
    if code not in files:
        raise UserError(f"there is no letter in the language {code!r}; choose from {', '.join(files)}")
    text = read_text(files[code])
    english = read_text(SHIPPED / "en.toml")
    try:
        _save(out, write_proof(text, english, approval_of(code, text), Paper(settings.paper), now()))
    except BadText as error:
        raise UserError(f"the letter in {files[code]}: {error}") from None
    print(f"Wrote the proof of {approval_of(code, text)}.")


def _audit_view(ledger: "Ledger", by: str | None, what: str, infant: "Infant") -> None:
    from rop_worker.ledger import Action

    with ledger.write() as session:
        actor_named(by).audit(session, Action.VIEWED, what, infant)


def _save(path: Path, pdf: bytes) -> None:
    try:
        path.write_bytes(pdf)
    except OSError as error:
        raise UserError(f"cannot write {printable(str(path))}: {error.strerror}") from None
