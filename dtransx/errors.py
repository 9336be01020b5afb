"""The errors that a user is meant to read."""


class InputError(ValueError):
    """Bad settings or input. The command prints the message alone and exits with status 2."""


class RunError(RuntimeError):
    """A run that cannot go on. The command prints the message alone and exits with status 1."""
