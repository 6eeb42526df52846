"""A unit's contacts, which Apprise reaches. A URL may hold a secret, so a contact is named by its setting."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from rop_worker.config.settings import Settings
from rop_worker.ledger.hospital import Topic
from rop_worker.text.errors import UserError

if TYPE_CHECKING:
    from apprise import Apprise

NOTIFY = "notify"
WARD = "ward"
ESCALATE_TO = "escalate_to"
COORDINATOR = "coordinator"
_MAIL_SCHEMES = ("mailto://", "mailtos://")
_TO_THE_SENDER = ";"  # A list of nobody, for which Apprise writes to the sender's own address.


@dataclass(frozen=True)
class Contact:
    """One URL of one setting, as it applies to one unit.

    A mail URL with several addresses is a contact for each, so that one that fails is retried and counted alone.
    """

    unit: str
    setting: str
    number: int
    url: str = field(repr=False)
    address: str = field(default="", repr=False)  # Empty unless the URL has several.
    address_number: int = 0

    @property
    def name(self) -> str:
        """The name by which users know it, such as "notify 1" or "notify 1, address 2"."""
        if self.address:
            return f"{self.setting} {self.number}, address {self.address_number}"
        return f"{self.setting} {self.number}"

    def __str__(self) -> str:
        if self.unit:
            return f"{self.name} of {self.unit}"
        return self.name

    def service(self) -> str:
        """Return the kind of service, such as E-Mail. Nothing is sent. Raises UserError."""
        return str(self._open()[0].service_name)

    def send(self, title: str, body: str, *, is_urgent: bool = False) -> bool:
        """Return whether the service took the message. Apprise's reasons are dropped, as they may quote the URL."""
        notify_type = "failure" if is_urgent else "info"
        return bool(self._open().notify(body, title, notify_type=notify_type, body_format="text"))

    def _open(self) -> "Apprise":
        from apprise import Apprise, AppriseAsset  # Slow to load.

        apprise = Apprise(asset=AppriseAsset(app_id="rop-worker", app_desc="rop-worker", image_url_mask=""))
        service: Any = self.url
        if self.address:
            service = _mail_options(self.url) | {"targets": [self.address], "cc": None, "bcc": None}
        if not apprise.add(service):
            raise UserError(f"{self} is not a URL that Apprise can use: its scheme is unknown, or a part is missing")
        return apprise


def contacts_of(settings: Settings, unit: str) -> list[Contact]:
    """Return a unit's contacts. Where it names none in a setting, it has the general ones."""
    own = settings.of_unit(unit)
    contacts = []
    for setting in (NOTIFY, WARD, COORDINATOR, ESCALATE_TO):
        for number, url in enumerate(getattr(own, setting) or (), start=1):
            contacts += _by_address(Contact(unit, setting, number, url.get_secret_value()))
    return contacts


def _by_address(contact: Contact) -> list[Contact]:
    """Return a contact for each address of a mail URL.

    A malformed address is a contact too, which always fails. Apprise would leave it out in silence.
    """
    options = _mail_options(contact.url)
    if not options:
        return [contact]
    from apprise.utils.parse import parse_emails

    addresses = parse_emails(options["targets"], options.get("cc"), options.get("bcc"), unique=True)
    if not parse_emails(options["targets"]):
        addresses.insert(0, _TO_THE_SENDER)
    if len(addresses) == 1:
        return [contact]
    return [replace(contact, address=each, address_number=number) for number, each in enumerate(addresses, start=1)]


def _mail_options(url: str) -> dict[str, Any]:
    """Return a mail URL as Apprise reads it, or nothing for any other URL."""
    if not url.lower().startswith(_MAIL_SCHEMES):
        return {}
    from apprise.plugins.email import NotifyEmail  # Slow to load.

    return NotifyEmail.parse_url(url) or {}


def recipients(contacts: Sequence[Contact], topic: Topic, *, is_kept_from_readers: bool = False) -> list[Contact]:
    """Return the contacts who hear of a topic. Readers are taken to be in `notify` and `escalate_to`."""
    on_call = [contact for contact in contacts if contact.setting == NOTIFY]
    ward = [contact for contact in contacts if contact.setting == WARD]
    coordinators = [contact for contact in contacts if contact.setting == COORDINATOR]
    seniors = [contact for contact in contacts if contact.setting == ESCALATE_TO]
    if is_kept_from_readers:
        readers = {contact.url for contact in on_call + seniors}
        return [contact for contact in ward or coordinators if contact.url not in readers]
    match topic:
        case Topic.URGENT:
            return (on_call or ward) + seniors
        case Topic.ORDER:
            return _each_url_once((ward or on_call + coordinators) + seniors)
        case Topic.CANCELLED:
            return _each_url_once(ward or on_call + coordinators)
        case Topic.DEADLINE:
            return _each_url_once(contacts)
        case Topic.LOST | Topic.INCOMPLETE:
            return _each_url_once(on_call + ward)
        case Topic.UNREAD:
            return on_call
    return coordinators or on_call or ward


def _each_url_once(contacts: Sequence[Contact]) -> list[Contact]:
    by_url: dict[tuple[str, str], Contact] = {}
    for contact in contacts:
        by_url.setdefault((contact.url, contact.address), contact)
    return list(by_url.values())


def distinct_contacts(settings: Settings) -> list[Contact]:
    """Return every unit's contacts, each URL once."""
    contacts = []
    for unit in settings.unit_names:
        contacts += contacts_of(settings, unit)
    return _each_url_once(contacts)


def check_contacts(settings: Settings) -> None:
    """Raise UserError if a URL cannot be used, or if there is a contact to escalate to and none to tell first."""
    for contact in distinct_contacts(settings):
        contact.service()
    for unit in settings.unit_names:
        own = settings.of_unit(unit)
        if not own.escalate_to or own.notify or own.ward:
            continue
        if unit:
            raise UserError(f"escalate_to needs notify or ward, in the unit {unit}")
        if not settings.units:
            raise UserError("escalate_to needs notify or ward")
