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
Port = Annotated[int | None, typer.Option("--port", metavar="N", help="The DICOM port.", show_default="11112")]
AeTitle = Annotated[
    str | None, typer.Option("--ae-title", metavar="AE", help="This service's DICOM AE title.", show_default="ROP")
]
HttpPort = Annotated[
    int | None,
    typer.Option("--http-port", metavar="N", help="The port for /metrics, /healthz and /readyz.", show_default="9112"),
]
WebPort = Annotated[int | None, typer.Option("--web-port", metavar="N", help="Serve the reading room on this port.")]
Hl7Port = Annotated[int | None, typer.Option("--hl7-port", metavar="N", help="Take HL7 ADT messages on this port.")]
SendTo = Annotated[
    list[str] | None,
    typer.Option(
        "--send-to",
        metavar="URL",
        help="Where reports go: dicom://AE@HOST:PORT, dicom+tls://..., https://... or file:///... May be repeated.",
    ),
]
QuietSeconds = Annotated[
    float | None,
    typer.Option(
        "--quiet-seconds", metavar="N", help="An exam is complete after this long without an image.", show_default="60"
    ),
]
Model = Annotated[
    Path | None,
    typer.Option("--model", metavar="DIR", help="The folder of a model bundle.", show_default="the shipped model"),
]
