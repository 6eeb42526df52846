"""Why a person is back at the sign-in page, and what it tells them."""

from enum import StrEnum


class SignInRefusal(StrEnum):
    """The cause, as the page's address names it. The address holds nothing that was typed."""

    WRONG_PASSWORD = "wrong-password"
    TOO_MANY_TRIES = "too-many-tries"
    SERVER_FAILED = "server-failed"
    SESSION_ENDED = "session-ended"
    PROVIDER_FAILED = "provider-failed"
    NOT_FRESH = "not-fresh"
    NO_SIGN_IN_TIME = "no-sign-in-time"
    NO_GROUP = "no-group"
    TOO_MANY_GROUPS = "too-many-groups"


class SignInRefused(Exception):
    """No session begins. The browser is sent to the form, so that a reload or Back cannot send a password again."""

    def __init__(self, refusal: SignInRefusal, wait_seconds: int = 0) -> None:
        super().__init__(refusal)
        self.refusal = refusal
        self.wait_seconds = wait_seconds


_MESSAGES: dict[str, str] = {
    SignInRefusal.WRONG_PASSWORD: "The name or the password is wrong.",
    SignInRefusal.TOO_MANY_TRIES: "Too many tries under this name. Wait {wait}.",
    SignInRefusal.SERVER_FAILED: "You are not signed in, because of a fault here. Try again in a moment.",
    SignInRefusal.SESSION_ENDED: "Your session had ended, so nothing was signed or changed. Sign in and try again.",
    SignInRefusal.PROVIDER_FAILED: "The hospital's sign-in did not succeed. Try again.",
    SignInRefusal.NOT_FRESH: (
        "You are not signed in: the hospital's sign-in did not ask who you are, so it may have taken you for the last "
        "person here. Sign out of the hospital account, and try again."
    ),
    SignInRefusal.NO_SIGN_IN_TIME: (
        "You are not signed in: the hospital's sign-in did not say when it checked who you are. "
        "Ask its administrator to add auth_time to the ID token."
    ),
    SignInRefusal.NO_GROUP: "None of your groups has access to the reading room.",
    SignInRefusal.TOO_MANY_GROUPS: (
        "You are not signed in: you are in so many groups that the hospital's sign-in left them all out. "
        "Ask its administrator to send only the groups that are assigned to this application."
    ),
}


def refusal_in_words(refusal: str, wait_seconds: str) -> str | None:
    """Return the message for these values from an address, or None if they name no refusal."""
    if refusal not in _MESSAGES:
        return None
    is_number = wait_seconds.isdecimal() and len(wait_seconds) <= 3
    wait = f"{wait_seconds} seconds" if is_number else "a few minutes"
    return _MESSAGES[refusal].format(wait=wait)
