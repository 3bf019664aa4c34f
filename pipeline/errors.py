"""The errors that users see as one sentence, with no traceback."""


class DfpipeError(ValueError):
    """Something that the user can put right. The message names the cause and the remedy."""


class DamagedStoreError(DfpipeError):
    """A file in the store is missing, cut off or altered."""


class VideoError(DfpipeError):
    """One video cannot be used. The message is its reason: short and general, since reasons are counted."""
