"""Which unit a caller belongs to."""

from sqlalchemy import select, update

from dicom_node import AllowedCaller
from rop_worker.config.settings import Settings
from rop_worker.ledger import Exam, Image, Infant, Ledger


class Units:
    """The configured units. The empty name is that of every other caller."""

    def __init__(self, settings: Settings) -> None:
        self._units = settings.units
        named = [(AllowedCaller.parse(caller), name) for name, unit in self._units.items() for caller in unit.callers]
        self._callers = sorted(named, key=lambda pair: _breadth(pair[0]))

    def of_sender(self, sender: str) -> str:
        """The unit of `AE@ADDRESS`. Where two could claim it, the narrower entry does."""
        ae_title, _, host = sender.rpartition("@")
        return next((name for caller, name in self._callers if caller.admits(ae_title, host)), "")

    def issuer(self, unit: str) -> str:
        """The issuer of a unit's patient IDs, for images that name none."""
        return self._units[unit].issuer if unit else ""

    def claim_earlier_exams(self, ledger: Ledger) -> None:
        """Give each unit the exams and infants that its callers sent before it was configured."""
        if not self._units:
            return
        unclaimed = select(Image.sender, Exam.sent_infant_id).join(Exam).where(Exam.unit == "").distinct()
        with ledger.read() as session:
            pairs = session.execute(unclaimed).all()
        claims: dict[str, set[str]] = {}
        for sender, infant_id in pairs:
            claims.setdefault(infant_id, set()).add(self.of_sender(sender))
        for infant_id, units in claims.items():
            if len(units) == 1 and (unit := units.pop()):  # An ID that two units used may be two infants.
                with ledger.write() as session:
                    session.execute(
                        update(Exam)
                        .where(Exam.sent_infant_id == infant_id, Exam.infant_id == infant_id)
                        .values(unit=unit)
                    )
                    session.execute(update(Infant).where(Infant.id == infant_id).values(unit=unit))


def _breadth(caller: AllowedCaller) -> tuple[bool, float]:
    return caller.ae_title is None, caller.network.num_addresses if caller.network else float("inf")
