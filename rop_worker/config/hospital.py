"""The settings of the patient feed and of notifications."""

from pydantic import BaseModel

from rop_worker.config.values import Port


class UnitContacts(BaseModel):
    """Whom a unit's notifications go to."""


class HospitalSettings(UnitContacts):
    hl7_port: Port | None = None
