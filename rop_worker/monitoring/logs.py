"""Logs that hold no patient details, as text or JSON. An exam's random id follows it through every process."""

import json
import logging
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from types import TracebackType

from rop_worker.text.errors import describe

current_exam: ContextVar[str | None] = ContextVar("current_exam", default=None)
_NAMES_EXAM = re.compile(r"exam ([0-9a-f]{32})\b")  # How a message about an exam begins.


@contextmanager
def about_exam(exam_id: str | None) -> Iterator[None]:
    """Whatever this thread logs meanwhile is about this exam, unless the message names another."""
    token = current_exam.set(exam_id)
    try:
        yield
    finally:
        current_exam.reset(token)


class _Formatter(logging.Formatter):
    def formatException(
        self, ei: tuple[type[BaseException], BaseException, TracebackType | None] | tuple[None, None, None]
    ) -> str:
        _, error, trace = ei
        if error is None:
            return ""
        return "".join(traceback.format_tb(trace)) + describe(error)


class _TextFormatter(_Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        exam = current_exam.get()
        subject = f"exam {exam}: " if exam and exam not in record.message else ""
        return f"{self.formatTime(record)} {record.levelname} {subject}{record.message}"


class _JsonFormatter(_Formatter):
    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage()
        named = _NAMES_EXAM.match(message)
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "exam": named[1] if named else current_exam.get(),
            "message": message,
            "error": record.exc_info and self.formatException(record.exc_info),
        }
        return json.dumps({name: value for name, value in fields.items() if value})


def configure_logging(level: str, log_format: str) -> None:
    """Log to standard error. Libraries quote the data they handle, so only Celery, which sees none, may speak."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonFormatter() if log_format == "json" else _TextFormatter())
    logging.basicConfig(handlers=[logging.NullHandler()], force=True)
    logging.captureWarnings(True)
    levels = dict.fromkeys(("rop_worker", "dicom_node", "reports"), level.upper()) | {"celery": "ERROR"}
    for package, threshold in levels.items():
        logger = logging.getLogger(package)
        logger.handlers = [handler]
        logger.setLevel(threshold)
