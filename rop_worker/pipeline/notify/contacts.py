"""A unit's contacts, which Apprise reaches. A URL may hold a secret, so a contact is named by its setting."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from rop_worker.config.settings import Settings
from rop_worker.errors import UserError
from rop_worker.ledger.hospital import Topic

if TYPE_CHECKING:
    from apprise import Apprise

NOTIFY = "notify"
WARD = "ward"
ESCALATE_TO = "escalate_to"
COORDINATOR = "coordinator"


@dataclass(frozen=True)
class Contact:
    """One URL of one setting, as it applies to one unit."""

    unit: str
    setting: str
    number: int
    url: str = field(repr=False)

    @property
    def name(self) -> str:
        """As in "notify 1"."""
        return f"{self.setting} {self.number}"

    def __str__(self) -> str:
        return f"{self.name} of {self.unit}" if self.unit else self.name

    def service(self) -> str:
        """The kind of service, such as E-Mail. Nothing is sent. Raises UserError."""
        return str(self._open()[0].service_name)

    def send(self, title: str, body: str, *, is_urgent: bool = False) -> bool:
        """Whether the service took the message. Apprise's reasons are dropped, since they may quote the URL."""
        notify_type = "failure" if is_urgent else "info"
        return bool(self._open().notify(body, title, notify_type=notify_type, body_format="text"))

    def _open(self) -> "Apprise":
        from apprise import Apprise, AppriseAsset  # Slow to load.

        apprise = Apprise(asset=AppriseAsset(app_id="rop-worker", app_desc="rop-worker", image_url_mask=""))
        if not apprise.add(self.url):
            raise UserError(f"{self} is not a URL that Apprise can use: its scheme is unknown, or a part is missing")
        return apprise


def contacts_of(settings: Settings, unit: str) -> list[Contact]:
    """A unit's contacts. Where it names none in a setting, it has the general ones."""
    own = settings.of_unit(unit)
    return [
        Contact(unit, setting, number, url.get_secret_value())
        for setting in (NOTIFY, WARD, COORDINATOR, ESCALATE_TO)
        for number, url in enumerate(getattr(own, setting) or (), start=1)
    ]


def recipients(contacts: Sequence[Contact], topic: Topic, *, is_kept_from_readers: bool = False) -> list[Contact]:
    """Those of a unit's contacts who hear of a topic. Readers are taken to be in `notify` and `escalate_to`."""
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
    by_url: dict[str, Contact] = {}
    for contact in contacts:
        by_url.setdefault(contact.url, contact)
    return list(by_url.values())


def distinct_contacts(settings: Settings) -> list[Contact]:
    """Every unit's contacts, each URL once."""
    return _each_url_once([contact for unit in ("", *settings.units) for contact in contacts_of(settings, unit)])


def check_contacts(settings: Settings) -> None:
    """Raise UserError if a URL cannot be used, or a second contact has no first."""
    for contact in distinct_contacts(settings):
        contact.service()
    for unit in ("", *settings.units):
        own = settings.of_unit(unit)
        if not own.escalate_to or own.notify or own.ward:
            continue
        if unit:
            raise UserError(f"escalate_to needs notify or ward, in the unit {unit}")
        if not settings.units:
            raise UserError("escalate_to needs notify or ward")
