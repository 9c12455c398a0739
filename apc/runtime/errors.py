"""The errors that `apc` raises."""


class Error(Exception):
    """The base of every error that `apc` reports."""


class ModelError(Error):
    """The model's files are missing, damaged or inconsistent."""


class UnsupportedError(Error):
    """The model or the request uses something that `apc` does not implement."""


class DeviceError(Error):
    """The GPU or its driver is missing, too old, out of memory or has failed."""


class InputError(Error):
    """An input does not fit the model. The model stays usable."""
