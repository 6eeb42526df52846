"""What `rop serve`, `rop listener` and `rop worker` do once they have their settings."""

import ctypes
import logging
import os
import platform
import signal
import time
from contextlib import suppress

from rop_worker.config.settings import Settings
from rop_worker.errors import UserError
from rop_worker.monitoring.logs import configure_logging
from rop_worker.pipeline.runtime.service import Part, serving

log = logging.getLogger(__name__)

_M_ARENA_MAX = -8


def run_until_stopped(settings: Settings, parts: Part) -> None:
    """Serve until a signal comes, or a fault that only a restart can mend."""
    configure_logging(settings.log_level, settings.log_format)
    os.umask(0o077)
    if Part.LISTEN in parts and platform.libc_ver()[0] == "glibc":
        # glibc gives each association's thread a heap of its own, which keeps what a large image has freed.
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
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
