"""`rop listener`."""

from rop_worker.cli.options import AeTitle, Config, DataDir, Hl7Port, HttpPort, Port, QuietSeconds


def listener(
    config: Config = None,
    data_dir: DataDir = None,
    port: Port = None,
    ae_title: AeTitle = None,
    http_port: HttpPort = None,
    hl7_port: Hl7Port = None,
    quiet_seconds: QuietSeconds = None,
) -> None:
    """Receive exams for rop worker. Needs database_url, broker_url and a data folder shared with the workers."""
    from rop_worker.config.settings import load_settings

    settings = load_settings(
        config,
        data_dir=data_dir,
        port=port,
        ae_title=ae_title,
        http_port=http_port,
        hl7_port=hl7_port,
        quiet_seconds=quiet_seconds,
    )

    from rop_worker.cli.service.running import run_until_stopped
    from rop_worker.pipeline.runtime.service import Part

    run_until_stopped(settings, Part.LISTEN)
