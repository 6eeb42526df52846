"""Errors as users and logs see them."""


class UserError(Exception):
    """A fault that a user can put right. Its message is one line that names the cause."""


def describe(error: BaseException) -> str:
    """Name the kind of an error, for a log. Its message is left out, since that may quote a patient's details."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return type(error).__name__
