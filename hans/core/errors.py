"""The exceptions that hans raises."""

MISSING_PARAMETER = 161001
INVALID_PARAMETER = 161002


class HansError(Exception):
    """Base of every error that hans raises."""


class ParameterError(HansError, ValueError):
    """An argument is missing (`code` 161001) or invalid (`code` 161002)."""

    def __init__(self, message: str, code: int = INVALID_PARAMETER) -> None:
        super().__init__(message)
        self.code = code


class CorruptDataError(HansError):
    """Compressed data is damaged or truncated."""


class MismatchError(HansError):
    """The data is intact, but its base is wrong or missing, or buffers come from different calls."""


class UnsupportedFormatError(HansError):
    """The data was not written by hans, or comes from a newer release."""


class DeviceError(HansError, RuntimeError):
    """A GPU was asked for, and it or its software is missing, or has failed."""


class ObjectArrayError(ParameterError, TypeError):
    """An array holds references, not data. NumPy and numcodecs raise a TypeError for that."""


class UnknownModeError(UnsupportedFormatError, CorruptDataError):
    """A segment names a way of coding that does not exist. No checksum tells a newer one from damage."""


class ForeignBufferError(MismatchError, CorruptDataError):
    """A buffer without a header is not the expected one. A mix-up and wholesale damage look alike."""


def missing(name: str) -> ParameterError:
    return ParameterError(f"{name} is required, but is None", MISSING_PARAMETER)
