"""Logs that hold no patient details."""

import logging
import sys
import traceback
from types import TracebackType


def describe(error: BaseException) -> str:
    """The kind of an error without its message, which may quote a header or a row."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return type(error).__name__


class _Formatter(logging.Formatter):
    def formatException(
        self, ei: tuple[type[BaseException], BaseException, TracebackType | None] | tuple[None, None, None]
    ) -> str:
        _, error, trace = ei
        return "" if error is None else "".join(traceback.format_tb(trace)) + describe(error)


def configure_logging(level: str) -> None:
    """Log to standard error. Libraries quote the data they handle, so only Celery, which sees none, may speak."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[logging.NullHandler()], force=True)
    logging.captureWarnings(True)
    levels = dict.fromkeys(("rop_worker", "dicom_node", "reports"), level.upper()) | {"celery": "ERROR"}
    for package, threshold in levels.items():
        logger = logging.getLogger(package)
        logger.handlers = [handler]
        logger.setLevel(threshold)
