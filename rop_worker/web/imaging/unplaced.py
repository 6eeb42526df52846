"""The list that `templates/unplaced.html` shows."""

from sqlalchemy.orm import Session

from rop_worker.monitoring.unplaced import Unplaced, read_unplaced
from rop_worker.web.access import Caller


def unplaced_for(session: Session, caller: Caller, unit: str = "") -> list[Unplaced]:
    """List what needs a person in the watched folders that the caller may see, of one unit or of all.

    Give the result to the page as `unplaced`.
    """
    return read_unplaced(session, lambda each: caller.sees(each) and unit in ("", each))
