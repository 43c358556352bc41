"""JSON documents that outlive the release which wrote them.

They leave out whatever is at its default. So a new option changes no stored document or
fingerprint, and stops no older reader, until someone uses it. A default can therefore never change.
"""

import json
import re
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict

from feast_encodings.common.display import Shown
from feast_encodings.definitions.encoding import Encoding
from feast_encodings.errors import VersionError

FORMAT = 2
#: How definitions refuse an option, a statistic or a scheme that they do not know.
_UNKNOWN = re.compile("no such option|not a statistic of this release|expected tags")


class NewerFormat(VersionError):
    """The document is whole, but only a later release can read it."""


class Part(Shown):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")


class Record(Part):
    format: int = FORMAT

    def to_bytes(self) -> bytes:
        document = json.loads(self.model_dump_json(exclude_defaults=True))
        return json.dumps({"format": self.format, **document}, separators=(",", ":")).encode()

    @classmethod
    def parse(cls, content: bytes, where: str) -> Self:
        try:
            document = json.loads(content)
            if document["format"] > FORMAT:
                raise NewerFormat(
                    f"{where} has format {document['format']}, and this release reads up to "
                    f"{FORMAT}. Upgrade feast-encodings."
                )
            return cls.model_validate(document)
        except (ValueError, KeyError, TypeError) as error:
            if _UNKNOWN.search(str(error)):
                raise NewerFormat(
                    f"{where} uses an option that this release lacks. Upgrade feast-encodings. "
                    f"{error}"
                ) from None
            raise VersionError(f"{where} is damaged. Restore it from a backup. {error}") from None


def as_stored(definition: BaseModel) -> dict[str, Any]:
    return definition.model_dump(mode="json", exclude_defaults=True)


def _without_nulls(value: Any) -> Any:
    """An option that is null is not in use, whether or not this release knows it."""
    if isinstance(value, list):
        return list(map(_without_nulls, value))
    if not isinstance(value, dict):
        return value
    required = ("every", "column")  # these have no default, and must be given even as null
    return {k: _without_nulls(v) for k, v in value.items() if v is not None or k in required}


StoredEncoding = Annotated[Encoding, BeforeValidator(_without_nulls)]
