"""`rop worker`."""

from typing import Annotated

import typer

from rop_worker.cli.options import AeTitle, Config, DataDir, HttpPort, Model, SendTo


def worker(
    config: Config = None,
    data_dir: DataDir = None,
    role: Annotated[
        str | None, typer.Option("--role", metavar="ROLE", help="grade, deliver or both.", show_default="both")
    ] = None,
    ae_title: AeTitle = None,
    http_port: HttpPort = None,
    send_to: SendTo = None,
    model: Model = None,
) -> None:
    """Grade the exams that rop listener received, and deliver the reports. Any number may run."""
    from rop_worker.config.settings import load_settings

    settings = load_settings(
        config,
        data_dir=data_dir,
        role=role,
        ae_title=ae_title,
        http_port=http_port,
        send_to=send_to or None,
        model=model,
    )

    from rop_worker.cli.service.running import run_until_stopped
    from rop_worker.pipeline.runtime.service import Part

    parts = {"grade": Part.GRADE, "deliver": Part.DELIVER, "both": Part.GRADE | Part.DELIVER}
    run_until_stopped(settings, parts[settings.role])
