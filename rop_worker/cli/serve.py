"""`rop serve`."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from rop_worker.cli.options import Config, DataDir
from rop_worker.errors import UserError


def serve(
    config: Config = None,
    data_dir: DataDir = None,
    port: Annotated[int | None, typer.Option(metavar="N", help="The DICOM port.", show_default="11112")] = None,
    ae_title: Annotated[str | None, typer.Option(metavar="AE", help="Our AE title.", show_default="ROP")] = None,
    http_port: Annotated[
        int | None, typer.Option(metavar="N", help="The port for /metrics, /healthz and /readyz.", show_default="9112")
    ] = None,
    send_to: Annotated[
        list[str] | None,
        typer.Option(metavar="URL", help="Where reports go, as dicom://AE@HOST:PORT. May be repeated."),
    ] = None,
    quiet_seconds: Annotated[
        float | None,
        typer.Option(metavar="N", help="An exam is complete after this long without an image.", show_default="60"),
    ] = None,
    model: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A model bundle.", show_default="the shipped model")
    ] = None,
) -> None:
    """Receive exams over DICOM, grade them and send the reports to the PACS, all on this machine."""
    from rop_worker.settings import load_settings

    settings = load_settings(
        config,
        data_dir=data_dir,
        port=port,
        ae_title=ae_title,
        http_port=http_port,
        send_to=send_to or None,
        quiet_seconds=quiet_seconds,
        model=model,
    )

    from rop_worker.pipeline.logs import configure_logging
    from rop_worker.pipeline.service import serving
    from rop_worker.pipeline.supervisor import Supervisor

    configure_logging(settings.log_level)
    os.umask(0o077)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), serving(settings, Supervisor.from_settings(settings)) as health:
        while not (fault := health()):
            time.sleep(1)
        raise UserError(fault)  # Better to exit, and be restarted, than to accept images that nothing will grade.
