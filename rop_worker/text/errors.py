"""Errors as users and logs see them."""


class UserError(Exception):
    """A fault that a user can put right. Its message is one line that names the cause."""


def describe(error: BaseException) -> str:
    """The kind of an error without its message, which may quote a header or a row."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return type(error).__name__
