"""Errors that a user can correct. The CLI prints them as one line; bugs keep their tracebacks."""


class HarkenError(Exception):
    """The base class. Its message names the input, the problem and the next step."""


class UsageError(HarkenError):
    """An argument, option or recipe has an invalid value."""


class MediaError(HarkenError):
    """A media file cannot be opened or decoded, or lacks a required stream."""


class FormatError(HarkenError):
    """A text file is malformed, or lacks a required field."""


class ModelError(HarkenError):
    """A model cannot be found or loaded."""


class DependencyError(HarkenError):
    """A feature needs an optional library that is not installed."""


class StorageError(HarkenError):
    """The search index or an enrolled sound is unwritable, damaged or from a newer release."""
