"""Options that several commands share. Each defaults to None, which leaves the setting to the file or environment."""

from pathlib import Path
from typing import Annotated

import typer

Config = Annotated[Path | None, typer.Option("--config", metavar="FILE", help="A TOML file of settings.")]
DataDir = Annotated[
    Path | None,
    typer.Option(
        "--data-dir",
        metavar="DIR",
        help="The folder for images, reports and the ledger.",
        show_default="~/.local/share/rop-worker",
    ),
]
