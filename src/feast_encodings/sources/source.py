"""What a historical table must offer."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import pyarrow as pa


class Source(ABC):
    name: str
    event_time: str

    @abstractmethod
    def schema(self) -> pa.Schema: ...

    @abstractmethod
    def read(self, columns: Sequence[str]) -> pa.Table: ...

    @abstractmethod
    def fingerprint(self) -> str | None:
        """Changes whenever the rows may have. None if only reading them again can tell."""
