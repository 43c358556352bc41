"""Every error that this package raises. Each message names the cause and the remedy."""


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


class about:
    """Name the view in any error raised by code that does not know about views.

    Every online read enters one, and a class is faster at that than `contextmanager`.
    """

    def __init__(self, view: str) -> None:
        self._view = view

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, EncodingError):
            error.view = error.view or self._view
