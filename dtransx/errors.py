"""The errors that a user is meant to read."""


class InputError(ValueError):
    """Bad settings or input. The command prints the message alone and exits with status 2."""


class RunError(RuntimeError):
    """A run that cannot go on. The command prints the message alone and exits with status 1."""


class OutOfMemoryError(RunError):
    """A run needs more memory than a worker or its GPU has. A smaller one may still go well."""

    SMALLER_MODEL = "a lower model.dim or, except for R-GCN, more groups.N.hands"

    @classmethod
    def of_gpu(cls, cause: Exception, remedy: str = SMALLER_MODEL) -> "OutOfMemoryError":
        return cls(
            f"a GPU's memory is full ({cause}). Does another program use it? If not, start anew "
            f"with {remedy}"
        )
