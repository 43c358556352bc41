"""Files that count up from 1, whose last is found without listing them all."""

import re
from contextlib import suppress
from dataclasses import dataclass

from feast_encodings.versions.folder import Folder


@dataclass(frozen=True)
class Numbered:
    """An empty file in `last/` marks a recent number, and later ones are found by trying them."""

    folder: Folder
    #: Such as "v{}.json".
    pattern: str

    def name(self, number: int) -> str:
        return self.pattern.format(number)

    def read(self, number: int) -> bytes | None:
        return self.folder.read(self.name(number))

    def numbers(self) -> list[int]:
        found = (re.fullmatch(r"\D*(\d+)\.\w+", name) for name in self.folder.names())
        return sorted(int(name[1]) for name in found if name)

    def last(self) -> tuple[int, bytes] | None:
        number = max(self._marks(), default=0)
        if not number or (content := self.read(number)) is None:
            number = max(self.numbers(), default=0)
            if not number or (content := self.read(number)) is None:
                return None
        return self.after(number) or (number, content)

    def after(self, number: int) -> tuple[int, bytes] | None:
        """The last file, if it is later than this one."""
        found = None
        while (content := self.read(number := number + 1)) is not None:
            found = number, content
        return found

    def create(self, number: int, content: bytes) -> bool:
        """Of several writers, exactly one gets True."""
        created = self.folder.create(self.name(number), content)
        with suppress(OSError):  # a mark only saves time, as long as no file is removed
            self.mark(number)
        return created

    def mark(self, number: int) -> None:
        """Call it with the last number before removing files, or a gap would pass for the end."""
        marks = self.folder / "last"
        marks.touch(str(number))
        marks.remove(str(older) for older in self._marks() if older < number)

    def _marks(self) -> list[int]:
        return [int(name) for name in (self.folder / "last").names() if name.isdigit()]
