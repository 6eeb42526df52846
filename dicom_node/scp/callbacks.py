"""The functions through which the listener tells the application what arrives."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from pydicom import Dataset

from dicom_node.privacy import log_failure
from dicom_node.scp.arrival import Arrival, Association, Received
from dicom_node.scp.worklist import Worklist

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Callbacks:
    """The callbacks that an association's requests lead to. `Listener` describes them."""

    on_store: Callable[[Received], None]
    on_begin: Callable[[Arrival], None] | None
    on_loss: Callable[[Arrival, str], None] | None
    on_commitment: Callable[[Association, Dataset], None] | None
    worklist: Worklist | None


def notify(callback: Callable[..., None] | None, *arguments: object) -> None:
    """Call back the application. A fault in its bookkeeping must not cost the caller its association."""
    try:
        if callback:
            callback(*arguments)
    except Exception as error:  # noqa: BLE001
        log_failure(log, error)
