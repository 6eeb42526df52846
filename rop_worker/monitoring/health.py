"""What /healthz and /readyz answer."""

import threading
from dataclasses import dataclass, field

from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from rop_worker.ledger import Ledger, Outbox
from rop_worker.monitoring.probes import Check
from rop_worker.text.errors import describe


@dataclass
class Health:
    """A process is unhealthy if a restart would help, and ready if it could do its part for an exam sent now.

    A fault in a `vital` check makes it unhealthy, and one in a `needed` check makes it unready. The broker is in
    neither list, because images are stored and reported without it.
    """

    ledger: Ledger
    vital: list[Check] = field(default_factory=list)
    needed: list[Check] = field(default_factory=list)
    phase: str | None = "starting"

    def watch(self, thread: threading.Thread) -> None:
        """Count the process as unhealthy whenever this thread is not alive."""
        self.vital.append(lambda: None if thread.is_alive() else f"the {thread.name} has stopped")

    def health(self) -> str | None:
        """Why the process should be restarted, or None."""
        if self.phase == "stopping":
            return None
        return _first_fault(self.vital)

    def readiness(self) -> str | None:
        """Why the process cannot do its part now, or None."""
        try:
            with self.ledger.read() as session:
                session.execute(select(Outbox.id).limit(1))
            return _first_fault(self.needed) or self.phase or self.health()
        except SQLAlchemyError:
            return "the ledger does not answer"
        except OSError as error:
            return f"the data folder cannot be used: {describe(error)}"


def _first_fault(checks: list[Check]) -> str | None:
    for check in checks:
        fault = check()
        if fault:
            return fault
    return None
