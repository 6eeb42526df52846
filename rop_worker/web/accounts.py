"""Accounts, their passwords and their tokens."""

import hashlib
import math
import re
import secrets
import threading
from collections.abc import Collection
from datetime import timedelta

from argon2 import PasswordHasher
from argon2.exceptions import VerifyMismatchError
from sqlalchemy import delete
from sqlalchemy.orm import Session

from rop_worker.config.web import Role
from rop_worker.ledger import Account, Action, AuditEntry, Ledger, SignInTries, Token, now
from rop_worker.ledger.work.back_off import back_off
from rop_worker.text.errors import UserError
from rop_worker.web.sign_in.refusals import SignInRefusal, SignInRefused

LONGEST_SESSION = timedelta(hours=12)
PROVIDER_PREFIX = "oidc:"  # An account of the provider is named by this and its id there. No local name has a colon.
_SHORTEST_PASSWORD = 8
_FREE_TRIES = 5
_FIRST_WAIT = timedelta(seconds=5)
_LONGEST_WAIT = timedelta(minutes=5)
_HASHER = PasswordHasher(time_cost=2, memory_cost=19 * 1024, parallelism=1)  # OWASP's choice for Argon2id.
_HASHING = threading.Lock()  # Each hash takes 19 MB.


def digest(secret: str) -> str:
    """Return the hash that the ledger stores in place of a secret."""
    return hashlib.sha256(secret.encode()).hexdigest()


def short_digest(text: str) -> str:
    """Return a short hash that a form can carry, to say exactly what its page showed."""
    return digest(text)[:16]


def save_account(
    session: Session, name: str, full_name: str, roles: Collection[Role], units: Collection[str], password: str
) -> Account:
    """Add a local account, or replace one and end its sessions and tokens. Raises UserError."""
    if not re.fullmatch(r"\w[\w.@-]{0,63}", name):
        raise UserError("an account's name is up to 64 letters, digits, dots, hyphens and @")
    if not (full_name.strip() and full_name.isprintable() and len(full_name) <= 64):
        raise UserError("give the full name as it should be printed on reports, in up to 64 characters")
    if len(password) < _SHORTEST_PASSWORD:
        raise UserError(f"a password needs at least {_SHORTEST_PASSWORD} characters")
    account = Account(name=name.casefold(), full_name=full_name.strip())
    account.roles = {role: sorted(units) for role in Role if role in roles}
    account.password_hash = _HASHER.hash(password)
    revoke_tokens(session, account.name)
    session.execute(delete(SignInTries).where(SignInTries.digest == digest(account.name)))
    return session.merge(account)


def issue_token(session: Session, account: Account, *, is_session: bool) -> str:
    """Store and return a new secret that stands for this account. Sessions that have expired are removed too."""
    secret = secrets.token_hex(32)
    session.execute(delete(Token).where(Token.is_session, Token.created_at < now() - LONGEST_SESSION))
    session.add(Token(digest=digest(secret), account_name=account.name, is_session=is_session))
    return secret


def revoke_tokens(session: Session, name: str) -> None:
    """End all of an account's sessions and tokens."""
    session.execute(delete(Token).where(Token.account_name == name))


def author_in_words(session: Session, author: str) -> str:
    """Name who made an entry. The provider's id for a person means nothing to anyone, so their name is used."""
    if not author.startswith(PROVIDER_PREFIX):
        return author
    account = session.get(Account, author)
    if account and account.full_name:
        return account.full_name
    return "A hospital account"


def check_password(ledger: Ledger, name: str, password: str) -> Account:
    """Return the account whose password this is. Raises SignInRefused, which takes as long for an unknown name."""
    name = name.strip().casefold()
    with ledger.write(lock="sign-in") as session:
        _count_try(session, name)
        account = session.get(Account, name)
    is_right = _verify(account, password)
    with ledger.write(lock="sign-in") as session:
        if is_right:
            session.execute(delete(SignInTries).where(SignInTries.digest == digest(name)))
        else:
            peer = name if account else "unknown"  # An unknown name may be a password that was typed in its place.
            session.add(AuditEntry(action=Action.DECLINED, peer=peer, what="sign-in"))
    if account is None or not is_right:
        raise SignInRefused(SignInRefusal.WRONG_PASSWORD)
    return account


def _count_try(session: Session, name: str) -> None:
    """Count a try, or raise SignInRefused if it is too soon. This comes first, so that simultaneous tries all count."""
    session.execute(delete(SignInTries).where(SignInTries.next_at < now() - timedelta(days=1)))
    tries = session.get(SignInTries, digest(name)) or SignInTries(digest=digest(name), count=0, next_at=now())
    wait = math.ceil((tries.next_at - now()).total_seconds())
    if wait > 0:
        raise SignInRefused(SignInRefusal.TOO_MANY_TRIES, wait)
    tries.count += 1
    if tries.count >= _FREE_TRIES:
        delayed_tries = tries.count - _FREE_TRIES + 1
        tries.next_at = now() + back_off(delayed_tries, first=_FIRST_WAIT, longest=_LONGEST_WAIT)
    session.add(tries)


def _verify(account: Account | None, password: str) -> bool:
    with _HASHING:
        if account is None or account.password_hash is None:
            _HASHER.hash(password)  # The time that the answer takes must not tell whether the name is known.
            return False
        try:
            return _HASHER.verify(account.password_hash, password)
        except VerifyMismatchError:
            return False
