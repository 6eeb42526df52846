"""`rop demo`."""

import signal
from pathlib import Path
from typing import Annotated

import typer


def demo(
    folder: Annotated[
        Path | None,
        typer.Argument(
            metavar="FOLDER",
            help="JPEG, PNG or DICOM files of one exam. Put OD or OS in the name of a JPEG or PNG to say which eye.",
            show_default="a synthetic exam",
        ),
    ] = None,
) -> None:
    """Send an exam through the service to a throwaway PACS, print the result and keep the PDF in ./rop-demo."""
    from rop_worker.demo.run import run_demo

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # Each must stop the service and remove its files.
        signal.signal(number, signal.default_int_handler)
    run_demo(folder, Path("rop-demo").absolute())
