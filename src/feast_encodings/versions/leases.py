"""Keeping `gc` and writers apart, with nothing but files that expire.

Each side announces itself before it looks for the other, so they cannot both miss each other.
"""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from feast_encodings.versions.folder import Folder

#: Seconds after which a lease that was not renewed is taken for that of a dead process.
LIFETIME = 60.0


@dataclass(frozen=True)
class Leases:
    folder: Folder

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._held("writer"):
            while self._alive("collector"):
                time.sleep(0.1)
            yield

    @contextmanager
    def collecting(self) -> Iterator[bool]:
        """Whether no writer is at work, and so files may be removed."""
        with self._held("collector"):
            yield not self._alive("writer")

    def _alive(self, role: str) -> bool:
        for name in self.folder.names():
            if name.startswith(role) and (content := self.folder.read(name)):
                if time.time() - float(content) < LIFETIME:
                    return True
                self.folder.remove([name])
        return False

    @contextmanager
    def _held(self, role: str) -> Iterator[None]:
        name, done = f"{role}-{uuid.uuid4().hex}", threading.Event()

        def renew() -> None:
            self.folder.replace(name, str(time.time()).encode(), durable=False)

        def keep_renewing() -> None:
            while not done.wait(LIFETIME / 6):
                with suppress(OSError):
                    renew()

        renew()
        renewer = threading.Thread(target=keep_renewing, daemon=True)
        renewer.start()
        try:
            yield
        finally:
            done.set()
            renewer.join()
            self.folder.remove([name])
