"""Keep the DICOM libraries from writing patient details to logs."""

import logging
import traceback
import warnings


def silence_libraries() -> None:
    """Drop pydicom's and pynetdicom's log records and warnings, which quote the values they complain about."""
    for name in ("pydicom", "pynetdicom"):
        logger = logging.getLogger(name)
        logger.addHandler(logging.NullHandler())
        logger.propagate = False
    warnings.filterwarnings("ignore", module=r"(pydicom|pynetdicom)(\.|$)")


def log_failure(log: logging.Logger, error: BaseException | None) -> None:
    """Log where it happened but not the message, which may quote the patient's details."""
    frames = error.__traceback__ if error else None
    trace = "".join(traceback.format_tb(frames))
    log.error("A handler raised %s\n%s", type(error).__name__, trace)
