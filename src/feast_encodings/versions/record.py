"""JSON documents that outlive the release which wrote them."""

import json
from typing import Self

from pydantic import BaseModel, ConfigDict

from feast_encodings.errors import VersionError

FORMAT = 1


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")


class Record(Part):
    format: int = FORMAT

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=1).encode()

    @classmethod
    def parse(cls, content: bytes, where: str) -> Self:
        try:
            document = json.loads(content)
            if document["format"] > FORMAT:
                raise VersionError(
                    f"{where} has format {document['format']}, and this release reads up to "
                    f"{FORMAT}. Upgrade feast-encodings."
                )
            return cls.model_validate(document)
        except (ValueError, KeyError, TypeError) as error:
            raise VersionError(f"{where} is damaged. Restore it from a backup. {error}") from None
