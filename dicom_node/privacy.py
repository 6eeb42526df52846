"""Keep the DICOM libraries from writing patient details to logs."""

import logging
import warnings


def silence_libraries() -> None:
    """Drop pydicom's and pynetdicom's log records and warnings, which quote the values they complain about."""
    for name in ("pydicom", "pynetdicom"):
        logger = logging.getLogger(name)
        logger.addHandler(logging.NullHandler())
        logger.propagate = False
    warnings.filterwarnings("ignore", module=r"(pydicom|pynetdicom)(\.|$)")
