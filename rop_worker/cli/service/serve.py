"""`rop serve`."""

from rop_worker.cli.options import (
    AeTitle,
    Config,
    DataDir,
    Hl7Port,
    HttpPort,
    Model,
    Port,
    QuietSeconds,
    SendTo,
    WebPort,
)


def serve(
    config: Config = None,
    data_dir: DataDir = None,
    port: Port = None,
    ae_title: AeTitle = None,
    http_port: HttpPort = None,
    web_port: WebPort = None,
    hl7_port: Hl7Port = None,
    send_to: SendTo = None,
    quiet_seconds: QuietSeconds = None,
    model: Model = None,
) -> None:
    """Receive exams over DICOM, grade them and send the reports to the PACS, all on this machine."""
    from rop_worker.config.settings import load_settings

    settings = load_settings(
        config,
        data_dir=data_dir,
        port=port,
        ae_title=ae_title,
        http_port=http_port,
        web_port=web_port,
        hl7_port=hl7_port,
        send_to=send_to or None,
        quiet_seconds=quiet_seconds,
        model=model,
    )

    from rop_worker.cli.service.running import run_until_stopped
    from rop_worker.pipeline.runtime.service import Part

    run_until_stopped(settings, Part.ALL)
