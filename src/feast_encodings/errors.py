"""Every error that this package raises. Each message names the cause and the remedy."""

from collections.abc import Iterator
from contextlib import contextmanager


class EncodingError(Exception):
    """The base of all our errors."""

    view: str | None = None

    def __str__(self) -> str:
        message = super().__str__()
        return f"Encoding view '{self.view}': {message}" if self.view else message


class DefinitionError(EncodingError, ValueError):
    """A definition or a setting is wrong, or does not fit its source."""


class DataError(EncodingError, ValueError):
    """The source holds values that cannot be encoded."""


class RequestError(EncodingError, ValueError):
    """A call asks for something that cannot be answered."""


class VersionError(EncodingError):
    """A version is missing, damaged or not online."""


class DriftError(VersionError):
    """A version was held back, because it is too far from the live one."""


class StorageError(EncodingError, OSError):
    """The artifacts or the online store could not be reached or written."""


@contextmanager
def about(view: str) -> Iterator[None]:
    """Name the view in any error raised by code that does not know about views."""
    try:
        yield
    except EncodingError as error:
        error.view = error.view or view
        raise
