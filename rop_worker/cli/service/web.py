"""`rop web`."""

from rop_worker.cli.options import Config, DataDir, HttpPort, WebPort


def web(config: Config = None, data_dir: DataDir = None, web_port: WebPort = None, http_port: HttpPort = None) -> None:
    """Serve the reading room alone, beside rop serve or the listeners and workers. Any number may run."""
    from rop_worker.config.settings import load_settings

    settings = load_settings(config, data_dir=data_dir, web_port=web_port, http_port=http_port)

    from rop_worker.cli.service.running import run_until_stopped

    run_until_stopped(settings, None)
