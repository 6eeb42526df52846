"""What `rop serve`, `rop listener` and `rop worker` do once they have their settings."""

import logging
import os
import signal
import time
from contextlib import suppress

from rop_worker.config.settings import Settings
from rop_worker.errors import UserError
from rop_worker.monitoring.logs import configure_logging
from rop_worker.pipeline.runtime.service import Part, serving

log = logging.getLogger(__name__)


def run_until_stopped(settings: Settings, parts: Part) -> None:
    configure_logging(settings.log_level, settings.log_format)
    os.umask(0o077)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        _run(settings, parts)
    except UserError as error:
        if settings.log_format == "text":
            raise
        log.critical("%s", error)  # A log collector must get the last line too.
        raise SystemExit(1) from None


def _run(settings: Settings, parts: Part) -> None:
    with suppress(KeyboardInterrupt), serving(settings, parts) as health:
        while not (fault := health()):
            time.sleep(1)
        raise UserError(fault)  # Better to exit, and be restarted, than to accept images that nothing will grade.
