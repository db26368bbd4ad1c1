"""The error that users are meant to read."""


class UserError(Exception):
    """A problem that the user can put right. The message gives the cause, then the remedy."""
