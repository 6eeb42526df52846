"""The error that a user can put right."""


class UserError(Exception):
    """Ends a command with its one-line message and no traceback."""
