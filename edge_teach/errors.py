"""The error that a user's mistake raises."""


class EdgeTeachError(ValueError):
    """Something the user can mend. The message names the cause and the remedy."""


class CannotWrite(EdgeTeachError, OSError):
    """The disk is full, or another run is writing there. The same command can succeed later."""
