"""A unit's contacts, which Apprise reaches. A URL may hold a secret, so a contact is named by its setting."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from rop_worker.config.settings import Settings
from rop_worker.errors import UserError

if TYPE_CHECKING:
    from apprise import Apprise

NOTIFY, ESCALATE_TO, COORDINATOR = "notify", "escalate_to", "coordinator"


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
        for setting in (NOTIFY, ESCALATE_TO, COORDINATOR)
        for number, url in enumerate(getattr(own, setting) or (), start=1)
    ]


def distinct_contacts(settings: Settings) -> list[Contact]:
    """Every unit's contacts, each URL once."""
    by_url: dict[str, Contact] = {}
    for unit in ("", *settings.units):
        for contact in contacts_of(settings, unit):
            by_url.setdefault(contact.url, contact)
    return list(by_url.values())


def check_contacts(settings: Settings) -> None:
    """Raise UserError if a URL cannot be used, or a second contact has no first."""
    for contact in distinct_contacts(settings):
        contact.service()
    for unit in ("", *settings.units):
        own = settings.of_unit(unit)
        if own.escalate_to and not own.notify and (unit or not settings.units):
            raise UserError(f"escalate_to needs notify{f', in the unit {unit}' * bool(unit)}")
