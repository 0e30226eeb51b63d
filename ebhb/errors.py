"""The exceptions that ebhb raises."""


class Error(Exception):
    """Base class of every error that ebhb raises on purpose."""


class ModelError(Error):
    """The model, or what was asked of it, cannot be fitted as written."""


class DataError(Error):
    """The data are impossible under the model, or cannot determine what was asked."""


class ConvergenceError(Error):
    """An optimiser or an integral did not converge."""


class Declined(ModelError):
    """A method does not apply to this model. The message says which condition failed."""
