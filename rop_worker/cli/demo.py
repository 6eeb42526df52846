"""`rop demo`."""

import signal
from pathlib import Path
from typing import Annotated

import typer

from rop_worker.text.errors import UserError


def demo(
    folder: Annotated[
        Path | None,
        typer.Argument(
            metavar="FOLDER",
            help="Photographs or DICOM files. Put OD or OS in the name of a photograph or its folder to say which eye.",
            show_default="a synthetic exam",
        ),
    ] = None,
    web: Annotated[bool, typer.Option("--web", help="Open the reading room on a synthetic nursery instead.")] = False,
) -> None:
    """Send an exam through the service to a throwaway PACS, print the result and keep the PDF in ./rop-demo."""
    if web and folder:
        raise UserError("--web draws its own infants, and takes no folder")
    from rop_worker.demo.nursery import run_nursery
    from rop_worker.demo.run import run_demo

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # Each must stop the service and remove its files.
        signal.signal(number, signal.default_int_handler)
    if web:
        run_nursery()
    else:
        run_demo(folder, Path("rop-demo").absolute())
