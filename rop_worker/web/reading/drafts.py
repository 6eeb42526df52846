"""What a reader has typed and not signed. Each reader has one draft of an exam, which two tabs must not fight over."""

import secrets
from collections.abc import Iterable

from sqlalchemy import delete
from sqlalchemy.orm import Session

from rop_worker.ledger import Draft, now
from rop_worker.ledger.database import take_lock
from rop_worker.web.access import Caller, Typed
from rop_worker.web.accounts import short_digest

_NEVER_KEPT = ("csrf", "confirmed", "began_with", "takes_over")
_NOT_TYPED = (*_NEVER_KEPT, "tab", "state", "seen", "unseen", "accepted")  # The page fills these in.


def lock_drafts(session: Session, caller: Caller) -> None:
    """Let one request at a time change these drafts. Take this before an exam's lock, or the two can deadlock."""
    take_lock(session.connection(), f"drafts of {caller.account.name}")


def open_draft(session: Session, caller: Caller, exam_id: str) -> Draft:
    """Return the caller's draft, which may be empty. Other readers then see that the caller has the exam open."""
    lock_drafts(session, caller)
    draft = session.merge(Draft(exam_id=exam_id, account_name=caller.account.name, open_at=now()))
    session.flush()
    return draft


def keep_typed(session: Session, caller: Caller, exam_id: str) -> bool:
    """Save the caller's form. Returns False, and saves nothing, if another tab has changed the draft meanwhile."""
    draft = open_draft(session, caller, exam_id)
    kept = Typed(draft.typed)
    typed = [(name, value) for name, value in caller.form.multi_items() if name not in _NEVER_KEPT]
    if fingerprint(kept.multi_items()) == fingerprint(typed):
        # Looking at the images in a second tab changes nothing, so the draft stays the first tab's.
        first_tab = kept.get("tab", caller.text("tab"))
        without_tab = [(name, value) for name, value in typed if name != "tab"]
        draft.typed = [*without_tab, ("tab", first_tab)]
        return True
    is_own = kept.get("tab", "") == caller.text("tab")
    has_seen_it = fingerprint(kept.multi_items()) in ("", caller.text("began_with"))
    if is_own or has_seen_it or caller.text("takes_over"):
        draft.typed = typed
        return True
    return False


def discard_draft(session: Session, caller: Caller, exam_id: str) -> None:
    """Forget what the caller has typed."""
    lock_drafts(session, caller)
    session.execute(delete(Draft).filter_by(exam_id=exam_id, account_name=caller.account.name))


def fingerprint(pairs: Iterable[tuple[str, str]]) -> str:
    """Return a hash of what a reader has entered in a form. It is empty if they have entered nothing."""
    entered = sorted((name, value.strip()) for name, value in pairs if name not in _NOT_TYPED and value.strip())
    return short_digest(repr(entered)) if entered else ""


def of_new_tab(draft: Typed) -> dict[str, str]:
    """Return the hidden fields that identify a page which has just been opened on this draft."""
    return {"tab": secrets.token_hex(8), "began_with": fingerprint(draft.multi_items())}
