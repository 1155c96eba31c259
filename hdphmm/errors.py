"""The package's own errors and warnings."""


class HDPHMMError(ValueError):
    """Something the user can put right. The message names the cause and what to do."""


class DataError(HDPHMMError):
    """The data cannot be used as given. The message names the sequence, row or column."""


class ModelError(HDPHMMError):
    """A setting is invalid, or the settings cannot be combined."""


class FitWarning(UserWarning):
    """The fit ran, but its result needs care."""
