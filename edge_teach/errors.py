"""The error that a user's mistake raises."""


class EdgeTeachError(ValueError):
    """Something the user can mend. The message names the cause and the remedy."""
