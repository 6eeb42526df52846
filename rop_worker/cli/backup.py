"""`rop backup` and `rop restore`."""

from pathlib import Path
from typing import Annotated

import typer

from rop_worker.cli.options import Config, DataDir


def backup(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new or empty folder.")],
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Copy the ledger, the images and the reports to FOLDER, with checksums. The service may keep running."""
    from rop_worker.config.settings import load_settings
    from rop_worker.ledger.backup import back_up

    contents = back_up(load_settings(config, data_dir=data_dir), folder)
    print(f"Backed up {contents} to {folder}")


def restore(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="What rop backup wrote.")],
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Check the backup in FOLDER, and put it into an empty data folder and an empty database."""
    from rop_worker.config.settings import load_settings
    from rop_worker.ledger.backup import restore_backup

    settings = load_settings(config, data_dir=data_dir)
    contents = restore_backup(settings, folder)
    print(f"Restored {contents} to {settings.data_dir}")
    print(f"Start the service, and have everything since {contents.taken_at:%Y-%m-%d %H:%M} UTC sent again")
