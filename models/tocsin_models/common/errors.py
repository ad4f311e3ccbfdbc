"""Errors that the models report to the user of a command."""


class ModelInputError(ValueError):
    """A table, directory or checkpoint is invalid. The message names the cause and contains no patient data."""
