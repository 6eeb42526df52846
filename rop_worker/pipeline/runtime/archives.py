"""A PACS that studies are fetched from. It is reached as a destination is, with the same TLS and secrets."""

import socket
import uuid
from urllib.parse import urlsplit

from dicom_node import Association, Timeouts
from dicom_node.errors import ArchiveError
from dicom_node.scu.dimse_archive import DimseArchive
from dicom_node.scu.query import Archive
from dicom_node.scu.web_archive import WebArchive
from rop_worker.config.destinations import Destination
from rop_worker.config.settings import Settings
from rop_worker.intake.objects import Intake
from rop_worker.ledger import Ledger, Precedence
from rop_worker.pipeline.deliver.channels import DimseChannel, WebChannel, open_channel
from rop_worker.pipeline.receive.pull import Pull

_PATIENCE = Timeouts(response=300, network=300)  # Old studies may come from slow storage.


def open_archive(url: str, settings: Settings, timeouts: Timeouts = _PATIENCE) -> Archive:
    """Prepare to query a PACS, without calling it yet. Raises UserError if a certificate or secret cannot be read."""
    channel = open_channel(Destination.parse(url), settings, timeouts)
    if isinstance(channel, WebChannel):
        return WebArchive(channel.service())
    assert isinstance(channel, DimseChannel)
    return DimseArchive(channel.destination.node, settings.ae_title, channel.tls, timeouts, settings.pull_by_move)


def open_pull(url: str, settings: Settings, ledger: Ledger, intake: Intake, unit: str, precedence: Precedence) -> Pull:
    """Prepare to fetch studies from a PACS into a unit. Raises UserError, or ArchiveError if the host is unknown."""
    archive = open_archive(url, settings)
    title = archive.node.ae_title if isinstance(archive, DimseArchive) else "DICOMWEB"
    host = urlsplit(url).hostname
    try:  # Senders are recorded by address.
        address = str(socket.getaddrinfo(host, None)[0][4][0])
    except OSError as error:
        raise ArchiveError(f"cannot reach {host}: {error.strerror}") from None
    association = Association(uuid.uuid4().hex, title, settings.ae_title, address, 0)
    return Pull(ledger, intake, archive, association, unit, precedence)


def open_history(settings: Settings, ledger: Ledger, intake: Intake, unit: str) -> Pull | None:
    """Prepare to fetch from the PACS that has a unit's earlier exams, if it has one.

    They are asked for because a later exam has just come, so they count as historical.
    """
    url = settings.of_unit(unit).earlier_exams_from
    if not url:
        return None
    return open_pull(url, settings, ledger, intake, unit, Precedence.HISTORICAL)


def archives_of(settings: Settings) -> list[str]:
    """Every unit's `earlier_exams_from`."""
    urls = (settings.of_unit(unit).earlier_exams_from for unit in settings.unit_names)
    return list(dict.fromkeys(filter(None, urls)))
