"""What `rop serve`, `rop listener`, `rop worker` and `rop web` do once they have their settings."""

import ctypes
import gc
import logging
import os
import platform
import signal
import time
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from rop_worker.config.settings import Settings
from rop_worker.monitoring.logs import configure_logging
from rop_worker.monitoring.probes import Check
from rop_worker.text.errors import UserError

if TYPE_CHECKING:
    from rop_worker.pipeline.runtime.service import Part

log = logging.getLogger(__name__)

_M_ARENA_MAX = -8  # This is glibc's number for the mallopt setting.


def run_until_stopped(settings: Settings, parts: "Part | None") -> None:
    """Serve until a signal comes, or a fault that only a restart can mend. Without `parts`, serve only the pages."""
    configure_logging(settings.log_level, settings.log_format)
    os.umask(0o077)
    if platform.libc_ver()[0] == "glibc":
        # glibc gives each thread a heap of its own, which keeps what a large image has freed.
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


def _run(settings: Settings, parts: "Part | None") -> None:
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        checks = _start(stack, settings, parts)
        gc.freeze()  # Else each full collection stops every thread to walk all the libraries.
        while True:
            for check in checks:
                fault = check()
                if fault:
                    # It is better to exit, and be restarted, than to accept images that nothing will grade.
                    raise UserError(fault)
            time.sleep(1)


def _start(stack: ExitStack, settings: Settings, parts: "Part | None") -> list[Check]:
    """Start what this process runs, and return the health check of each. It imports nothing else, to save memory."""
    checks = []
    if parts is None or (parts is parts.ALL and settings.web_port):
        from rop_worker.web.server import serving_pages

        checks.append(stack.enter_context(serving_pages(settings, with_probes=parts is None)))
    if parts is not None:
        from rop_worker.pipeline.runtime.service import serving

        checks.append(stack.enter_context(serving(settings, parts)))
    return checks
