"""`rop backup` and `rop restore`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rop_worker.cli.options import Config, DataDir
from rop_worker.text.escaping import printable

if TYPE_CHECKING:
    from rop_worker.ledger.storage.backup import Contents
    from rop_worker.ledger.storage.restoring import Precautions


def backup(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new or empty folder.")],
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Copy the ledger, the images and the reports to FOLDER, with checksums. The service may keep running."""
    from rop_worker.config.settings import load_settings
    from rop_worker.ledger.storage.backup import back_up

    contents = back_up(load_settings(config, data_dir=data_dir), folder)
    print(f"Backed up {contents} to {folder}")


def restore(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="What rop backup wrote.")],
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Check the backup in FOLDER, and put it into an empty data folder and an empty database."""
    from rop_worker.config.settings import load_settings
    from rop_worker.ledger.storage.backup import restore_backup

    settings = load_settings(config, data_dir=data_dir)
    contents, precautions = restore_backup(settings, folder)
    print(f"Restored {contents} to {settings.data_dir}")
    print(*map(printable, _what_is_left_to_do(contents, precautions)), sep="\n")


def _what_is_left_to_do(contents: "Contents", precautions: "Precautions") -> Iterator[str]:
    since = f"{contents.taken_at:%Y-%m-%d %H:%M} UTC"
    yield ""
    yield f"Nothing that happened since {since} is in it. Start the service, and then:"
    yield "- Have the cameras and the patient feed send everything since that time again."
    yield "- Enrol again each infant who was enrolled by hand since then. Until you do, they are on no list."
    yield "- Repeat the readings, treatments, bedside examinations, corrections, merges, closures and erasures."
    yield "  A report that was signed since then stands, even if an unsigned one follows it: sign those exams first."
    if precautions.accounts:
        yield f"- Remove again any of these accounts that had been removed: {', '.join(precautions.accounts)}."
        yield "  Repeat any change of a password or a role. Every session has been ended."
    if precautions.tokens_ended:
        yield f"- Give out new tokens with rop user token. Those of {', '.join(precautions.tokens_ended)} have ended."
    if precautions.held_back:
        yield "- Sign these exams, or send them with rop retry EXAM --resend. Their reports are held back,"
        yield "  since later, signed ones may have gone out after the backup:"
        yield from (f"    {exam_id[:8]}" for exam_id in precautions.held_back)
    if precautions.still_going:
        yield "- Check these exams in the PACS. Their reports were waiting, and will now follow any later revision:"
        yield from (f"    {exam_id[:8]}" for exam_id in precautions.still_going)
