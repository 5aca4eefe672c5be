"""Failures that bsse can explain in one sentence."""


class InputError(ValueError):
    """The data or the settings are wrong. The command exits with status 2."""


class RunError(RuntimeError):
    """A run cannot finish, and trying again at once would not help. Exit status 1."""


class BusyError(RunError):
    """Another writer holds the folder at `location`."""

    def __init__(self, message: str, location: str = "") -> None:
        super().__init__(message)
        self.location = location


class WorkersLost(RunError):
    """A task's workers died. The job adds the stage to the message."""


class DamagedIndexError(RunError):
    """A stored file is missing, or is not what the manifest recorded."""


class RefusedError(RunError):
    """A finished version failed a guard. `summary` is its (name, value) lines."""

    def __init__(self, message: str, summary: list[tuple[str, str]] | None = None) -> None:
        super().__init__(message)
        self.summary = summary or []
